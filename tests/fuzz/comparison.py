"""Runs one random kernel on the unoptimised interpreter, and holds other devices to that."""

import os
import sys
import tempfile
import traceback
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilery
from support import Backend, Gpu, Interpreter, SimulationError, Simulator
from support.simulator import Program
from tilery import dialect
from tilery.compiler import interpreter, lower
from tilery.compiler.target import BARE
from tilery.compiler.verifier import verifying
from tilery.dialect.kernel import kernels_in
from tilery.runtime.binding import Bound

DEVICES = ("verifier", "interpreter", "simulator", "gpu", "ptxas")
"""`verifier` only checks the IR after every pass, and `ptxas` only assembles the kernel."""
_TOO_LARGE = ("E0810", "E0812")


class Outcome(NamedTuple):
    verdict: str
    """`agrees`, `refused` (with a diagnostic, for want of resources) or `fails`."""
    summary: str = ""
    """The same for two runs that fail in the same way."""
    details: str = ""


class Oracle(Backend):
    """The interpreter on what the front end emits, before any pass has run."""

    name = "oracle"

    def launch(self, kernel, args, keywords, arch):
        with dialect.session():
            module = kernel.job(*args, arch=arch, **keywords).module(None)
            dialect.verify(module)
            (function,) = kernels_in(module)
            signature, program = function.signature, interpreter.Interpreter(function)
        bound = Bound(signature, kernel.dispatcher.parse(args, keywords))
        program.run(bound.values, bound.grid, bound.regions)


class Assembler(Oracle):
    def launch(self, kernel, args, keywords, arch):
        assert kernel.compile(*args, arch=arch, **keywords).cubin
        super().launch(kernel, args, keywords, arch)


class Verifier(Oracle):
    def launch(self, kernel, args, keywords, arch):
        with dialect.session():
            module = kernel.job(*args, arch=arch, **keywords).module(None)
            lower(module, arch, "block", verifying(module))
        super().launch(kernel, args, keywords, arch)


class BareHost(Simulator):
    """Launches the kernel's own grid, as a host that reads no manifest does."""

    def launch(self, kernel, args, keywords, arch):
        compiled = kernel.compile(*args, arch=arch, **keywords)
        # The last check is that a manifest can launch the grid.
        signature = replace(compiled.signature, checks=compiled.signature.checks[:-1])
        bound, program = (
            Bound(signature, kernel.dispatcher.parse(args, keywords)),
            Program(compiled.ptx),
        )
        options = self.options | {"grid": bound.grid, "independent_ctas": False}
        sys.stdout.write(
            program.launch(compiled.launch_manifest, bound.inputs, bound.regions, **options).printed
        )


def _run(backend, kernel, case):
    """The arrays afterwards, what was printed, and whether one of the kernel's checks failed."""
    arguments, arrays = [], {}
    for recipe in case.arguments:
        argument, arrays[recipe.name] = recipe.make(arrays)
        arguments.append(argument)
    failed = False
    with _capturing_output() as printed:
        try:
            backend.run(kernel, *arguments, grid=case.grid, arch=case.arch)
        except tilery.KernelError:
            failed = True
        printed.seek(0)
        return list(arrays.values()), printed.read(), failed


@contextmanager
def _capturing_output():
    """Both Python's and the driver's."""
    sys.stdout.flush()
    saved = os.dup(1)
    with tempfile.TemporaryFile("w+") as file, redirect_stdout(file):
        os.dup2(file.fileno(), 1)
        try:
            yield file
        finally:
            os.dup2(saved, 1)
            os.close(saved)


def compare(case, devices):
    """The outcome on each device, or under `oracle` if there is nothing to compare with."""
    try:
        (kernel,) = tilery.loads(case.source, path="random.rs")
        expected = _run(Oracle(), kernel, case)
    except Exception as error:
        return {"oracle": _crash(error)}
    kernel = kernel.with_options(**case.options)
    # Running warps apart is slower, so only some kernels of few warps do.
    apart = case.seed % 5 == 0 and case.options.get("warps", 4) <= 4
    schedule = {"warps_together": 1 if apart else None, "processors": 1 + case.seed % 3}
    backends = {
        "verifier": Verifier(),
        "interpreter": Interpreter(),
        "simulator": (BareHost if case.arch.endswith(BARE) else Simulator)(
            seed=case.seed, independent_ctas=True, **schedule
        ),
        "gpu": Gpu(),
        "ptxas": Assembler(),
    }
    return {name: _judge(backends[name], kernel, case, *expected) for name in devices}


def _judge(backend, kernel, case, expected, should_print, should_fail):
    try:
        found, printed, failed = _run(backend, kernel, case)
    except (tilery.CompileError, tilery.LaunchError) as error:
        code = error.diagnostics[0].code if isinstance(error, tilery.CompileError) else "E07"
        # A check that is certain to fail may do so at launch or when compiling.
        if should_fail and code.startswith("E07"):
            return Outcome("agrees")
        return Outcome("refused", code, str(error)) if code in _TOO_LARGE else _crash(error)
    except Exception as error:
        if should_fail and case.arch.endswith(BARE) and "trapped" in str(error):
            return Outcome("agrees")
        return _crash(error)
    if failed != should_fail:
        return Outcome("fails", f"a check {'failed' if failed else 'passed'} wrongly")
    if printed != should_print:
        return Outcome("fails", "wrong text", f"printed {printed!r}, not {should_print!r}")
    for argument, ours, right in zip(case.arguments, found, expected):
        if ours is not None and argument.written:
            wrong = np.argwhere(~_agree(ours, right, argument))
            if len(wrong):
                first = tuple(wrong[0].tolist())
                details = f"{argument.name}{list(first)} is {ours[first]}, not {right[first]}"
                return Outcome("fails", "wrong values", f"{details}; {len(wrong)} of {ours.size}")
    return Outcome("agrees")


@np.errstate(all="ignore")
def _agree(found, expected, argument):
    if not argument.element.is_float:
        return found == expected
    info = ml_dtypes.finfo(found.dtype)
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    equal = (found == expected) | (np.isnan(found) & np.isnan(expected))
    if argument.ulps:
        # Within the tolerance, a result may round to infinity on one device alone.
        found, expected = (np.clip(x, -float(info.max), float(info.max)) for x in (found, expected))
        exponent = np.frexp(np.maximum(abs(expected), float(info.tiny)))[1] - 1 - info.nmant
        return equal | (abs(found - expected) <= np.ldexp(float(argument.ulps), exponent))
    flipped = (found == 0) & (np.signbit(found) != np.signbit(expected))
    return equal & ~(flipped & argument.signed_zeros)


def _crash(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    summary = f"{type(error).__name__} in {frame.name}"
    if isinstance(error, tilery.CompileError):
        return Outcome("fails", error.diagnostics[0].code, str(error))
    if isinstance(error, SimulationError):
        return Outcome("fails", error.kind, str(error))
    return Outcome("fails", summary, "".join(traceback.format_exception(error, limit=-5)))
