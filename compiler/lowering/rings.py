"""Lowers rings: tiles that arrive by TMA or `cp.async`, and tiles that leave by TMA.

Each of a ring's three operations keeps a cursor of its own, which goes round the slots. A TMA
slot has two mbarriers: `full` counts the bytes that arrive, and `empty` the warps that release it.
"""

from dataclasses import dataclass, replace

from mlir import ir

from tilery.compiler.analysis import boxes as tma
from tilery.compiler.analysis.accesses import decided
from tilery.compiler.ir.views import Allocation, MemoryOp, indices_of
from tilery.compiler.layouts.algebra import coordinate, span
from tilery.compiler.layouts.blocked import blocked
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.addresses import ViewAddresses, index_in_range
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.shared import Buffer, Exchange, warp_barrier, write
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import SLOT_BARRIER_BYTES
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.traversal import users
from tilery.dialect.types import Layout, type_of

_EMPTY = 8
"""How far a slot's `empty` barrier lies past its `full` one."""


@dataclass(frozen=True)
class Slot:
    buffer: Buffer
    full: Int
    phase: Int


def _advance(low: Lowering, ring: ir.Value, cursor: str) -> Slot:
    """The slot under the cursor, which then moves on."""
    emit, attributes = low.emit, attributes_of(ring.owner)
    if (ring, cursor) not in low.cursors:
        low.cursors[ring, cursor] = [emit.variable(), emit.variable()]
    variables = low.cursors[ring, cursor]
    index, phase = (Int(emit, emit.create("llvm.load", ["i32"], [v]).result) for v in variables)
    wraps = index.compare("eq", attributes["slots"] - 1)
    for variable, after in zip(
        variables, ((index + 1).unless(wraps, 0), phase.unless(wraps, phase ^ 1))
    ):
        emit.create("llvm.store", [], [after.value, variable])
    buffer = Buffer.of(low, ring)
    buffer = replace(buffer, address=buffer.address + index * Allocation(ring.owner).slot_bytes)
    return Slot(
        buffer, low.shared_address(attributes["barriers"] or 0) + index * SLOT_BARRIER_BYTES, phase
    )


def _is_tma(ring: ir.Value) -> bool:
    return bool(attributes_of(ring.owner)["ring"] == "tma")


def _tensor_map(low: Lowering, op: ir.Operation, boxes: tma.Boxes) -> ir.Value:
    return low.argument(tma.tensor_map(low.facts, MemoryOp(op).view, boxes))


def _load_boxes(low: Lowering, fill: ir.Operation) -> tma.Boxes:
    boxes = tma.load_boxes(decided(MemoryOp(fill)))
    assert boxes is not None
    return boxes


@rule(block_ops.RING_INIT)
def lower_ring_init(low: Lowering, op: ir.Operation) -> None:
    ring = op.operands[0]
    attributes, lane = attributes_of(ring.owner), low.thread - 32 * low.warps
    # The producer's lanes set up one slot each.
    mask = lane.compare("ult", attributes["slots"])
    full = (low.shared_address(attributes["barriers"]) + lane * SLOT_BARRIER_BYTES).value
    for offset, count in ((0, 1), (_EMPTY, low.warps)):
        low.emit.ptx(ptx.MBARRIER_INIT, mask=mask, address=full, offset=offset, count=count)
    for fill in (user for user in users(ring) if user.name == "tile.ring_fill"):
        tensor_map = _tensor_map(low, fill, _load_boxes(low, fill))
        low.emit.ptx(ptx.PREFETCH_TENSOR_MAP, mask=lane.compare("eq", 0), map=tensor_map)


@rule(block_ops.RING_DEPTH)
def lower_ring_depth(low: Lowering, op: ir.Operation) -> Registers:
    return [low.number(attributes_of(op.operands[0].owner)["slots"]).value]


@rule(block_ops.RING_FILL)
def lower_ring_fill(low: Lowering, op: ir.Operation) -> None:
    slot = _advance(low, op.operands[0], "fill")
    (_fill_by_tma if _is_tma(op.operands[0]) else _fill_by_threads)(low, op, slot)


def _fill_by_tma(low: Lowering, op: ir.Operation, slot: Slot) -> None:
    emit, boxes = low.emit, _load_boxes(low, op)
    origins = []
    for index, size in zip(indices_of(op), boxes.tile):
        origin, valid = low.scalar(index) * size, index_in_range(low, index, size)
        origins.append(origin if valid is None else low.number(-size).unless(valid, origin))
    emit.ptx(ptx.MBARRIER_WAIT, address=(slot.full + _EMPTY).value, phase=(slot.phase ^ 1).value)
    firsts = span(boxes.outer_bits)
    emit.ptx(ptx.MBARRIER_EXPECT, address=slot.full.value, size=boxes.size * len(firsts))
    for first in firsts:
        emit.ptx(
            ptx.TMA_LOAD,
            rank=len(origins),
            to=(slot.buffer.address + _box_offset(slot.buffer, boxes, first)).value,
            map=_tensor_map(low, op, boxes),
            coordinates=[(origins[k] + coordinate(boxes.tile, k, first)).value for k in boxes.axes],
            barrier=slot.full.value,
        )


