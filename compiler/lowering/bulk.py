"""Lowers the copies of a run of memory, at any alignment, through a shared buffer.

The run lies in the buffer as far past a multiple of 16 bytes as it does in memory. The copy engine
moves its whole vectors, and a thread each element that is left at either end.
"""

from contextlib import AbstractContextManager
from typing import Any

from mlir import ir

from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.layouts.algebra import replicated
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.addresses import ViewAddresses
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.memory import Transfer, load_tile
from tilery.compiler.lowering.shared import lower_barrier
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import VECTOR_BYTES
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of


class _Run:
    """The part of an access's tile that lies inside its view. Sizes are in bytes."""

    def __init__(self, low: Lowering, op: ir.Operation) -> None:
        self._low, self._access = low, MemoryOp(op)
        kind, buffer = self._access.type, low.scalar(self._access.ring)
        view = ViewAddresses(low, op, replicated(kind.size, low.warps))
        self.element, self.barrier = kind.element, buffer + kind.bytes + VECTOR_BYTES
        self.address = Int(low.emit, view.address(0)["address"])
        is_aligned = view.access.width_bytes == VECTOR_BYTES
        self.has_ends = not is_aligned or view.may_cut(view.access.width)
        low_bits = Int(low.emit, low.emit.op("llvm.trunc", "i32", self.address.value))
        skew = low.number(0) if is_aligned else low_bits & VECTOR_BYTES - 1
        self.start, size = buffer + skew, Int(low.emit, view.bytes_inside(0, kind.size))
        self.head = (low.number(0) - skew & VECTOR_BYTES - 1).binary("intr.smin", size)
        self.body = size - self.head & -VECTOR_BYTES
        own = low.thread * kind.element.bytes
        self.has_end = own.compare("slt", size - self.body)
        self.end = (own + self.body).unless(own.compare("slt", self.head), own)
        """Where this thread's element of the two ends lies."""

    def bulk(self) -> dict[str, ir.Value]:
        """The operands of the copy engine's instruction."""
        low = self._low
        return {
            "mask": conjunction(low.emit, low.thread.compare("eq", 0), self.body.compare("ne", 0)),
            "place": (self.start + self.head).value,
            "address": (self.address + self.head.wide()).value,
            "size": self.body.value,
        }

    def at_end(self, base: Int) -> dict[str, Any]:
        """The operands of an access to this thread's element of the ends."""
        place = base + (self.end.wide() if base.type == "i64" else self.end)
        form = words.access_form(self.element, 1)
        return {"mask": self.has_end, "order": "", "form": form, **place.at()}

    def load_end(self, instruction: ptx.Instruction, base: Int) -> Registers:
        (word,) = words.word_types(self.element, 1)
        tied = [self._low.emit.constant(0, word)]
        return self._low.emit.ptx(instruction, tied=tied, **self.at_end(base))

    def in_buffer(self, masked: bool) -> tuple[Transfer, ViewAddresses]:
        """This thread's accesses to its elements."""
        low, op, size = self._low, self._access.op, self.element.bytes
        layout = low.layout(self._access.tile)
        view = ViewAddresses(low, op, layout)
        own = self.start + low.thread.linear(layout.lanes + layout.warps) * size

        def place(index: int) -> dict[str, Any]:
            return own.at(index * size)

        enabled = view.inside if masked else lambda _: None
        return Transfer(low, op, view.access, place, enabled, in_shared=True), view


def _in_first_warp(low: Lowering) -> AbstractContextManager[None]:
    """The others then skip the arithmetic on the run's ends too."""
    return low.emit.when(low.warp.compare("eq", 0))


@rule(block_ops.FETCH_IN_BULK)
def lower_fetch_in_bulk(low: Lowering, op: ir.Operation) -> None:
    emit, leads = low.emit, low.thread.compare("eq", 0)
    if attributes_of(op)["first"]:
        emit.ptx(ptx.MBARRIER_INIT, mask=leads, count=1, **_Run(low, op).barrier.at())
    emit.ptx(ptx.PROXY_FENCE)
    lower_barrier(low, op)
    with _in_first_warp(low):
        run = _Run(low, op)
        with emit.when(leads):
            emit.ptx(ptx.MBARRIER_EXPECT, address=run.barrier.value, size=run.body.value)
        emit.ptx(ptx.BULK_LOAD, barrier=run.barrier.value, **run.bulk())
        if run.has_ends:
            # It waits in a register, so that no thread waits for memory here.
            (word,) = run.load_end(ptx.LOAD_GLOBAL, run.address)
            low.set_state((MemoryOp(op).ring, "end"), Int(emit, word))


@rule(block_ops.LOAD_IN_BULK)
def lower_load_in_bulk(low: Lowering, op: ir.Operation) -> Registers:
    emit, buffer = low.emit, MemoryOp(op).ring
    with _in_first_warp(low):
        if (run := _Run(low, op)).has_ends:
            end = low.state((buffer, "end")).value
            emit.ptx(ptx.STORE_SHARED, data=end, **run.at_end(run.start))
    if (run := _Run(low, op)).has_ends:
        lower_barrier(low, op)
    phase = low.state((buffer, "phase"))
    low.set_state((buffer, "phase"), phase ^ 1)
    emit.ptx(ptx.MBARRIER_WAIT, address=run.barrier.value, phase=phase.value)
    return load_tile(low, op, *run.in_buffer(masked=True))


@rule(block_ops.STORE_IN_BULK)
def lower_store_in_bulk(low: Lowering, op: ir.Operation) -> None:
    emit = low.emit
    emit.ptx(ptx.TMA_WAIT_READ, pending=0)
    lower_barrier(low, op)
    transfer, _ = _Run(low, op).in_buffer(masked=False)
    transfer.store(transfer.groups, low.by_index(MemoryOp(op).value))
    emit.ptx(ptx.PROXY_FENCE)
    lower_barrier(low, op)
    with _in_first_warp(low):
        run = _Run(low, op)
        emit.ptx(ptx.BULK_STORE, **run.bulk())
        data = run.load_end(ptx.LOAD_SHARED_IF, run.start)
        emit.ptx(ptx.STORE_GLOBAL, data=data, **run.at_end(run.address))
