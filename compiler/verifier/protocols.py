"""Checks that rings and multiplies in flight are used in a safe order.

How many fills, acquires and releases a kernel makes depends on its trip counts, through whatever
arithmetic the passes have left. So this replays the traces of some small launches: a fault that it
reports happens in one of them, and a fault that needs other inputs can escape it.
"""

from collections import deque
from dataclasses import dataclass, field

from tilery.compiler.analysis.integers.premises import Premises
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Allocation, Multiply
from tilery.compiler.verifier.launches import sample_launches
from tilery.compiler.verifier.roles import is_fill
from tilery.compiler.verifier.traces import Event, Skeleton, Step, Trace, trace
from tilery.dialect import block_ops
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.verifier import invalid

_WRITES_BUFFER = (block_ops.STORE_SHARED, block_ops.CLEAR_COUNTERS, block_ops.UPDATE_COUNTERS)


def verify_protocols(kernel: Kernel) -> None:
    """Raises `CompileError` at the first unsafe use of a ring or a product."""
    has_rings = any(each.ring for each in Allocation.all_in(kernel.body))
    if not has_rings and not find_all(kernel.body, block_ops.MMA_START):
        return
    skeleton = Skeleton(kernel)
    fillers = {ring.warp or 0 for ring in Allocation.all_in(kernel.body) if ring.has_producer}
    warps = (None, *sorted(fillers)) if Decisions(kernel).producer_warps else (None,)
    for launch in sample_launches(Premises(kernel)):
        _Replay().run([trace(skeleton, launch, warp) for warp in warps])


def _require(holds: bool, event: Event, problem: str) -> None:
    if not holds:
        raise invalid(event.step.op, problem)


@dataclass
class _Ring:
    slots: int
    has_barriers: bool
    """If not, threads wait for groups of their own copies, and a fill takes a slot unasked."""
    fills: list[Event] = field(default_factory=list)
    acquires: list[Event] = field(default_factory=list)
    released: int = 0

    @property
    def first_held(self) -> int:
        """The number of the oldest acquire whose tile is still there."""
        return self.released if self.has_barriers else len(self.fills) - self.slots


class _Replay:
    """The state of one thread block."""

    def __init__(self) -> None:
        self._rings: dict[Step, _Ring] = {}
        self._slots: dict[Event, tuple[_Ring, int]] = {}
        """For each acquire, its ring and its number."""
        self._groups: deque[list[Event]] = deque([[]])
        """The fills by threads that are in flight. The last group is still open."""
        self._in_flight: deque[Event] = deque()

    def run(self, traces: list[Trace]) -> None:
        queues = [deque(each.events) for each in traces]
        while ready := [queue for queue in queues if queue and not self._must_wait(queue[0])]:
            self._apply(ready[0].popleft())
        if any(not each.is_complete and not queue for each, queue in zip(traces, queues)):
            return
        waiting = [queue[0] for queue in queues if queue]
        for fill in (event for event in waiting if is_fill(event.step.op)):
            raise invalid(fill.step.op, "it waits for ever for a slot to be released")
        for acquire in waiting:
            raise invalid(acquire.step.op, "it waits for ever for a fill")
        self._check_exit()

    def _check_exit(self) -> None:
        for multiply in self._in_flight:
            raise invalid(multiply.step.op, "the kernel ends while it is in flight")
        for ring in self._rings.values():
            for fill in ring.fills[len(ring.acquires) :]:
                raise invalid(fill.step.op, "its tile is never acquired")
            for acquire in ring.acquires[ring.released :] if ring.has_barriers else ():
                raise invalid(acquire.step.op, "its slot is never released")

    def _ring(self, event: Event) -> _Ring:
        made = event.operands[0]
        is_ring = isinstance(made, Event) and bool(made.step.attributes.get("ring"))
        _require(is_ring, event, "its operand is not a ring")
        if made.step not in self._rings:
            allocation = Allocation(made.step.op)
            self._rings[made.step] = _Ring(max(allocation.slots, 1), allocation.has_producer)
        return self._rings[made.step]

    def _must_wait(self, event: Event) -> bool:
        if event.step.row is block_ops.RING_ACQUIRE:
            ring = self._ring(event)
            return len(ring.acquires) == len(ring.fills)
        if is_fill(event.step.op):
            ring = self._ring(event)
            return ring.has_barriers and len(ring.fills) - ring.released == ring.slots
        return False

    def _apply(self, event: Event) -> None:
        self._check_operands(event)
        match event.step.row:
            case block_ops.RING_ACQUIRE:
                self._acquire(event)
            case block_ops.RING_RELEASE:
                ring = self._ring(event)
                _require(ring.released < len(ring.acquires), event, "no slot is held")
                ring.released += 1
                self._check_held_by_multiplies(event, "it frees")
            case block_ops.RING_COMMIT:
                self._groups.append([])
            case block_ops.RING_WAIT:
                closed_groups_left = max(0, self._ring(event).slots - 2)
                while len(self._groups) - 1 > closed_groups_left:
                    self._groups.popleft()
            case block_ops.MMA_START if Multiply(event.step.op).instruction.is_asynchronous:
                self._in_flight.append(event)
            case block_ops.MMA_WAIT | block_ops.MMA_DRAIN:
                self._wait(event)
            case row if row in _WRITES_BUFFER:
                read = {each.step for m in self._in_flight for each in _handles_of(m)}
                is_read = any(buffer.step in read for buffer in _handles_of(event))
                _require(not is_read, event, "a multiply in flight still reads the buffer")
            case _ if is_fill(event.step.op):
                self._fill(event)

    def _check_operands(self, event: Event) -> None:
        row = event.step.row
        for position, handle in enumerate(event.operands):
            if not isinstance(handle, Event):
                continue
            if handle.step.row is block_ops.MMA_START:
                is_acc = row is block_ops.MMA_START and row.operands[position] == "acc"
                problem = "it uses a product that has not been through `mma_wait`"
                _require(is_acc or row is block_ops.MMA_WAIT, event, problem)
            _require(self._is_held(handle), event, "it uses a slot that has been given back")

    def _is_held(self, handle: Event) -> bool:
        if handle not in self._slots:
            return True
        ring, number = self._slots[handle]
        return number >= ring.first_held

    def _check_held_by_multiplies(self, event: Event, action: str) -> None:
        read = (handle for multiply in self._in_flight for handle in _handles_of(multiply))
        problem = f"{action} a slot that a multiply in flight still reads"
        _require(all(map(self._is_held, read)), event, problem)

    def _fill(self, event: Event) -> None:
        ring = self._ring(event)
        ring.fills.append(event)
        if not ring.has_barriers:
            self._groups[-1].append(event)
            _require(ring.first_held <= len(ring.acquires), event, "it overwrites an unread slot")
            self._check_held_by_multiplies(event, "it overwrites")

    def _acquire(self, event: Event) -> None:
        ring = self._ring(event)
        fill = ring.fills[len(ring.acquires)]
        is_in_flight = any(fill in group for group in self._groups)
        _require(not is_in_flight, event, "its fill has not been committed and waited for")
        self._slots[event] = ring, len(ring.acquires)
        ring.acquires.append(event)

    def _wait(self, event: Event) -> None:
        products = _handles_of(event)
        if not all(Multiply(each.step.op).instruction.is_asynchronous for each in products):
            return
        while len(self._in_flight) > event.step.attributes["pending"]:
            self._in_flight.popleft()
        is_done = not any(product in self._in_flight for product in products)
        _require(is_done, event, "it leaves its own product in flight")


def _handles_of(event: Event) -> list[Event]:
    return [operand for operand in event.operands if isinstance(operand, Event)]
