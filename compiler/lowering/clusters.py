"""Lowers what the thread blocks of a cluster do together.

A launch without clusters has clusters of one, so the same code serves it.
"""

from functools import partial, reduce

from mlir import ir

from tilery.compiler.ir.views import Allocation, operand, source_of
from tilery.compiler.layouts.algebra import bits_of, span
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.emitter import register_type
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.reductions import Combiner
from tilery.compiler.lowering.registers import select
from tilery.compiler.lowering.shared import lower_barrier
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import LARGEST_CLUSTER, VECTOR_BYTES, WARP_THREADS
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import Element
from tilery.dialect.types import type_of

_PAIRED = "paired"
"""The state of `pair_up`: which bit of the rank tells the partner from this thread block. For a
ring, that of `multicast`: whether the two share its tiles."""


def cluster_size(low: Lowering) -> Int:
    """How many thread blocks the cluster has: a power of two."""
    return low.special("cluster.nctaid.x")


def _rank(low: Lowering) -> Int:
    return low.special("cluster.ctarank")


def _in_rank(low: Lowering, address: Int, rank: Int) -> ir.Value:
    """The same place in the shared memory of another thread block."""
    return low.emit.ptx(ptx.MAP_TO_RANK, ["i32"], address=address.value, rank=rank.value)[0]


@rule(block_ops.LEAVE_CLUSTER)
def meet_cluster(low: Lowering, _: ir.Operation) -> None:
    """Waits for every thread of the cluster that has not exited, if there are other blocks."""
    with low.emit.when(cluster_size(low).compare("ne", 1)):
        low.emit.ptx(ptx.CLUSTER_ARRIVE_RELAXED)
        low.emit.ptx(ptx.CLUSTER_WAIT)


# Multicast


@rule(block_ops.PAIR_UP, block_ops.MULTICAST)
def lower_pairing(low: Lowering, op: ir.Operation) -> None:
    flag = low.emit.op("llvm.zext", "i32", low.scalar(operand(op, "condition")).value)
    low.set_state((operand(op, "buffer"), _PAIRED), Int(low.emit, flag))


def releases_per_warp(low: Lowering) -> Int:
    """Of a slot of a paired ring. With no partner, a warp makes both of them at home."""
    return cluster_size(low).binary("intr.smin", 2)


def release_in_pair(low: Lowering, empty: Int) -> None:
    """A warp's first lane arrives at its own `empty` barrier, and its second at the partner's."""
    lane = low.thread & WARP_THREADS - 1
    rank = _rank(low) ^ lane & low.state((None, _PAIRED))
    mask = lane.compare("ult", releases_per_warp(low))
    low.emit.ptx(ptx.MBARRIER_ARRIVE_IN_CLUSTER, mask=mask, address=_in_rank(low, empty, rank))


def multicast_roles(low: Lowering, ring: Allocation, turn: Int) -> tuple[ir.Value, ...]:
    """For a fill that is the `turn`th: whether to load alone, whether for both, and their ranks."""
    rank, is_shared = _rank(low), low.state((ring.result, _PAIRED))
    for_both = (is_shared & (turn ^ rank)).compare("ne", 0)
    ranks = low.number(3).binary("shl", rank & ~1)
    return is_shared.compare("eq", 0), for_both, low.emit.op("llvm.trunc", "i16", ranks.value)


# Reductions


class _Mailbox:
    """A row of words for each thread block, and then the mbarrier that counts their bytes."""

    def __init__(self, low: Lowering, op: ir.Operation, slot: Int) -> None:
        buffer = operand(op, "buffer")
        kind = type_of(buffer)
        self.ranks, self.word, self.bytes = kind.shape[0] // 2, kind.element, kind.bytes // 2
        self.start = low.scalar(buffer) + slot * kind.bytes
        self.barrier = self.start + self.bytes


@rule(block_ops.OPEN_MAILBOX)
def lower_open_mailbox(low: Lowering, op: ir.Operation) -> None:
    with low.emit.when(low.thread.compare("eq", 0)):
        for slot in range(Allocation(operand(op, "buffer").owner).slots or 1):
            barrier = _Mailbox(low, op, low.number(slot)).barrier
            low.emit.ptx(ptx.MBARRIER_INIT, mask=None, count=1, **barrier.at())


