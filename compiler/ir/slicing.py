"""Backward slices: what some ops or values are computed from."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress

from mlir import ir

from tilery.compiler.ir.control_flow import (
    ForLoop,
    WhileLoop,
    controls,
    is_structure,
    keep_operands,
    owner_of,
    sources,
)
from tilery.compiler.ir.graphs import closure
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS
from tilery.dialect.traversal import (
    blocks_of,
    operands_within,
    producer,
    terminator,
    work_in,
)


def backward_slice(
    values: Iterable[ir.Value], enter: Callable[[ir.Operation], bool] = lambda _: True
) -> set[ir.Value]:
    """The values that these are computed from, themselves included, through the ops to `enter`.

    It follows data only, within one trip of each loop: it stops at a block's arguments.
    """

    def operands(value: ir.Value) -> list[ir.Value]:
        return operands_within(op) if (op := producer(value)) and enter(op) else []

    return closure(values, operands)


class ProgramSlice:
    """All that must run for some ops to, and some values to exist: what they are computed from,
    round loops too, and the loops and branches around any of that."""

    def __init__(self, roots: Iterable[ir.Operation], values: Iterable[ir.Value] = ()) -> None:
        self.values: set[ir.Value] = set()
        self._structures: set[ir.Block] = set()
        """By their first blocks, since an op's hash changes with its operands."""
        self._pending = list(values)
        for root in roots:
            self._need(root)
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                self._trace(value)

    def ops(self) -> Iterator[ir.Operation]:
        """The tile ops that define its values, in no order."""
        return (op for op in map(owner_of, self.values) if op.name in OPS)

    def erase_rest(self, block: ir.Block, is_root: Callable[[ir.Operation], bool]) -> None:
        """Erases what lies outside the slice. Loops stop carrying what it does not need."""
        # Last to first, so that users go before what they use.
        for op in reversed(work_in(block)):
            if is_structure(op) and body_of(op) in self._structures:
                self.trim(op, is_root)
            elif self.values.isdisjoint(op.results) and not is_root(op):
                op.erase()

    def _need(self, op: ir.Operation) -> None:
        if op.name in OPS:
            self._pending += op.operands
            op = op.parent
        while is_structure(op) and body_of(op) not in self._structures:
            self._structures.add(body_of(op))
            self._pending += controls(op)
            op = op.parent

    def _trace(self, value: ir.Value) -> None:
        op = owner_of(value)
        self._need(op)
        if is_structure(op):
            self._pending += sources(value)
        if loop := WhileLoop.of(op):
            # Its regions and its results keep the same places.
            is_argument = isinstance(value, ir.BlockArgument)
            place = value.arg_number if is_argument else value.result_number
            lists = (op.results, loop.before.arguments, loop.after.arguments)
            self._pending += (values[place] for values in lists if place < len(values))

    def trim(
        self, op: ir.Operation, is_root: Callable[[ir.Operation], bool] = lambda _: False
    ) -> None:
        """As `erase_rest`, within one loop or branch of the slice, which it may replace."""
        blocks, counted = blocks_of(op), ForLoop.of(op)
        carried = counted.carried if counted else blocks[0].arguments
        entering = [argument in self.values for argument in carried]
        leaving = entering if counted else [result in self.values for result in op.results]
        for region, block in enumerate(blocks):
            kept = entering if WhileLoop.of(op) and region else leaving
            if not all(kept):
                keep_operands(terminator(block), kept)
            self.erase_rest(block, is_root)
            for argument in reversed(counted.carried if counted else list(block.arguments)):
                if argument not in self.values:
                    block.erase_argument(argument.arg_number)
        if not all(entering) or not all(leaving):
            keep_operands(op, entering, list(compress(op.results, leaving)))
