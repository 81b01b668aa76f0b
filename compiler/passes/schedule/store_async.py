"""`store-async`: send a matrix kernel's results out through `stmatrix` and the copy engine.

Before:  %b = convert_layout %a
         store_view %view, %b, %i, %j
After:   store_async %ring, %view, %a, %i, %j

Each warp stages its own rows, so no warp waits for another, and none waits for memory. A store in
a loop may write one tile twice. The same warp then writes each element both times, so it is enough
that it waits for its earlier copies to land.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Memory
from tilery.compiler.analysis import boxes as tma
from tilery.compiler.analysis.accesses import Access, describe
from tilery.compiler.analysis.multiplies import consumer_block
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, layout_of
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import ACCESSES, FILLS, MemoryOp, source_of
from tilery.compiler.layouts import shared
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, terminator, view_parts
from tilery.dialect.types import TileType


def store_async(kernel: Kernel) -> None:
    """Sends the stores of a persistent kernel with a producer by TMA, where it can."""
    decided = Decisions(kernel)
    # Gathering atomics makes a kernel persistent too, and on targets that have no TMA.
    if not (decided.persistent and decided.producer_warps):
        return
    # A producer's fills all come before any store to the same memory.
    memory = Memory(kernel)
    accesses = find_all(consumer_block(kernel), *ACCESSES, *FILLS)
    chosen = []
    for store in MemoryOp.all_in(kernel.body, tile.STORE_VIEW):
        if store.type.bytes < tuning.SMALLEST_BULK_STORE_BYTES or store.is_ordered:
            continue
        is_converted = block_ops.CONVERT_LAYOUT.defines(store.value)
        value = source_of(store.value.owner) if is_converted else store.value
        access = describe(store, memory.facts)
        boxes = tma.store_boxes(access, layout_of(value))
        route = tma.route(memory, store.view, access)
        reason = _obstacle(memory, store, access, accesses) or route.obstacle
        if reason or boxes is None:
            notes.refuse(store.op, "access", "no TMA store", reason or "a warp holds no whole box")
        else:
            notes.retract(store.op, "access")
            notes.record(store.op, "access", "stored by TMA")
            chosen.append((store, value, boxes, route.anchor))
    for store, value, boxes, anchor in chosen:
        _rewrite(kernel, store, value, boxes, anchor)
    if chosen:
        with before(terminator(consumer_block(kernel))):
            block_ops.FINISH_STORES()
        remove_dead_code(kernel)


def _obstacle(
    memory: Memory, store: MemoryOp, access: Access, accesses: list[ir.Operation]
) -> str | None:
    if any(memory.conflict(store.op, other) for other in accesses if other != store.op):
        return "the kernel touches the same memory elsewhere"
    if _may_repeat(store) and not memory.has_fixed_places(store.view):
        return "two warps may write the same place"
    if memory.facts.divisor(view_parts(store.view)[1][access.axis]) < access.width:
        # The engine clips a row only to whole 16 bytes, and would write past its end.
        return "the length of a row is not a multiple of 16 bytes"
    return None


def _may_repeat(store: MemoryOp) -> bool:
    """Whether one logical block may run the store twice. The outermost loop is over blocks."""
    return len(loops_around(store.op)) > 1


def _rewrite(
    kernel: Kernel, store: MemoryOp, value: ir.Value, boxes: tma.Boxes, anchor: str
) -> None:
    element, warps = store.type.element, Decisions(kernel).compute_warps
    box_size = boxes.size // element.bytes
    slot = TileType((warps, box_size), element, shared.row_major(warps * box_size))
    most = min(store.type.size // slot.size, tuning.MOST_STORE_SLOTS)
    with ir.InsertionPoint(ops_in(kernel.body)[0]), store.op.location:
        ring = block_ops.ALLOCATE(result=slot, ring="store", slots=1, most_slots=most)
    with before(store.op):
        operands = ring, store.view, value, *store.indices
        block_ops.STORE_ASYNC(
            *operands, vector_axis=store.vector_axis, anchor=anchor, in_order=_may_repeat(store)
        )
    store.op.erase()