def _box_offset(buffer: Buffer, boxes: tma.Boxes, first: int) -> int:
    """The copy engine takes the box's start before the swizzle, which it applies itself."""
    return buffer.offset(first) & -boxes.size


def _fill_by_threads(low: Lowering, op: ir.Operation, slot: Slot) -> None:
    access = decided(MemoryOp(op))
    layout = blocked(access.shape, access.axis, access.width, low.warps, shrink=False)
    view, element_bytes = ViewAddresses(low, op, layout), access.element.bytes
    exchange = Exchange(low, slot.buffer, layout, most=access.width * element_bytes)
    for group in exchange.groups:
        first, size = group[0], len(group) * element_bytes
        # Bytes past `valid` are not read, and arrive as zeros.
        valid = low.number(size)
        if view.may_cut(len(group)):
            valid = view.room(first).binary("intr.smin", len(group)) * element_bytes
        if (inside := view.inside(first)) is not None:
            valid = low.number(0).unless(inside, valid)
        to = exchange.place(first)
        low.emit.ptx(
            ptx.COPY_ASYNC,
            mask=low.is_owner(layout),
            cache="cg" if size == 16 else "ca",
            to=to["address"],
            to_offset=to["offset"],
            size=size,
            valid=valid.value,
            **view.address(first),
        )


@rule(block_ops.RING_ACQUIRE)
def lower_ring_acquire(low: Lowering, op: ir.Operation) -> Registers:
    slot = _advance(low, op.operands[0], "acquire")
    if _is_tma(op.operands[0]):
        low.emit.ptx(ptx.MBARRIER_WAIT, address=slot.full.value, phase=slot.phase.value)
    return [slot.buffer.address.value]


@rule(block_ops.RING_RELEASE)
def lower_ring_release(low: Lowering, op: ir.Operation) -> None:
    slot = _advance(low, op.operands[0], "release")
    if attributes_of(op)["fence"]:
        low.emit.ptx(ptx.PROXY_FENCE)
    warp_barrier(low)
    first_lane = (low.thread & 31).compare("eq", 0)
    low.emit.ptx(ptx.MBARRIER_ARRIVE, mask=first_lane, address=(slot.full + _EMPTY).value)


@rule(block_ops.RING_COMMIT)
def lower_ring_commit(low: Lowering, _: ir.Operation) -> None:
    low.emit.ptx(ptx.COPY_COMMIT)


@rule(block_ops.RING_WAIT)
def lower_ring_wait(low: Lowering, op: ir.Operation) -> None:
    low.emit.ptx(ptx.COPY_WAIT, pending=attributes_of(op.operands[0].owner)["slots"] - 2)
    if attributes_of(op)["for_wgmma"]:
        low.emit.ptx(ptx.PROXY_FENCE)


@rule(block_ops.STORE_ASYNC)
def lower_store_async(low: Lowering, op: ir.Operation) -> None:
    emit, ring, value = low.emit, op.operands[0], op.operands[2]
    layout, items = low.layout(value), low.by_index(value)
    boxes = tma.store_boxes(decided(MemoryOp(op)), layout)
    assert boxes is not None
    slots = attributes_of(ring.owner)["slots"]
    rounds = tuple(bit for bit in layout.registers if bit in boxes.outer_bits)
    within = Layout(tuple(b for b in layout.registers if b not in rounds), layout.lanes, ())
    first_slot = low.scalar(ring) + low.warp * boxes.size
    staged = Buffer(first_slot, type_of(value).element, boxes.layout(boxes.outer_bits))
    origins, conditions = [], []
    for axis, (index, size) in enumerate(zip(indices_of(op), boxes.tile)):
        own = low.warp.linear([coordinate(boxes.tile, axis, basis) for basis in layout.warps])
        origins.append(low.scalar(index) * size + own)
        conditions.append(index_in_range(low, index, size))
    if attributes_of(op)["in_order"]:
        emit.ptx(ptx.TMA_WAIT)
    for turn, first in enumerate(span(rounds)):
        slot = replace(
            staged, address=first_slot + turn % slots * Allocation(ring.owner).slot_bytes
        )
        emit.ptx(ptx.TMA_WAIT_READ, pending=slots - 1)
        warp_barrier(low)
        write(low, slot, within, {i: items[first | i] for i in span(within.registers)}, None)
        emit.ptx(ptx.PROXY_FENCE)
        warp_barrier(low)
        emit.ptx(
            ptx.TMA_STORE,
            mask=conjunction(emit, emit.op("nvvm.elect.sync", "i1"), *conditions),
            rank=len(origins),
            map=_tensor_map(low, op, boxes),
            coordinates=[(origins[k] + coordinate(boxes.tile, k, first)).value for k in boxes.axes],
            source=slot.address.value,
        )


@rule(block_ops.FINISH_STORES)
def lower_finish_stores(low: Lowering, _: ir.Operation) -> None:
    low.emit.ptx(ptx.TMA_WAIT_READ, pending=0)
