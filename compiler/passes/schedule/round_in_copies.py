"""`round-in-copies`: let the copy engine round `f32` to `tf32`, so that no thread has to.

Before:  ring_fill %ring, %view, %i, %k
         %a = ftof (load_shared %slot) : tile<128x32xtf32>
After:   ring_fill %ring, %view, %i, %k rounds_to_tf32
         %a = load_shared %slot : tile<128x32xtf32>

The tensor cores can then read the slot as it is. The engine gives the bits that `cvt.rn` would.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.editing import replace
from tilery.compiler.ir.graphs import closure
from tilery.compiler.ir.views import RELABELS, source_of
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import F32, TF32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import users, walk
from tilery.dialect.types import to_mlir, type_of

_PASSING = (block_ops.RING_ACQUIRE, block_ops.LOAD_SHARED, *RELABELS)
_BLIND = (block_ops.RING_FILL, block_ops.RING_RELEASE)


def round_in_copies(kernel: Kernel) -> None:
    """Applies to each ring of TMA whose tiles are used only once they are rounded."""
    for ring in producer_rings(kernel):
        if ring.ring != "tma" or type_of(ring.result).element is not F32:
            continue
        values = closure([ring.result], _passed_on)
        uses = (op for op in walk(kernel.body) if not values.isdisjoint(op.operands))
        ends = [op for op in uses if OPS.get(op.name) not in _PASSING + _BLIND]
        if not ends or not all(map(_is_rounding, ends)):
            continue
        for value in values:
            value.set_type(to_mlir(type_of(value).with_element(TF32)))
        for op in ends:
            notes.record(op, "conversion", "rounded by TMA")
            replace(op, source_of(op))
        for fill in ring.fills:
            fill.rounds_to_tf32 = True


def _passed_on(value: ir.Value) -> list[ir.Value]:
    """The values that hold its elements as they are."""
    return [user.result for user in users(value) if OPS.get(user.name) in _PASSING]


def _is_rounding(op: ir.Operation) -> bool:
    if not tile.FTOF.matches(op) or type_of(op.result).element is not TF32:
        return False
    return bool(attributes_of(op)["rounding"] == "nearest_even")
