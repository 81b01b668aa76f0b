"""Lowers the counters in shared memory that `privatize-atomics` sets up."""

from collections.abc import Callable

from mlir import ir

from tilery.compiler.ir.views import operand
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.memory import ATOMIC_MODES, SCOPES
from tilery.compiler.lowering.registers import compare
from tilery.compiler.lowering.shared import lower_barrier, read_element, store_word
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import WARP_THREADS
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.types import type_of


class _Counters:
    def __init__(self, low: Lowering, op: ir.Operation) -> None:
        buffer = operand(op, "buffer")
        self._start, element = low.scalar(buffer), type_of(buffer).element
        mode, half = attributes_of(op)["mode"], 1 << element.bits - 1
        identities = {"and": -1, "umin": -1, "max": -half, "min": half - 1}
        self.element = element
        self.identity = low.constant(identities.get(mode, 0), element)
        self.mode = f"{ATOMIC_MODES[mode]}{element.bits}"

    def address(self, index: Int) -> Int:
        return self._start + index * self.element.bytes


def _for_each(low: Lowering, count: Int, visit: Callable[[Int], None]) -> None:
    """Shares the indices below `count` among the threads. Each thread block starts at a place of
    its own, or all would queue for the same lines of L2."""
    threads = WARP_THREADS * low.warps
    rows = (count + (threads - 1)).binary("udiv", threads)
    first = low.special("ctaid.x").binary("urem", rows.binary("intr.smax", 1))

    def trip(number: ir.Value, _: Registers) -> Registers:
        row = first + Int(low.emit, number)
        index = (row - rows).unless(row.compare("slt", rows), row) * threads + low.thread
        with low.emit.when(index.compare("slt", count)):
            visit(index)
        return []

    low.emit.loop(low.number(0).value, rows.value, low.number(1).value, [], trip)


@rule(block_ops.CLEAR_COUNTERS)
def lower_clear_counters(low: Lowering, op: ir.Operation) -> None:
    counters = _Counters(low, op)
    count = low.scalar(operand(op, "count"))
    _for_each(low, count, lambda index: store_word(low, counters.address(index), counters.identity))
    lower_barrier(low, op)


@rule(block_ops.UPDATE_COUNTERS)
def lower_update_counters(low: Lowering, op: ir.Operation) -> None:
    _, *tiles = op.operands
    counters, owner = _Counters(low, op), low.is_owner(low.layout(operand(op, "index")))
    for index, mask, value in zip(*(low.values[each] for each in tiles)):
        low.emit.ptx(
            ptx.REDUCTION_SHARED,
            mask=conjunction(low.emit, mask, owner),
            mode=counters.mode,
            address=counters.address(Int(low.emit, index)).value,
            data=value,
        )


@rule(block_ops.FLUSH_COUNTERS)
def lower_flush_counters(low: Lowering, op: ir.Operation) -> None:
    counters, emit, base = _Counters(low, op), low.emit, low.scalar(operand(op, "base"))

    def flush(index: Int) -> None:
        value = read_element(low, operand(op, "buffer"), index.value)
        emit.ptx(
            ptx.REDUCTION,
            mask=compare(emit, "ne", value, counters.identity),
            order=f".relaxed.{SCOPES[attributes_of(op)['scope']]}",
            mode=counters.mode,
            data=value,
            **(base + index.wide() * counters.element.bytes).at(),
        )

    lower_barrier(low, op)
    _for_each(low, low.scalar(operand(op, "count")), flush)
