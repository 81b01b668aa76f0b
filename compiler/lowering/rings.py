"""Lowers rings: tiles that arrive by TMA or `cp.async`, and tiles that leave by TMA.

Each of a ring's three operations has a cursor, which goes round the slots. A slot
that a producer fills has two mbarriers: `full` counts the bytes or the threads' copies that
arrive, and `empty` the warps that release it, or for a `gather` ring the threads.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any

from mlir import ir

from tilery.compiler.analysis import boxes as tma
from tilery.compiler.analysis.accesses import decided
from tilery.compiler.analysis.multiplies import awaits_producer
from tilery.compiler.ir.control_flow import ops_after
from tilery.compiler.ir.views import FILLS, Allocation, MemoryOp, operand
from tilery.compiler.layouts.algebra import log2, span
from tilery.compiler.lowering import clusters
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.addresses import ViewAddresses, pointer_places
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.own_maps import OwnMap
from tilery.compiler.lowering.registers import llvm
from tilery.compiler.lowering.roles import elect
from tilery.compiler.lowering.shared import Buffer, Exchange, warp_barrier, write
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.lowering.tensor_maps import Corner, map_argument
from tilery.compiler.target import LEAST_COPY_BYTES, SLOT_BARRIER_BYTES, VECTOR_BYTES, WARP_THREADS
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.types import Layout

_EMPTY = SLOT_BARRIER_BYTES // 2
"""How far a slot's `empty` barrier lies past its `full` one."""
_FREE = (block_ops.VIEW_SHARED, tile.CONSTANT)


@dataclass(frozen=True)
class _Slot:
    buffer: Buffer
    full: Int
    phase: Int
    turn: Int
    """Odd and even by turns, from one use of the ring to the next."""


def _ring_of(op: ir.Operation) -> Allocation:
    return Allocation(operand(op, "ring").owner)


def _filling_warps(low: Lowering, ring: Allocation) -> int:
    if ring.warp is not None:
        return 1
    return low.decided.producer_warps if ring.has_producer else low.warps


def _advance(low: Lowering, op: ir.Operation) -> _Slot:
    """The slot under the op's cursor, which then moves on."""
    emit, ring = low.emit, _ring_of(op)
    rows = FILLS if OPS[op.name] in FILLS else (OPS[op.name],)
    alike = [user for user in low.ring_ops[ring.result] if OPS[user.name] in rows]
    blocks = tuple(user.block for user in alike)
    # Ops that run in step, as often as one another in the same blocks, share a cursor.
    cursor = ring.slots, blocks

    def step() -> tuple[Int, Int]:
        index, phase = low.state((cursor, "index")), low.state((cursor, "phase"))
        wraps = index.compare("eq", ring.slots - 1)
        low.set_state((cursor, "index"), (index + 1).unless(wraps, 0))
        low.set_state((cursor, "phase"), phase.unless(wraps, phase ^ 1))
        return index, phase

    index, phase = emit.shared((cursor, alike.index(op)), step)
    index = index if ring.slots > 1 else low.number(0)
    first = Buffer.of(low, ring.result)
    buffer = replace(first, address=first.address + index * ring.slot_bytes)
    full = low.shared_address(ring.barriers or 0) + index * SLOT_BARRIER_BYTES
    return _Slot(buffer, full, phase, index + phase * ring.slots)


def _load_boxes(fill: MemoryOp) -> tma.Boxes:
    boxes = tma.load_boxes(decided(fill))
    assert boxes is not None
    return boxes


@rule(block_ops.RING_INIT)
def lower_ring_init(low: Lowering, op: ir.Operation) -> None:
    """A warp sets up one barrier at a time, however many of its lanes take part. So one thread
    does all of a ring's, and each ring falls to another warp."""
    emit, ring = low.emit, _ring_of(op)
    fillers = 1 if ring.ring == "tma" else WARP_THREADS * _filling_warps(low, ring)
    releases = (clusters.releases_per_warp(low) * low.warps).value if ring.paired else low.warps
    if ring.ring == "gather":
        releases = WARP_THREADS * low.warps
    users = map(MemoryOp.of, low.ring_ops[ring.result])
    fills = list(filter(None, users)) if ring.ring == "tma" else []
    is_bare = emit.target.is_bare
    maps = [] if is_bare else [map_argument(low, fill, _load_boxes(fill)) for fill in fills]
    first = low.shared_address(ring.barriers or 0).value
    with emit.when(elect(low, list(low.ring_ops).index(ring.result) % low.warps)):
        for tensor_map in dict.fromkeys(maps):
            emit.ptx(ptx.PREFETCH_TENSOR_MAP, map=tensor_map)
        for slot in range(0, ring.slots * SLOT_BARRIER_BYTES, SLOT_BARRIER_BYTES):
            for offset, count in ((slot, fillers), (slot + _EMPTY, releases)):
                emit.ptx(ptx.MBARRIER_INIT, mask=None, address=first, offset=offset, count=count)
    if fills and is_bare:  # The ring's other fills are copies of the first.
        OwnMap(low, ring).make(tma.tensor_map(low.facts, fills[0], _load_boxes(fills[0])))


