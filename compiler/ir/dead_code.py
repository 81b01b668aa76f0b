"""Dead code is what lies outside the slice of a kernel's effects.

A weak load is not an effect, so an unused one goes. Its index check is, and stays. Values that
only feed themselves round a loop are dead too, and the loop stops carrying them.
"""

from mlir import ir

from tilery.compiler.ir.slicing import ProgramSlice
from tilery.compiler.ir.views import LOADS, MemoryOp, operand
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, walk


def remove_dead_code(kernel: Kernel) -> None:
    """Erases whatever no effect depends on."""
    ProgramSlice(filter(_must_stay, walk(kernel.body))).erase_rest(kernel.body, _must_stay)


def _must_stay(op: ir.Operation) -> bool:
    row = OPS.get(op.name)
    if row is None:
        return bool(op.name == "scf.while")  # It may never end.
    if row is tile.ASSERT:
        return constant_value(operand(op, "condition")) != 1
    if row in LOADS:
        return MemoryOp(op).is_ordered
    return row.effect is not Effect.NONE and row is not block_ops.LOAD_SHARED
