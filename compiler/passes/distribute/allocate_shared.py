"""`allocate-shared`: place buffers by their live intervals, and deepen rings into what is left."""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.ir.editing import ancestors
from tilery.compiler.layouts.shared import VECTOR_BYTES
from tilery.compiler.target import Target
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, walk
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at

BARRIER_BYTES = 16
"""A TMA slot's two mbarriers."""

_SWIZZLE_PERIOD = 1024
_SYSTEM_BYTES = 1024
_SMALL_BYTES = 1024
_MOST_UNSHARED_BYTES = 8192
_HANDLES = (block_ops.VIEW_SHARED, block_ops.RING_ACQUIRE, tile.FORMAT)


def capacity(target: Target, resident: int) -> int:
    return (target.shared_bytes + _SYSTEM_BYTES) // resident - _SYSTEM_BYTES


def slot_bytes(allocation: ir.Operation) -> int:
    return type_of(allocation.result).bytes


def extent(allocation: ir.Operation) -> range:
    """The bytes of a buffer that has been placed."""
    attributes = attributes_of(allocation)
    if attributes["offset"] is None:
        raise error_at(allocation, "E0901", "the buffer has no place: run `allocate-shared` first")
    size = slot_bytes(allocation) * max(1, attributes["slots"])
    return range(attributes["offset"], attributes["offset"] + size)


def shared_bytes(kernel: Kernel) -> int:
    ends = [0]
    for op in find_all(kernel.body, block_ops.ALLOCATE):
        attributes = attributes_of(op)
        ends.append(extent(op).stop)
        if attributes["barriers"] is not None:
            ends.append(attributes["barriers"] + BARRIER_BYTES * attributes["slots"])
    return max(ends)


def allocation_of(value: ir.Value) -> ir.Operation | None:
    """The `allocate` behind a buffer, a view of one, a ring's slot or a formatted tile."""
    while isinstance(value, ir.OpResult) and OPS.get(value.owner.name) in _HANDLES:
        value = value.owner.operands[0]
    return value.owner.operation if block_ops.ALLOCATE.defines(value) else None


@dataclass
class _Buffer:
    op: ir.Operation
    first: int
    last: int
    ring: str
    slots: int
    most_slots: int
    slot_bytes: int

    @property
    def size(self) -> int:
        return self.slot_bytes * max(1, self.slots)


def allocate_shared(kernel: Kernel, target: Target) -> None:
    buffers = _intervals(kernel)
    if not buffers:
        return
    needed = _place(buffers)[1]
    if needed > target.shared_bytes:
        largest = max(buffers, key=lambda buffer: buffer.size)
        message = f"the kernel needs {needed} bytes of shared memory, and {target.arch} has"
        raise error_at(largest.op, "E0812", f"{message} {target.shared_bytes}", "use smaller tiles")
    _deepen(buffers, capacity(target, kernel.get("resident_ctas", 1)))
    offsets, end = _place(buffers)
    for buffer, offset in zip(buffers, offsets):
        set_attribute(buffer.op, "offset", offset)
        set_attribute(buffer.op, "slots", buffer.slots)
        if buffer.ring == "tma":
            end -= BARRIER_BYTES * buffer.slots
            set_attribute(buffer.op, "barriers", end)
        if buffer.ring:
            notes.record(buffer.op, "stages", f"{buffer.slots} of {buffer.slot_bytes} bytes")


def _intervals(kernel: Kernel) -> list[_Buffer]:
    ops = list(walk(kernel.body))
    ends: dict[ir.Operation, int] = {}
    for position, op in enumerate(ops):
        if op.name == "scf.yield":
            ends[op.parent] = position
    buffers: dict[ir.Operation, _Buffer] = {}
    unshared = 0
    for position, op in enumerate(ops):
        if OPS.get(op.name) is block_ops.ALLOCATE:
            how, size = attributes_of(op), slot_bytes(op)
            buffer = _Buffer(
                op, position, position, how["ring"], how["slots"], how["most_slots"], size
            )
            # Reusing a small buffer's bytes would save little, and cost a barrier.
            is_small = size <= _SMALL_BYTES and unshared < _MOST_UNSHARED_BYTES
            unshared += size * is_small
            if is_small or buffer.ring in ("tma", "store"):
                buffer.first, buffer.last = 0, len(ops)
            buffers[op] = buffer
        for owner in filter(None, map(allocation_of, op.operands)):
            around = set(ancestors(op)) - set(ancestors(owner))
            buffers[owner].last = max(buffers[owner].last, position, *map(ends.__getitem__, around))
    return sorted(buffers.values(), key=lambda buffer: (buffer.first, -buffer.slot_bytes))


def _place(buffers: list[_Buffer]) -> tuple[list[int], int]:
    """First fit. Returns each buffer's offset, and the total with the mbarriers at the end."""
    offsets, total = [], 0
    live: list[tuple[int, int, int]] = []
    for buffer in buffers:
        live = sorted(taken for taken in live if taken[2] >= buffer.first)
        alignment = max(VECTOR_BYTES, min(buffer.slot_bytes, _SWIZZLE_PERIOD))
        offset = 0
        for start, stop, _ in live:
            if offset + buffer.size <= start:
                break
            offset = max(offset, stop + -stop % alignment)
        live.append((offset, offset + buffer.size, buffer.last))
        offsets.append(offset)
        total = max(total, offset + buffer.size)
    barriers = sum(BARRIER_BYTES * buffer.slots for buffer in buffers if buffer.ring == "tma")
    return offsets, total + -total % BARRIER_BYTES + barriers


def _deepen(buffers: list[_Buffer], limit: int) -> None:
    """Spends spare memory where it hides the most latency first. A loop's rings grow together."""
    stores = [buffer for buffer in buffers if buffer.ring == "store"]
    loads = [buffer for buffer in buffers if buffer.ring in ("tma", "cp_async")]
    in_loops = [buffer for buffer in loads if buffer.slots > 1]
    once = [buffer for buffer in loads if buffer.slots == 1]
    counters = [buffer for buffer in buffers if not buffer.ring and buffer.most_slots]
    goals = ((in_loops, 4), (stores, 2), (once, 2), (stores, 4), (in_loops, 32), (counters, 64))
    for group, depth in goals:
        while growing := [b for b in group if b.slots < min(depth, b.most_slots)]:
            before = [buffer.slots for buffer in growing]
            for buffer in growing:
                buffer.slots += buffer.slots if buffer.ring == "store" else 1
            if _place(buffers)[1] > limit:
                for buffer, slots in zip(growing, before):
                    buffer.slots = slots
                break
