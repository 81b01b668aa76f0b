"""Dead code: marks what effects depend on, and removes the rest.

A weak load is not an effect, so an unused one goes. Its index check is, and stays. Values that
only feed themselves round a loop are dead too, and the loop stops carrying them.
"""

from collections.abc import Sequence
from itertools import compress

from mlir import ir

from tilery.compiler.analysis.memory_order import is_weak_load
from tilery.compiler.analysis.solver import loop_of_index, sources
from tilery.dialect import tile
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, constant_value, ops_in, terminator, walk

_CONTROL_OPERANDS = {"scf.for": 3, "scf.if": 1, "scf.while": 0}


def remove_dead_code(kernel: Kernel) -> None:
    liveness = _Liveness(kernel)
    _sweep(kernel.body, liveness.live)


def _must_stay(op: ir.Operation) -> bool:
    row = OPS.get(op.name)
    if row is None:
        return bool(op.name == "scf.while")  # It may never end.
    if row is tile.ASSERT:
        return constant_value(op.operands[0]) != 1
    return row.effect is not Effect.NONE and not is_weak_load(op)


class _Liveness:
    def __init__(self, kernel: Kernel) -> None:
        self.live: set[ir.Value | ir.Block] = {kernel.body}
        """The values that are needed, and the first block of each `scf` op that is."""
        self._pending: list[ir.Value] = []
        for op in walk(kernel.body):
            if _must_stay(op):
                self._keep(op)
        while self._pending:
            value = self._pending.pop()
            if value not in self.live:
                self.live.add(value)
                self._keep_definition(value)

    def _keep(self, op: ir.Operation) -> None:
        if op.name in OPS:
            self._pending += op.operands
            op = op.parent
        while body_of(op) not in self.live:
            self.live.add(body_of(op))
            self._pending += list(op.operands)[: _CONTROL_OPERANDS[op.name]]
            if op.name == "scf.while":
                self._pending.append(terminator(body_of(op)).operands[0])
            op = op.parent

    def _keep_definition(self, value: ir.Value) -> None:
        is_argument = isinstance(value, ir.BlockArgument)
        op = (value.owner.owner if is_argument else value.owner).operation
        self._keep(op)
        if op.name in _CONTROL_OPERANDS and not loop_of_index(value):
            self._pending += sources(value)
        if op.name == "scf.while":
            # Its regions and its results keep the same places.
            place = value.arg_number if is_argument else value.result_number
            lists = (op.results, *(block.arguments for block in blocks_of(op)))
            self._pending += (values[place] for values in lists if place < len(values))


def _sweep(block: ir.Block, live: set[ir.Value | ir.Block]) -> None:
    """Last to first, so that users go before what they use."""
    for op in reversed(ops_in(block)[:-1]):
        if op.name in _CONTROL_OPERANDS and body_of(op) in live:
            _sweep_structure(op, live)
        elif live.isdisjoint(op.results) and not _must_stay(op):
            op.erase()


def _sweep_structure(op: ir.Operation, live: set[ir.Value | ir.Block]) -> None:
    blocks, is_for = blocks_of(op), op.name == "scf.for"
    entering = [argument in live for argument in blocks[0].arguments][is_for:]
    leaving = entering if is_for else [result in live for result in op.results]
    for region, block in enumerate(blocks):
        end = terminator(block)
        kept = entering if op.name == "scf.while" and region else leaving
        if not all(kept):
            ir.Operation.create(
                end.name, [], _kept_operands(end, kept), loc=end.location, ip=ir.InsertionPoint(end)
            )
            end.erase()
        _sweep(block, live)
        arguments = list(enumerate(block.arguments))[is_for:]
        for place in reversed([place for place, argument in arguments if argument not in live]):
            block.erase_argument(place)
    if not all(entering) or not all(leaving):
        _rebuild(op, _kept_operands(op, entering), list(compress(op.results, leaving)))


def _kept_operands(op: ir.Operation, kept: Sequence[bool]) -> list[ir.Value]:
    """`kept` speaks of the last operands; any before them stay."""
    operands = list(op.operands)
    return list(compress(operands, [True] * (len(operands) - len(kept)) + list(kept)))


def _rebuild(op: ir.Operation, operands: Sequence[ir.Value], results: Sequence[ir.Value]) -> None:
    """Replaces an `scf` op by one with its regions, these operands and some of its results."""
    new = ir.Operation.create(
        op.name,
        [result.type for result in results],
        operands,
        regions=len(op.regions),
        loc=op.location,
        ip=ir.InsertionPoint(op),
    )
    for old_region, new_region in zip(op.regions, new.regions):
        for block in list(old_region.blocks):
            block.append_to(new_region)
    for result, replacement in zip(results, new.results):
        result.replace_all_uses_with(replacement)
    op.erase()