@rule(block_ops.CLUSTER_REDUCE)
def lower_cluster_reduce(low: Lowering, op: ir.Operation) -> Registers:
    """Each thread block sends to all, so none is needed once it has heard from all. A barrier of
    the cluster would also wait for global memory, and empty L1.

    In a loop, one thread block may be a trip ahead of another, so trips alternate between slots.
    """
    emit, source, trip = low.emit, source_of(op), low.state((op, "trips"))
    low.set_state((op, "trips"), trip + 1)
    mailbox = _Mailbox(low, op, trip & 1)
    layout, element = low.layout(source), type_of(source).element
    word, threads = mailbox.word, layout.lanes + layout.warps
    row_bytes, form = mailbox.bytes // mailbox.ranks, words.access_form(word, 1)
    start = mailbox.start + low.thread.linear(threads) * word.bytes
    if attributes_of(op)["first"]:
        emit.ptx(ptx.CLUSTER_WAIT)
    with emit.when(low.thread.compare("eq", 0)):
        emit.ptx(ptx.MBARRIER_EXPECT, address=mailbox.barrier.value, size=mailbox.bytes)
    # Replicas share out the ranks to send to.
    ranks = list(bits_of(mailbox.ranks - 1))
    dealt = [ranks.pop() if ranks and not basis else 0 for basis in threads]
    idle = sum(1 << i for i, basis in enumerate(threads) if not basis and not dealt[i])
    for rank in (low.thread.linear(dealt) | rest for rest in span(tuple(ranks))):
        for index, value in low.by_index(source).items():
            emit.ptx(
                ptx.SEND_IN_CLUSTER,
                mask=(low.thread & idle).compare("eq", 0),
                form=form,
                address=_in_rank(low, start + _rank(low) * row_bytes, rank),
                offset=index * word.bytes,
                data=words.to_words(emit, element, [value]),
                barrier=_in_rank(low, mailbox.barrier, rank),
            )
    emit.ptx(ptx.MBARRIER_WAIT, address=mailbox.barrier.value, phase=(trip >> 1 & 1).value)

    def received(offset: int) -> ir.Value:
        loaded = emit.ptx(ptx.LOAD_SHARED, words.word_types(word, 1), form=form, **start.at(offset))
        return words.from_words(emit, element, loaded, 1)[0]

    offsets = (range(index * word.bytes, mailbox.bytes, row_bytes) for index in low.indices(source))
    return [reduce(Combiner(low, op), map(received, each)) for each in offsets]


# Sums


@rule(block_ops.CLUSTER_SUM)
def lower_cluster_sum(low: Lowering, op: ir.Operation) -> Registers:
    ring, source = Allocation(operand(op, "buffer").owner), source_of(op)
    registers, element = low.values[source], type_of(source).element
    rows = _Rows(low, ring, element, min(len(registers), VECTOR_BYTES // element.bytes))
    # Other warps may still be multiplying what the ring holds.
    lower_barrier(low, op)
    at_once = len(ring.extent) // rows.row_bytes * rows.vector
    passes = (registers[first : first + at_once] for first in range(0, len(registers), at_once))
    return [total for part in passes for total in rows.add_up(part)]


class _Rows:
    """A ring's memory as rows that each hold one vector of every thread."""

    def __init__(self, low: Lowering, ring: Allocation, element: Element, vector: int) -> None:
        self._low, self._element, self.vector = low, element, vector
        self._form = words.access_form(element, vector)
        self.row_bytes = vector * element.bytes * WARP_THREADS * low.warps
        self._own = low.scalar(ring.result) + low.thread * (vector * element.bytes)

    def add_up(self, registers: Registers) -> Registers:
        """Each thread block stores its rows. Each then sums a share of the rows over all ranks,
        into the first one's memory, from where that one reads the totals."""
        low, emit, count = self._low, self._low.emit, len(registers) // self.vector
        for row in range(count):
            vector = registers[row * self.vector :][: self.vector]
            place = self._own.at(row * self.row_bytes)
            emit.ptx(ptx.STORE_SHARED, mask=None, form=self._form, data=vector, **place)
        emit.ptx(ptx.CLUSTER_BARRIER)
        start, stop, step = (low.number(bound).value for bound in (0, count, LARGEST_CLUSTER))
        emit.loop(start, stop, step, [], partial(self._sum_batch, count))
        emit.ptx(ptx.CLUSTER_BARRIER)
        offsets = range(0, count * self.row_bytes, self.row_bytes)
        loaded = (self._load(ptx.LOAD_SHARED, self._own.value, offset) for offset in offsets)
        return [value for vector in loaded for value in vector]

    def _sum_batch(self, count: int, first: ir.Value, _: Registers) -> Registers:
        """A batch has as many rows as the largest cluster has ranks, so each thread makes that
        many loads whatever the size: all ranks of one row, then all ranks of its next."""
        low, last_rank = self._low, cluster_size(self._low) - 1
        first_row, steps = Int(low.emit, first) + _rank(low), []
        for step in range(LARGEST_CLUSTER):
            source = last_rank & step
            row = first_row + (source ^ step)
            exists = row.compare("ult", count) if count % LARGEST_CLUSTER else None
            place = _in_rank(low, self._own + row * self.row_bytes, source)
            steps.append((source, exists, row, self._load(ptx.LOAD_IN_CLUSTER, place, 0, exists)))
        name, total = "llvm.fadd" if self._element.is_float else "llvm.add", steps[0][-1]
        totals = Int(low.emit, _in_rank(low, self._own, low.number(0)))
        for step, (source, exists, row, vector) in enumerate(steps[1:], 1):
            total = [low.emit.op(name, str(a.type), a, b) for a, b in zip(total, vector)]
            # With two ranks or more, a row starts at an even step and ends at an odd one.
            if step % 2:
                is_done = conjunction(low.emit, exists, source.compare("eq", last_rank))
                to = (totals + row * self.row_bytes).at()
                low.emit.ptx(ptx.STORE_IN_CLUSTER, mask=is_done, form=self._form, data=total, **to)
            else:
                starts = source.compare("eq", 0)
                total = [select(low.emit, starts, new, more) for new, more in zip(vector, total)]
        return []

    def _load(
        self, how: ptx.Instruction, address: ir.Value, offset: int, mask: ir.Value | None = None
    ) -> Registers:
        emit, types = self._low.emit, [register_type(self._element)] * self.vector
        fields = {"mask": mask, "form": self._form, "address": address, "offset": offset}
        # What a masked load may leave as it is would otherwise be live from the kernel's start.
        zeros = [] if mask is None else [emit.constant(0, kind) for kind in types]
        return emit.ptx(how, () if zeros else types, zeros, **fields)
