"""`tilery opt`: runs passes on IR of any stage, or resumes compiling from it."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from mlir import ir

from tilery import compiler, dialect
from tilery.cli import plugins, selection, stages
from tilery.cli.arguments import UsageError
from tilery.cli.compile import output_of
from tilery.cli.streams import report, show, write_output
from tilery.compilation import check_not_past, set_target, text_of
from tilery.compiled import compile_ir
from tilery.compiler import user_passes
from tilery.compiler.pass_manager import Pass, arch_of, set_stage, stage_of
from tilery.compiler.verifier import verifying
from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic, TileryError
from tilery.dialect.kernel import kernels_in
from tilery.dialect.parsing import quote_source
from tilery.ir_files import read_ir
from tilery.options import set_options
from tilery.runtime.driver import local_arch
from tilery.runtime.request import suggestion

_SEPARATOR = "// -----\n"
_TAKES: dict[str, tuple[str, ...]] = {"llvm": ("nvvm",), "ptx": ("llvm",)}
"""The stage of IR that a pass takes, by the pass's own stage."""


def run(options: Namespace) -> int:
    loaded = plugins.load(options.load)
    if options.list_passes:
        show("".join(map(_pass_line, _pipeline(options.arch or local_arch(), loaded))))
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
                outputs.append(_process(part, source.path, stage, options, progress, loaded))
        except CompileError as error:
            report(quote_source(error, source.text, source.path))
    if outputs:
        content = outputs[0] if len(outputs) == 1 else _SEPARATOR.join(map(str, outputs))
        write_output(options.output, content, stage or "tile")
    progress.finish()
    return int(len(outputs) < len(parts))


def _pipeline(arch: str, loaded: list[Pass]) -> list[Pass]:
    return user_passes.whole_pipeline(loaded, compiler.pipeline(arch))


def _pass_line(step: Pass) -> str:
    needs = ", ".join(need.established_by for need in step.needs)
    return f"{step.stage:6} {step.name:26}{f' needs {needs}' * bool(needs)}".rstrip() + "\n"


def _split(text: str) -> list[str]:
    """Each part is led by blank lines, so that it keeps its line numbers."""
    parts, lines = [], 0
    for part in re.split(r"^// -----\r?$", text, flags=re.MULTILINE):
        parts.append("\n" * lines + part)
        lines += part.count("\n")
    return parts


def _process(
    text: str,
    path: str,
    stage: str | None,
    options: Namespace,
    progress: stages.Progress,
    loaded: list[Pass],
) -> str | bytes:
    with progress.step("parse"):
        module = read_ir(text, path)
    arch = options.arch or arch_of(module) or local_arch()
    try:
        check_not_past(module, stage or "ptx")
    except ArgumentError as error:
        raise UsageError(error) from None
    if stage and not len(module.body.operations):
        raise CompileError(Diagnostic("E0900", f"{path} holds no kernel"))
    set_target(module, arch)
    for kernel in kernels_in(module):
        set_options(kernel, selection.settings(options))

    pipeline = _pipeline(arch, loaded)
    chosen = [_find_pass(name, pipeline, arch) for name in options.passes or ()]
    progress.check = verifying(module)
    with _blaming_the_input():
        for step in chosen:
            _check_order(module, step, pipeline)
            _run_pass(module, step, progress)
        if stage is None and stage_of(module) != "ptx":
            return text_of(module, stage_of(module), options.generic)
        if stage == "bundle":
            job = compile_ir(module, arch, passes=loaded or None).job
            return output_of(job, stage, options)
        return stages.emit(module, arch, stage or "ptx", options, progress, loaded or None)


def _check_order(module: ir.Module, step: Pass, pipeline: list[Pass]) -> None:
    """Refuses a pass that lacks what it needs, and says what must come before it."""
    reached = stage_of(module) or "tile"
    takes = _TAKES.get(step.stage, ("tile", "block"))
    if step.stage not in ("tile", "block") and step not in user_passes.BUILT_IN:
        takes = (step.stage,)  # It follows our own pass of that stage.
    if reached not in takes:
        wanted = " or ".join(takes)
        raise UsageError(f"`{step.name}` takes IR of the {wanted} stage, not the {reached} stage")
    if not (missing := step.missing(module)):
        return
    needed = {step.name}
    for each in reversed(pipeline):
        if each.name in needed:
            needed.update(each.missing(module))
    order = ",".join(dict.fromkeys(each.name for each in pipeline if each.name in needed))
    raise UsageError(
        f"`{step.name}` must come after {selection.listed(missing)}: try --passes {order}"
    )


def _run_pass(module: ir.Module, step: Pass, progress: stages.Progress) -> None:
    compiler.run_passes(module, [user_passes.checked(step)], partial(progress.after, module))
    if step.stage not in ("tile", "block"):  # Each later stage has one pass of ours.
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


def _find_pass(name: str, pipeline: list[Pass], arch: str) -> Pass:
    passes = {step.name: step for step in pipeline}
    if name not in passes:
        advice = suggestion(name, passes) or "; --list-passes names them"
        raise UsageError(f"there is no pass `{name}` for {arch}{advice}")
    return passes[name]
