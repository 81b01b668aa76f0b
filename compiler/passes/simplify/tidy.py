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
from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, is_unused, ops_in

_Known = dict[tuple[object, ...], ir.Value]


def tidy(kernel: Kernel) -> None:
    """Changes no decision, and no instruction that matters."""
    kept: list[ir.Operation] = []
    _merge(kernel.body, {}, kept)
    for op in reversed(kept):
        if is_unused(op.result):
            op.erase()


def _merge(block: ir.Block, known: _Known, kept: list[ir.Operation]) -> None:
    """`known` holds the values in scope, and `kept` gets each pure op that stays."""
    outer = len(known)
    for op in ops_in(block):
        row = OPS.get(op.name)
        if row is None:
            for inner in blocks_of(op):
                _merge(inner, known, kept)
        elif row.effect is Effect.NONE and len(op.results) == 1:
            same = _same_value(op, known)
            if same is None:
                kept.append(op)
            else:
                op.result.replace_all_uses_with(same)
                op.erase()
    while len(known) > outer:
        known.popitem()


def _same_value(op: ir.Operation, known: _Known) -> ir.Value | None:
    result, stored = op.result, op.attributes
    if isinstance(result.type, ir.RankedTensorType):
        return None
    if tile.SELECT.defines(result) and operand(op, "if_true") == operand(op, "if_false"):
        return operand(op, "if_true")
    key = op.name, result.type, *op.operands, *((name, stored[name]) for name in stored)
    earlier = known.setdefault(key, result)
    return None if earlier is result else earlier
