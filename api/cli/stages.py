"""What `compile` and `opt` share: taking a module to a stage, and showing the way there."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from mlir import ir

from tilery import compiler
from tilery.cli import arguments
from tilery.cli.streams import show
from tilery.compilation import LAST_STAGE_FOR, text_of, without_line_info
from tilery.compiler.pass_manager import Observer


class Progress:
    """Serves `--print-after-all` and `--timing`."""

    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._times: list[tuple[str, float]] = []
        self.check: Observer | None = None
        """Runs after each pass, once its IR has been shown."""

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._times.append((name, time.perf_counter() - start))

    def after(self, module: ir.Module, step: compiler.Pass, seconds: float) -> None:
        self._times.append((step.name, seconds))
        self.print_ir(module, step.name, step.stage)
        if self.check:
            self.check(step, seconds)

    def print_ir(self, module: ir.Module, after: str, stage: str) -> None:
        if self._options.print_after_all:
            text = text_of(module, stage, self._options.generic)
            show(f"// after {after}\n{text}\n", stage, sys.stderr)

    def finish(self) -> None:
        if self._options.timing:
            total = sum(seconds for _, seconds in self._times)
            for name, seconds in (*self._times, ("total", total)):
                share = seconds / (total or 1)
                print(f"{seconds * 1e3:9.2f} ms {share:5.0%}  {name}", file=sys.stderr)


def emit(
    module: ir.Module,
    arch: str,
    stage: str,
    options: Namespace,
    progress: Progress,
    passes: Sequence[compiler.Pass] | None,
) -> str | bytes:
    """The module at the end of `stage`; for a bundle, its cubin."""
    last = LAST_STAGE_FOR.get(stage, stage) if stage in arguments.STAGES else "ptx"
    compiler.lower(module, arch, last, partial(progress.after, module), passes)
    if last != "ptx":
        return text_of(module, stage, options.generic)
    ptx = compiler.ptx_of(module)
    ptx = ptx if options.line_info else without_line_info(ptx)
    if stage == "ptx":
        return ptx
    with progress.step("ptxas"):
        return compiler.assemble(ptx, arch).cubin
