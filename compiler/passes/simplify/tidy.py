"""`tidy`: clear away the repeated scalar arithmetic that the block passes leave behind.

Before:  %a = constant 1              After:  %a = constant 1
         %b = constant 1                      %y = addi %x, %a
         %s = select %c, %x, %x
         %y = addi %s, %b

Each pass builds the constants and indices that it needs, without looking for them. Tiles are left
alone: one that is computed twice was meant to be, to save registers.
"""

from mlir import ir

from tilery.compiler.ir.views import operand
from tilery.compiler.passes.simplify.cse import InScope, kind_of, merge_repeats
from tilery.dialect import tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import is_unused, walk
from tilery.dialect.types import type_of


def tidy(kernel: Kernel) -> None:
    """Changes no decision, and no instruction that matters."""
    merge_repeats(kernel.body, {}, _first_alike)
    for op in reversed(list(walk(kernel.body))):
        if _is_pure(op) and is_unused(op.result):
            op.erase()


def _is_pure(op: ir.Operation) -> bool:
    row = OPS.get(op.name)
    return row is not None and row.has_result and not row.effect


def _first_alike(op: ir.Operation, in_scope: InScope) -> ir.Value | None:
    if not _is_pure(op) or type_of(op.result).shape:
        return None
    if tile.SELECT.matches(op) and operand(op, "if_true") == operand(op, "if_false"):
        return operand(op, "if_true")
    return in_scope.setdefault((kind_of(op), *op.operands), op.result)
