"""`allocate-shared`: place buffers by their live intervals, and deepen rings into what is left."""

from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import buffers_used, consumer_block
from tilery.compiler.ir.control_flow import ancestors, blocks_around, loops_around
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Allocation
from tilery.compiler.step_down import DoesNotFit
from tilery.compiler.target import (
    SLOT_BARRIER_BYTES,
    SWIZZLE_PERIOD,
    VECTOR_BYTES,
    Target,
    tuning,
)
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import users, walk
from tilery.dialect.verifier import error_at


@dataclass
class _Buffer:
    """An allocation, live from one position in the kernel to another."""

    allocation: Allocation
    first: int
    last: int
    is_bare: bool

    def __post_init__(self) -> None:
        each = self.allocation
        self.ring, self.slots, self.most_slots = each.ring, each.slots, each.most_slots
        self.slot_bytes, self.has_barriers = each.slot_bytes, each.has_producer

    @property
    def size(self) -> int:
        return self.slot_bytes * max(1, self.slots)

    @property
    def barrier_bytes(self) -> int:
        """A ring that makes its own tensor map notes after its mbarriers where that lies."""
        entries = self.slots + (self.is_bare and self.ring == "tma")
        return SLOT_BARRIER_BYTES * entries if self.has_barriers else 0


class _Placement(NamedTuple):
    offsets: list[int]
    total: int
    """With the mbarriers, which come last."""


def allocate_shared(kernel: Kernel, target: Target) -> None:
    """Gives each buffer its offset and each ring its depth, or raises `DoesNotFit`."""
    buffers, decided = _intervals(kernel, target.is_bare), Decisions(kernel)
    if not buffers:
        return
    needed = _place(buffers).total
    if needed > target.shared_bytes:
        largest = max(buffers, key=lambda buffer: buffer.size).allocation.op
        message = f"the kernel needs {needed} bytes of shared memory, and {target.arch} has"
        error = error_at(largest, "E0812", f"{message} {target.shared_bytes}", "use smaller tiles")
        raise DoesNotFit.of(kernel, error, needed - target.shared_bytes)
    _deepen(buffers, target.shared_capacity(decided.resident_ctas))
    offsets, end = _place(buffers)
    decided.shared_bytes = end
    for buffer, offset in zip(buffers, offsets):
        allocation = buffer.allocation
        allocation.offset, allocation.slots = offset, buffer.slots
        if buffer.has_barriers:
            end -= buffer.barrier_bytes
            allocation.barriers = end
        if buffer.ring:
            notes.record(allocation.op, "stages", f"{buffer.slots} of {buffer.slot_bytes} bytes")


def _intervals(kernel: Kernel, is_bare: bool) -> list[_Buffer]:
    ops = list(walk(kernel.body))
    ends = {op.parent: position for position, op in enumerate(ops) if op.name == "scf.yield"}
    buffers: dict[ir.Value, _Buffer] = {}
    unshared, consumer = 0, consumer_block(kernel)
    for position, op in enumerate(ops):
        if allocation := Allocation.of(op):
            buffer = buffers[op.result] = _Buffer(allocation, position, position, is_bare)
            is_small = buffer.slot_bytes <= tuning.SMALL_BUFFER_BYTES
            stays_apart = is_small and unshared < tuning.MOST_UNSHARED_BYTES
            unshared += buffer.slot_bytes * stays_apart
            # No barrier can tell when another role, or the copy engine, is done with these.
            is_consumers = consumer in blocks_around(op)
            is_remote = allocation.paired or buffer.has_barriers or buffer.ring == "store"
            if stays_apart or is_remote or not is_consumers:
                buffer.first, buffer.last = 0, len(ops)
        for owner in buffers_used(op):
            around = set(ancestors(op)) - set(ancestors(owner.op))
            buffer = buffers[owner.result]
            buffer.last = max(buffer.last, position, *(ends[outer] for outer in around))
    return sorted(buffers.values(), key=lambda buffer: (buffer.first, -buffer.slot_bytes))


def _place(buffers: list[_Buffer]) -> _Placement:
    """First fit."""
    offsets, total = [], 0
    live: list[tuple[int, int, int]] = []
    for buffer in buffers:
        live = sorted((start, stop, last) for start, stop, last in live if last >= buffer.first)
        alignment = max(VECTOR_BYTES, min(buffer.slot_bytes, SWIZZLE_PERIOD))
        offset = 0
        for start, stop, _ in live:
            if offset + buffer.size <= start:
                break
            offset = max(offset, stop + -stop % alignment)
        live.append((offset, offset + buffer.size, buffer.last))
        offsets.append(offset)
        total = max(total, offset + buffer.size)
    barriers = sum(buffer.barrier_bytes for buffer in buffers)
    return _Placement(offsets, total + -total % SLOT_BARRIER_BYTES + barriers)


def _is_used_every_trip(ring: Allocation) -> bool:
    """The outermost loop is over blocks."""
    return any(len(loops_around(user)) > 1 for user in users(ring.result))


def _deepen(buffers: list[_Buffer], limit: int) -> None:
    """Spends spare memory where it hides the most latency first. A loop's rings grow together."""
    stores = [buffer for buffer in buffers if buffer.ring == "store"]
    loads = [buffer for buffer in buffers if buffer.ring not in ("", "store")]
    in_loops = [buffer for buffer in loads if buffer.slots > 1]
    once = [buffer for buffer in loads if buffer.slots == 1]
    counters = [buffer for buffer in buffers if not buffer.ring and buffer.most_slots]
    goals = [(in_loops, tuning.USUAL_SLOTS), (stores, 2), (once, 2)]
    if busy := [buffer for buffer in stores if _is_used_every_trip(buffer.allocation)]:
        goals[:0] = [(in_loops, tuning.SLOTS_WORTH_KEEPING), (busy, limit)]
    if any(buffer.allocation.live_bytes for buffer in in_loops):
        # Their trips are shorter than those that the usual depth was chosen for.
        goals.append((in_loops, limit))
    goals += [(group, limit) for group in (stores, in_loops, counters)]
    for group, depth in goals:
        while growing := [each for each in group if each.slots < min(depth, each.most_slots)]:
            before = [buffer.slots for buffer in growing]
            for buffer in growing:
                # A store's slots must divide its boxes, whose number is a power of two.
                buffer.slots += buffer.slots if buffer.ring == "store" else 1
            if _place(buffers).total > limit:
                for buffer, slots in zip(growing, before):
                    buffer.slots = slots
                break