@rule(block_ops.RING_DEPTH)
def lower_ring_depth(low: Lowering, op: ir.Operation) -> Registers:
    return [low.number(_ring_of(op).slots).value]


@rule(*FILLS)
def lower_fill(low: Lowering, op: ir.Operation) -> None:
    fill, ring = MemoryOp(op), _ring_of(op)
    slot = _advance(low, op)
    if ring.has_producer:
        empty, phase = slot.full + _EMPTY, slot.phase ^ 1
        low.emit.ptx(ptx.MBARRIER_WAIT, address=empty.value, phase=phase.value)
    if ring.ring == "tma":
        _fill_by_tma(low, fill, slot)
    elif fill.view is None:
        _gather(low, fill, slot)
    else:
        _fill_by_threads(low, fill, slot)
    if ring.ring == "gather":
        low.emit.ptx(ptx.COPY_ARRIVE, address=slot.full.value)


def _fill_by_tma(low: Lowering, fill: MemoryOp, slot: _Slot) -> None:
    boxes = _load_boxes(fill)
    box, firsts = boxes.trimmed(fill.live)
    size = math.prod(box) * boxes.element_bytes * len(firsts) * fill.parts
    low.emit.ptx(ptx.MBARRIER_EXPECT, address=slot.full.value, size=size)
    ways: list[tuple[ptx.Instruction, ir.Value | None]] = [(ptx.TMA_LOAD, None)]
    ranks = None
    if (ring := _ring_of(fill.op)).paired:
        is_alone, for_both, ranks = clusters.multicast_roles(low, ring, slot.turn)
        ways = [(ptx.TMA_LOAD, is_alone), (ptx.TMA_MULTICAST, for_both)]
    is_bare = low.emit.target.is_bare
    tensor_map = OwnMap(low, ring).address() if is_bare else map_argument(low, fill, boxes)
    for part, indices in enumerate(fill.indices_by_part):
        corner = Corner(low, fill, boxes, indices)
        for first in firsts:
            # The copy engine takes the box's start before the swizzle, which it applies itself.
            offset = slot.buffer.offset(part * fill.type.size + first) & -boxes.size
            coordinates = corner.coordinates(first)
            for instruction, mask in ways:
                low.emit.ptx(
                    instruction,
                    mask=mask,
                    rank=len(coordinates),
                    to=(slot.buffer.address + offset).value,
                    map=tensor_map,
                    coordinates=coordinates,
                    barrier=slot.full.value,
                    ranks=ranks,
                )


def _fill_by_threads(low: Lowering, fill: MemoryOp, slot: _Slot) -> None:
    layout = decided(fill).copy_layout(_filling_warps(low, _ring_of(fill.op)))
    for part, indices in enumerate(fill.indices_by_part):
        view = ViewAddresses(low, fill.op, layout, indices)
        start, most = part * fill.type.size, _widest_copy(fill, view)
        _copy(low, fill, slot, layout, start, most, view.address, view.bytes_inside)


def _widest_copy(fill: MemoryOp, view: ViewAddresses) -> int:
    """In bytes. compute-sanitizer takes a vector that is copied in part for one read whole. A
    single row often ends where its allocation does, and is cheap to copy by elements."""
    access, size = decided(fill), fill.type.element.bytes
    is_one_row = access.shape[access.axis] == fill.type.size
    if is_one_row and size >= LEAST_COPY_BYTES and view.may_cut(access.width):
        return size
    return access.width_bytes


def _gather(low: Lowering, fill: MemoryOp, slot: _Slot) -> None:
    source, mask = pointer_places(low, fill.pointers), low.by_index(fill.mask)

    def is_masked(index: int, _: int) -> ir.Value:
        return llvm(low.emit, "xor", mask[index], 1)

    # A ring that is dealt to one warp has no other warp to leave the copy to.
    layout = low.layout(fill.pointers)
    layout = layout._replace(warps=layout.warps[: log2(_filling_warps(low, _ring_of(fill.op)))])
    _copy(low, fill, slot, layout, 0, decided(fill).width_bytes, source, is_masked)


