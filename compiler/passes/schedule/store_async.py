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
from tilery.compiler.ir.views import ACCESSES, FILLS, Allocation, MemoryOp, source_of
from tilery.compiler.layouts import shared
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, terminator, view_parts
from tilery.dialect.types import TileType


def store_async(kernel: Kernel) -> None:
    """Sends the stores of a persistent kernel with a producer by TMA, where it can."""
    if not Decisions(kernel).stores_in_bulk:
        return
    # A producer's fills all come before any store to the same memory.
    memory = Memory(kernel)
    accesses = find_all(consumer_block(kernel), *ACCESSES, *FILLS)
    chosen = []
    for store in MemoryOp.all_in(kernel.body, tile.STORE_VIEW, block_ops.UPDATE_VIEW):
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
            notes.record(store.op, "access", f"{'added' if store.mode else 'stored'} by TMA")
            chosen.append((store, value, boxes, route.anchor))
    rings: dict[int, Allocation] = {}
    for store, value, boxes, anchor in chosen:
        if boxes.size not in rings:
            rings[boxes.size] = _new_ring(kernel, store, boxes)
        _rewrite(store, rings[boxes.size], value, anchor)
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
    """Whether one logical block may run the store twice, in an order that shows. The outermost loop
    is over blocks."""
    return not store.mode and len(loops_around(store.op)) > 1


def _new_ring(kernel: Kernel, store: MemoryOp, boxes: tma.Boxes) -> Allocation:
    """It serves every store whose boxes have this size."""
    element, warps = store.type.element, Decisions(kernel).compute_warps
    size = boxes.size // element.bytes
    slot = TileType((warps, size), element, shared.row_major(warps * size))
    with ir.InsertionPoint(ops_in(kernel.body)[0]), store.op.location:
        ring = block_ops.ALLOCATE(
            result=slot, ring="store", slots=1, most_slots=tuning.MOST_STORE_SLOTS
        )
    return Allocation(ring.owner)


def _rewrite(store: MemoryOp, ring: Allocation, value: ir.Value, anchor: str) -> None:
    # Each store starts at the first slot, so it must end at the last.
    ring.most_slots = min(ring.most_slots, store.type.bytes // ring.slot_bytes)
    with before(store.op):
        block_ops.STORE_ASYNC(
            *(ring.result, store.view, value, *store.indices),
            vector_axis=store.vector_axis,
            anchor=anchor,
            mode=store.mode,
            in_order=_may_repeat(store),
        )
    store.op.erase()
