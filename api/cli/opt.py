"""`tilery opt`: runs passes on IR of any stage, or resumes compiling from it."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mlir import ir

from tilery import compiler, dialect
from tilery.cli import selection, stages
from tilery.cli.arguments import UsageError
from tilery.cli.streams import report, show, write_output
from tilery.compilation import read_ir, set_options, set_target
from tilery.compiled import compile_ir
from tilery.compiler.pass_manager import arch_of, set_stage, stage_of
from tilery.dialect.contract.errors import CompileError, Diagnostic, TileryError
from tilery.dialect.kernel import kernels_in
from tilery.dialect.parsing import quote_source
from tilery.runtime.driver import local_arch
from tilery.runtime.request import suggestion

_SEPARATOR = "// -----\n"
_TAKES = {"llvm": ("nvvm",), "ptx": ("llvm",)}
"""The stage of IR that a pass takes, by the pass's own stage."""


def run(options: Namespace) -> int:
    if options.list_passes:
        passes = compiler.pipeline(options.arch or local_arch())
        show("".join(f"{step.stage:6} {step.name}\n" for step in passes))
        return 0
    if options.file is None:
        raise UsageError("name a file of IR, or - for standard input")
    stage = options.emit or ("ptx" if options.passes is None else None)
    if options.split_input_file and stage in ("cubin", "bundle"):
        raise UsageError(f"--split-input-file cannot give one {stage}")
    source = selection.read_input(options.file)
    parts = _split(source.text) if options.split_input_file else [source.text]
    progress, outputs = stages.Progress(options), []
    for part in parts:
        try:
            with dialect.session():
                outputs.append(_process(part, source.path, stage, options, progress))
        except CompileError as error:
            report(quote_source(error, source.text, source.path))
    if outputs:
        content = outputs[0] if len(outputs) == 1 else _SEPARATOR.join(map(str, outputs))
        write_output(options.output, content, stage or "tile")
    progress.finish()
    return int(len(outputs) < len(parts))


def _split(text: str) -> list[str]:
    """Each part is led by blank lines, so that it keeps its line numbers."""
    parts, lines = [], 0
    for part in re.split(r"^// -----\r?$", text, flags=re.MULTILINE):
        parts.append("\n" * lines + part)
        lines += part.count("\n")
    return parts


def _process(
    text: str, path: str, stage: str | None, options: Namespace, progress: stages.Progress
) -> str | bytes:
    with progress.step("parse"):
        module = read_ir(text, path)
    arch, reached = options.arch or arch_of(module) or local_arch(), stage_of(module)
    if reached and stage in compiler.STAGES[: compiler.STAGES.index(reached)]:
        raise UsageError(f"the IR has reached the {reached} stage, and cannot go back to {stage}")
    if stage and not len(module.body.operations):
        raise CompileError(Diagnostic("E0900", f"{path} holds no kernel"))
    set_target(module, arch)
    for kernel in kernels_in(module):
        set_options(kernel, selection.settings(options))

    passes = [_find_pass(name, arch) for name in options.passes or ()]
    with _blaming_the_input():
        for step in passes:
            _run_pass(module, step, progress)
        if stage is None:
            return stages.text_of(module, stage_of(module), options)
        if stage == "bundle":
            return compile_ir(module, arch).to_bundle()
        return stages.emit(module, arch, stage, options, progress)


def _run_pass(module: ir.Module, step: compiler.Pass, progress: stages.Progress) -> None:
    reached = stage_of(module) or "tile"
    takes = _TAKES.get(step.stage, ("tile", "block"))
    if reached not in takes:
        wanted = " or ".join(takes)
        raise UsageError(f"`{step.name}` takes IR of the {wanted} stage, not the {reached} stage")
    if missing := step.missing(module):
        raise UsageError(f"`{step.name}` must come after {', '.join(f'`{x}`' for x in missing)}")
    compiler.run_passes(module, [step], partial(progress.after, module))
    if step.stage in ("tile", "block"):
        dialect.verify(module)
    else:  # Each later stage is one pass.
        set_stage(module, step.stage)


@contextmanager
def _blaming_the_input() -> Iterator[None]:
    """A pass relies on what earlier ones establish, which is more than the verifier checks."""
    try:
        yield
    except (TileryError, UsageError, OSError):
        raise
    except Exception as error:
        if os.environ.get("TILERY_TRACEBACK"):
            raise
        advice = (
            "the IR may lack what an earlier pass adds; --print-after-all shows how far it got."
            " If `tilery compile` wrote it, this is a bug in Tilery"
        )
        cause = f"{type(error).__name__}: {error}"
        message = "a pass cannot handle this IR"
        raise CompileError(Diagnostic("E0903", message, notes=(cause,), help=advice)) from None


def _find_pass(name: str, arch: str) -> compiler.Pass:
    passes = {step.name: step for step in compiler.pipeline(arch)}
    if name not in passes:
        advice = suggestion(name, passes) or "; --list-passes names them"
        raise UsageError(f"there is no pass `{name}` for {arch}{advice}")
    return passes[name]