def _copy(
    low: Lowering,
    fill: MemoryOp,
    slot: _Slot,
    layout: Layout,
    start: int,
    most: int,
    source: Callable[[int], dict[str, Any]],
    limit: Callable[[int, int], ir.Value],
) -> None:
    """This thread's share of a tile that begins at index `start` of the slot. Bytes past each
    vector's `limit` are not read, and arrive as zeros."""
    exchange = Exchange(low, slot.buffer, layout, most=most)
    for group in exchange.groups:
        first, size = group[0], len(group) * fill.type.element.bytes
        to = exchange.place(start + first)
        low.emit.ptx(
            ptx.COPY_ASYNC,
            mask=low.is_owner(layout),
            cache="cg" if size == VECTOR_BYTES else "ca",
            to=to["address"],
            to_offset=to["offset"],
            size=size,
            limit=limit(first, len(group)),
            **source(first),
        )


@rule(block_ops.RING_ACQUIRE)
def lower_ring_acquire(low: Lowering, op: ir.Operation) -> Registers:
    slot = _advance(low, op)
    if awaits_producer(op):
        low.emit.shared(("acquired", op), partial(_await_fill, low, op))
    if attributes_of(op)["fence"]:
        low.emit.ptx(ptx.PROXY_FENCE)
    return [slot.buffer.address.value]


def _await_fill(low: Lowering, op: ir.Operation) -> None:
    """A wait takes some 50 cycles even if the tile is there. The acquires that follow at once
    share them."""

    def barrier(acquire: ir.Operation) -> dict[str, Any]:
        slot = _advance(low, acquire)
        return {"address": slot.full.value, "phase": slot.phase.value}

    later = (each for each in ops_after(op) if OPS.get(each.name) not in _FREE)
    following = list(takewhile(awaits_producer, later))
    if not following:
        low.emit.ptx(ptx.MBARRIER_WAIT, **barrier(op))
        return
    first = ptx.JOINT_WAIT_FIRST, barrier(op)
    others = [(ptx.JOINT_WAIT_NEXT, barrier(each)) for each in following]
    low.emit.inline([first, *others, (ptx.JOINT_WAIT_END, {})])
    for each in following:
        low.emit.shared(("acquired", each), lambda: None)


@rule(block_ops.RING_RELEASE)
def lower_ring_release(low: Lowering, op: ir.Operation) -> None:
    slot = _advance(low, op)
    if attributes_of(op)["fence"]:
        low.emit.ptx(ptx.PROXY_FENCE)
    if _ring_of(op).ring == "gather":
        # compute-sanitizer orders a thread's reads before the next copy only by its own arrival.
        low.emit.ptx(ptx.MBARRIER_ARRIVE, mask=None, address=(slot.full + _EMPTY).value)
        return
    warp_barrier(low)
    if _ring_of(op).paired:
        clusters.release_in_pair(low, slot.full + _EMPTY)
        return
    first_lane = (low.thread & WARP_THREADS - 1).compare("eq", 0)
    low.emit.ptx(ptx.MBARRIER_ARRIVE, mask=first_lane, address=(slot.full + _EMPTY).value)


@rule(block_ops.RING_WAIT)
def lower_ring_wait(low: Lowering, op: ir.Operation) -> None:
    low.emit.ptx(ptx.COPY_WAIT, pending=_ring_of(op).slots - 2)
    if attributes_of(op)["for_wgmma"]:
        low.emit.ptx(ptx.PROXY_FENCE)


@rule(block_ops.STORE_ASYNC)
def lower_store_async(low: Lowering, op: ir.Operation) -> None:
    emit, store, ring = low.emit, MemoryOp(op), _ring_of(op)
    layout, items = low.layout(store.value), low.by_index(store.value)
    boxes = tma.store_boxes(decided(store), layout)
    assert boxes is not None
    rounds = tuple(bit for bit in layout.registers if bit in boxes.outer_bits)
    within = Layout(tuple(bit for bit in layout.registers if bit not in rounds), layout.lanes, ())
    first_slot = low.scalar(ring.result) + low.warp * boxes.size
    staged = Buffer(first_slot, store.type.element, boxes.layout(boxes.outer_bits))
    corner = Corner(low, store, boxes, store.indices)
    if attributes_of(op)["in_order"]:
        emit.ptx(ptx.TMA_WAIT)
    for turn, first in enumerate(span(rounds)):
        slot = replace(staged, address=first_slot + turn % ring.slots * ring.slot_bytes)
        emit.ptx(ptx.TMA_WAIT_READ, pending=ring.slots - 1)
        warp_barrier(low)
        write(low, slot, within, {i: items[first | i] for i in span(within.registers)}, None)
        emit.ptx(ptx.PROXY_FENCE)
        warp_barrier(low)
        coordinates = corner.coordinates(first, layout.warps)
        emit.ptx(
            ptx.TMA_ADD if store.mode else ptx.TMA_STORE,
            mask=conjunction(emit, emit.op("nvvm.elect.sync", "i1"), corner.exists),
            rank=len(coordinates),
            map=map_argument(low, store, boxes),
            coordinates=coordinates,
            source=slot.address.value,
        )
