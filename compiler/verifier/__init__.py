"""Checks IR of the `tile` and `block` stages in full. Compiling from source never calls it.

`tilery.dialect.verify` checks each op on its own. This adds what spans ops: that layouts and warp
counts agree, that rings and multiplies keep their protocols, and that each pass has done its job.
"""

from collections.abc import Collection
from dataclasses import replace

from mlir import ir

from tilery import dialect
from tilery.compiler.pass_manager import Observer, Pass, stage_of
from tilery.compiler.verifier.layouts import verify_layouts
from tilery.compiler.verifier.postconditions import POSTCONDITIONS, verify_postconditions
from tilery.compiler.verifier.protocols import verify_protocols
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.kernel import kernels_in


def verify(module: ir.Module, after: Collection[str] = ()) -> None:
    """Raises `CompileError` unless the module is valid. `after` names passes that have run."""
    dialect.verify(module)
    for kernel in kernels_in(module):
        verify_postconditions(kernel, POSTCONDITIONS if stage_of(module) == "block" else after)
        verify_layouts(kernel)
        verify_protocols(kernel)


def verifying(module: ir.Module) -> Observer:
    """An observer for `lower` or `run_passes` that verifies the module after every pass."""
    done: list[str] = []
    verified = ""

    def observe(step: Pass, _: float) -> None:
        nonlocal verified
        if step.stage not in ("tile", "block"):
            return
        if step.name in done:  # The stage has started again.
            del done[done.index(step.name) :]
        done.append(step.name)
        text = module.operation.get_asm(print_generic_op_form=True, assume_verified=True)
        try:
            if text != verified or step.name in POSTCONDITIONS:
                verify(module, done)
        except CompileError as error:
            raise CompileError([_blame(step, each) for each in error.diagnostics]) from None
        verified = text

    return observe


def _blame(step: Pass, diagnostic: Diagnostic) -> Diagnostic:
    return replace(diagnostic, notes=(*diagnostic.notes, f"after `{step.name}`"))
