"""`store-async`: send a matrix kernel's results out through `stmatrix` and the copy engine.

Before:  %b = convert_layout %a
         store_view %view, %b, %i, %j
After:   store_async %ring, %view, %a, %i, %j

Each warp stages its own rows, so no warp waits for another, and none waits for memory.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Aliases, Facts
from tilery.compiler.analysis import boxes as tma
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.memory import overlap
from tilery.compiler.ir.addressing import ACCESSES, is_ordered
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, layout_of, loops_around
from tilery.compiler.layouts import shared
from tilery.compiler.passes.schedule.specialize_warps import consumer_block
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, terminator, view_parts
from tilery.dialect.types import TileType, type_of

_SMALLEST_BYTES = 4096
_MOST_SLOTS = 4


def store_async(kernel: Kernel) -> None:
    # Gathering atomics makes a kernel persistent too, and on targets that have no TMA.
    if not (kernel.get("persistent") and kernel.get("producer_warps")):
        return
    facts, aliases = Facts(kernel), Aliases(kernel)
    everything = find_all(kernel.body, *ACCESSES)
    chosen = []
    for op in find_all(kernel.body, tile.STORE_VIEW):
        view, value = op.operands[:2]
        kind = type_of(value)
        if kind.bytes < _SMALLEST_BYTES or is_ordered(op):
            continue
        value = value.owner.operands[0] if block_ops.CONVERT_LAYOUT.defines(value) else value
        access = describe(op, facts)
        boxes = tma.store_boxes(access, layout_of(value))
        others = (other for other in everything if other != op)
        reason = tma.obstacle(kernel, facts, view, access)
        if any(overlap(aliases[view], aliases.touched_by(other)) for other in others):
            reason = "the kernel touches the same memory elsewhere"
        elif _may_repeat(kernel, op, aliases):
            reason = "it may write the same place twice"
        elif facts.divisor(view_parts(view)[1][access.axis]) < access.width:
            # The engine clips a row only to whole 16 bytes, and would write past its end.
            reason = "the length of a row is not a multiple of 16 bytes"
        if reason or boxes is None:
            notes.record(op, "access", f"no TMA store: {reason or 'a warp holds no whole box'}")
        else:
            notes.record(op, "access", "stored by TMA")
            chosen.append((op, value, boxes))
    for op, value, boxes in chosen:
        _rewrite(kernel, op, value, boxes)
    if chosen:
        with before(terminator(consumer_block(kernel))):
            block_ops.FINISH_STORES()
        remove_dead_code(kernel)


def _may_repeat(kernel: Kernel, op: ir.Operation, aliases: Aliases) -> bool:
    """The loop over blocks visits each tile once, and so does that over a mapped partition."""
    outputs = [root.name for root in aliases[op.operands[0]] if root.kind == "output"]
    is_mapped = any(kernel.signature.parameter(name).map for name in outputs)
    return len(loops_around(op)) > 1 + is_mapped


def _rewrite(kernel: Kernel, op: ir.Operation, value: ir.Value, boxes: tma.Boxes) -> None:
    element, warps = type_of(value).element, kernel.get("warps")
    shape = (warps, boxes.size // element.bytes)
    rounds = type_of(value).size // (shape[0] * shape[1])
    slot = TileType(shape, element, shared.row_major(shape[0] * shape[1]))
    with ir.InsertionPoint(ops_in(kernel.body)[0]), op.location:
        ring = block_ops.ALLOCATE(
            result=slot, ring="store", slots=1, most_slots=min(rounds, _MOST_SLOTS)
        )
    with before(op):
        block_ops.STORE_ASYNC(ring, op.operands[0], value, *op.operands[2:])
    op.erase()
