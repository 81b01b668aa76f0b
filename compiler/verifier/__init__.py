"""Checks IR of the `tile` and `block` stages in full. Compiling from source never calls it.

`tilery.dialect.verify` checks each op on its own. This adds what spans ops: that layouts and warp
counts agree, that rings and multiplies keep their protocols, and that each pass has done its job.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from mlir import ir

from tilery import dialect
from tilery.compiler.pass_manager import Observer, Pass, stage_of
from tilery.compiler.verifier.layouts import verify_layouts
from tilery.compiler.verifier.postconditions import POSTCONDITIONS, verify_postconditions
from tilery.compiler.verifier.protocols import verify_protocols
from tilery.dialect.contract.errors import CompileError
from tilery.dialect.kernel import kernels_in


def verify(module: ir.Module, after: Collection[str] = (), blame: Sequence[str] = ()) -> None:
    """Raises `CompileError` unless the module is valid.

    `after` names passes that have run, and `blame` holds notes to add to the error.
    """
    try:
        dialect.verify(module)
        for kernel in kernels_in(module):
            verify_postconditions(kernel, POSTCONDITIONS if stage_of(module) == "block" else after)
            verify_layouts(kernel)
            verify_protocols(kernel)
    except CompileError as error:
        noted = [replace(each, notes=(*each.notes, *blame)) for each in error.diagnostics]
        raise CompileError(noted) from None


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
        if text != verified or step.name in POSTCONDITIONS:
            verify(module, done, blame=[f"after `{step.name}`"])
        verified = text

    return observe
