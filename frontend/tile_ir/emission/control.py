"""Branches, loops and exits, on the `Flow` that the Rust front end uses too."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tilery.dialect import builder, rules, tile
from tilery.dialect.elements import BOOL, I32
from tilery.dialect.types import TileType, to_mlir
from tilery.frontend.emission.arithmetic import binary, is_below, select, unary
from tilery.frontend.emission.flow import Carried, Cell, Diverged
from tilery.frontend.emission.values import FALSE, TRUE, Tile, apply, constant
from tilery.frontend.tile_ir.bytecode.model import Block, Op, Place, Value
from tilery.frontend.tile_ir.emission.tiles import PURE_OPS
from tilery.frontend.tile_ir.emission.translator import (
    Translator,
    tile_type,
    translates,
    without_tokens,
)

Exit = Callable[[Sequence[Tile]], None]


def run_entry(translator: Translator, ops: Sequence[Op]) -> None:
    def leave(_: Sequence[Tile]) -> None:
        translator.flow.assign(translator.leaving, TRUE)
        translator.flow.assign(translator.returned, TRUE)

    translator.exits = {"return": leave}
    translator.flow.scope(lambda: _run_trip(translator, ops))


def _run_trip(translator: Translator, ops: Sequence[Op]) -> None:
    """What an exit skips ends with these ops."""
    outer, translator.exited = translator.exited, translator.flow.cell(FALSE)
    try:
        translator.run(ops)
    finally:
        translator.exited = outer


@contextmanager
def allowing(translator: Translator, exits: dict[str, Exit]) -> Iterator[None]:
    outer, translator.exits = translator.exits, exits
    try:
        yield
    finally:
        translator.exits = outer


@translates("yield", "continue", "break", "return")
def _exit(translator: Translator, op: Op) -> list[Tile]:
    rules.require(op.name in translator.exits, "it cannot leave the block that it is in")
    translator.exits[op.name](translator.tiles(op["values"]))
    if op.name != "yield":
        translator.flow.assign(translator.exited, TRUE)
    raise Diverged


def _types(values: Sequence[Value]) -> list[TileType]:
    return [tile_type(value.type) for value in without_tokens(values)]


def _expect(values: Sequence[Tile], types: Sequence[TileType]) -> None:
    rules.require([value.type for value in values] == list(types), "its values have wrong types")


def _blocks(op: Op, count: int) -> list[Block]:
    rules.require(len(op.blocks) == count, "the number of regions is wrong")
    return op.blocks


def _condition(translator: Translator, op: Op) -> Tile:
    condition = translator.tile(op["condition"])
    rules.expect(condition.type, (), BOOL)
    return condition


@translates("if")
def _if(translator: Translator, op: Op) -> Sequence[Tile]:
    flow, types = translator.flow, _types(op.results)
    outcome = flow.cell(tuple(constant(0, each.element, each.shape) for each in types))

    def give(values: Sequence[Tile]) -> None:
        _expect(values, types)
        flow.assign(outcome, tuple(values))

    then, otherwise = _blocks(op, 2)
    arms = lambda: translator.run(then.ops), lambda: translator.run(otherwise.ops)
    with allowing(translator, translator.exits | {"yield": give}):
        flow.branch(_condition(translator, op), op.place, *arms)
    results: Sequence[Tile] = outcome.value
    return results


class _Slots:
    """What a loop carries. Once it ends they are dead, so its results take their places."""

    def __init__(self, translator: Translator, initial: list[Tile], op: Op) -> None:
        self._flow, self._types = translator.flow, [value.type for value in initial]
        self._result_types, self._result_slots = _types(op.results), []
        free = dict(enumerate(self._types))
        for wanted in self._result_types:
            slot = next((slot for slot in free if free[slot] == wanted), len(initial))
            if free.pop(slot, None) is None:
                initial = [*initial, constant(0, wanted.element, wanted.shape)]
            self._result_slots.append(slot)
        self.cell = self._flow.cell(tuple(initial))

    @property
    def carried(self) -> list[Tile]:
        return list(self.cell.value[: len(self._types)])

    @property
    def results(self) -> list[Tile]:
        return [self.cell.value[slot] for slot in self._result_slots]

    def carry(self, values: Sequence[Tile]) -> None:
        _expect(values, self._types)
        self._flow.assign(self.cell, (*values, *self.cell.value[len(values) :]))

    def finish(self, values: Sequence[Tile]) -> None:
        _expect(values, self._result_types)
        changed = dict(enumerate(self.cell.value)) | dict(zip(self._result_slots, values))
        self._flow.assign(self.cell, tuple(changed.values()))


@translates("for")
def _for(translator: Translator, op: Op) -> Sequence[Tile]:
    operands, (body,) = translator.tiles(op["operands"]), _blocks(op, 1)
    rules.require(len(operands) >= 3, "expected two bounds and a step")
    start, stop, step, *initial = operands
    rules.require(rules.is_integer(start.element) and not start.shape, "it counts in integers")
    _expect([stop, step], [start.type] * 2)
    rules.require(step.value is not None or step.constant > 0, "the step must be positive")
    slots = _Slots(translator, initial, op)

    def trip(counter: Tile) -> None:
        translator.bind(body.arguments, [counter, *slots.carried])
        with allowing(translator, {"continue": slots.carry}):
            _run_trip(translator, body.ops)

    if start.element is not I32 or op["is_unsigned"]:
        _stepped_loop(translator, op, (start, stop, step), slots.cell, trip)
        return slots.results
    carried = Carried(translator.flow, [slots.cell], op.place)
    values = carried.initial()
    types = [value.type for value in values]
    loop = builder.create_structured(
        "scf.for", types, [start.ir, stop.ir, step.ir, *values], [[to_mlir(start.type), *types]]
    )
    block = builder.body_of(loop)
    carried.run(block, lambda: trip(start.like(block.arguments[0])))
    carried.load(loop.results)
    return slots.results


def _stepped_loop(
    translator: Translator,
    op: Op,
    bounds: tuple[Tile, Tile, Tile],
    slots: Cell,
    body: Callable[[Tile], None],
) -> None:
    """A `for` that does not count in signed 32 bits, as `scf.for` must."""
    flow, (start, stop, step) = translator.flow, bounds
    any_trips = apply(
        tile.CMPI, start, stop, element=BOOL, predicate="less_than", unsigned=op["is_unsigned"]
    )
    counter, more = flow.cell(start), flow.cell(any_trips)

    def trip() -> None:
        current = counter.value
        # The next counter may have wrapped, so the test is on the distance that remains.
        remaining = apply(tile.SUBI, stop, current)
        flow.assign(more, is_below(step, remaining))
        flow.assign(counter, binary("+", current, step))
        body(current)

    _while(translator, op.place, [counter, more, slots], lambda: more.value, trip)


def _while(
    translator: Translator,
    place: Place,
    cells: list[Cell],
    condition: Callable[[], Tile],
    trip: Callable[[], None],
) -> None:
    flow = translator.flow
    carried, go_on = Carried(flow, cells, place), flow.cell(FALSE)
    initial = carried.initial()
    types = [value.type for value in initial]
    loop = builder.create_structured("scf.while", types, initial, [types, types])
    carried.run(builder.body_of(loop), lambda: flow.assign(go_on, condition()), go_on)
    carried.run(builder.body_of(loop, 1), trip)
    carried.load(loop.results)


class _Head(NamedTuple):
    """The test that starts a loop that was written as `while`."""

    setup: list[Op]
    branch: Op
    leaves_if: bool
    rest: list[Op]


def _head_of(ops: list[Op]) -> _Head | None:
    """Finds `setup; if c { yield } else { break }; rest`, or that with the arms swapped."""
    length = next((k for k, op in enumerate(ops) if op.name not in PURE_OPS), len(ops) - 1)
    if not ops or ops[length].name != "if" or without_tokens(ops[length].results):
        return None
    arms = [[op.name for op in block.ops if op.name != "yield"] for block in ops[length].blocks]
    if sorted(arms) != [[], ["break"]]:
        return None
    return _Head(ops[:length], ops[length], bool(arms[0]), ops[length + 1 :])


def _exits_of(ops: Sequence[Op]) -> set[str]:
    """Which of `break` and `return` can leave these ops."""
    found = {op.name for op in ops} & {"break", "return"}
    for op in ops:
        for block in op.blocks:
            found |= _exits_of(block.ops) - ({"break"} if op.name == "loop" else set())
    return found


@translates("loop")
def _loop(translator: Translator, op: Op) -> Sequence[Tile]:
    """The head's test becomes the condition of the `scf.while`, where passes look for it."""
    flow, (body,) = translator.flow, _blocks(op, 1)
    leaving, returned = translator.leaving, translator.returned
    slots, head = _Slots(translator, translator.tiles(op["operands"]), op), _head_of(body.ops)
    rest = head.rest if head else body.ops
    ways_out = _exits_of(rest)

    def set_up() -> None:
        translator.bind(body.arguments, slots.carried)
        translator.run(head.setup if head else ())

    def condition() -> Tile:
        if head is None:
            return unary("!", leaving.value)
        set_up()
        tested = _condition(translator, head.branch)
        stays = unary("!", tested) if head.leaves_if else tested
        return select(unary("!", leaving.value), stays, FALSE)

    def trip() -> None:
        flow.assign(leaving, FALSE)
        flow.assign(returned, FALSE)
        set_up()
        _run_trip(translator, rest)

    def leave(values: Sequence[Tile]) -> None:
        slots.finish(values)
        flow.assign(leaving, TRUE)

    def leave_at_head() -> None:
        if head is not None:
            set_up()
            last = head.branch.blocks[not head.leaves_if].ops
            slots.finish(translator.tiles(next(x for x in last if x.name == "break")["values"]))

    exits: dict[str, Exit] = {"continue": slots.carry, "break": leave}
    exits |= {name: each for name, each in translator.exits.items() if name == "return"}
    flags = [leaving] * bool(ways_out) + [returned] * ("return" in ways_out)
    with allowing(translator, exits):
        _while(translator, op.place, [slots.cell, *flags], condition, trip)
    if not ways_out:
        leave_at_head()
    elif head is not None:
        flow.branch(leaving.value, op.place, lambda: None, leave_at_head)
    flow.assign(leaving, returned.value)
    flow.assign(translator.exited, returned.value)
    return slots.results
