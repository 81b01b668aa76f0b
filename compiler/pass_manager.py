"""What a pass is, and how a list of them runs under MLIR's pass manager."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlir import ir
from mlir.passmanager import PassManager

from tilery.dialect.contract.errors import ArgumentError, CompileError, Diagnostic
from tilery.dialect.kernel import Kernel, kernels_in

STAGES = ("tile", "block", "nvvm", "llvm", "ptx")


@dataclass(frozen=True)
class Requirement:
    """Something that a pass relies on."""

    established_by: str
    """The name of the pass that must have run."""
    holds: Callable[[Kernel], bool]


@dataclass(frozen=True)
class Pass:
    """A named step of the pipeline, which rewrites a module in place."""

    name: str
    stage: str
    """The stage that the pass helps to produce."""
    run: Callable[[ir.Module], None]
    needs: tuple[Requirement, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not re.fullmatch("[^,]+", self.name):
            raise ArgumentError.expected("a pass's name, without commas", self.name)
        if self.stage not in STAGES:
            raise ArgumentError.expected(f"a pass's stage ({', '.join(STAGES)})", self.stage)

    def missing(self, module: ir.Module) -> list[str]:
        """The passes that must still run on the module before this one."""
        kernels = kernels_in(module)
        return [need.established_by for need in self.needs if not all(map(need.holds, kernels))]


Observer = Callable[[Pass, float], None]
"""Called after each pass, with the seconds that it took."""


def kernel_pass(
    name: str, stage: str, rewrite: Callable[[Kernel], None], needs: tuple[Requirement, ...] = ()
) -> Pass:
    """A pass that treats each kernel of the module on its own."""

    def run(module: ir.Module) -> None:
        if any(op.operation.name.startswith("gpu.") for op in module.body.operations):
            message = f"pass `{name}` finds no kernel to rewrite"
            advice = "from `lower-to-nvvm` on, a pass is a `Pass` over the whole module"
            raise CompileError(Diagnostic("E0904", message, help=advice))
        for kernel in kernels_in(module):
            rewrite(kernel)

    return Pass(name, stage, run, needs)


def run_passes(module: ir.Module, passes: Sequence[Pass], after: Observer | None = None) -> None:
    """Runs the passes in order, telling `after` of each."""

    def adapt(step: Pass) -> Callable[[ir.Operation, object], None]:
        def run(_: ir.Operation, __: object) -> None:
            start = time.perf_counter()
            step.run(module)
            if after:
                after(step, time.perf_counter() - start)

        return run

    manager = PassManager()
    manager.enable_verifier(False)
    for step in passes:
        manager.add(adapt(step), name=step.name)
    manager.run(module.operation)


def stage_of(module: ir.Module) -> str | None:
    """The last stage that the module has been taken through in full."""
    attribute = module.operation.attributes.get("tile.stage")
    return None if attribute is None else str(attribute.value)


def set_stage(module: ir.Module, stage: str) -> None:
    """Records that the module has been taken through the stage."""
    module.operation.attributes["tile.stage"] = ir.StringAttr.get(stage)


def arch_of(module: ir.Module) -> str | None:
    """The target that the module names, if any."""
    attribute = module.operation.attributes.get("tile.arch")
    return None if attribute is None else str(attribute.value)
