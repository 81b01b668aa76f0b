"""Turns assignments and early exits into structured control flow.

A variable is a `Cell`. Each arm of a branch logs the cells that it assigns, and where the arms
differ, the `scf.if` gets a result. `return`, `break` and `continue` assign flags like any other
cell. After a branch that may have set one, a *guard* opens: an `scf.if` whose `else` arm takes
all the code that follows, until the enclosing arm, loop body or function ends.

    if id >= 2 { return; }        scf.if %id_ge_2 {} else { store }
    store(..);
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.definition import definition
from tilery.dialect.names import name_value
from tilery.dialect.traversal import ops_in
from tilery.dialect.types import to_mlir, type_of
from tilery.frontend import limits
from tilery.frontend.emission import arithmetic
from tilery.frontend.emission.values import FALSE, TRUE, Tile, Title, constant
from tilery.frontend.source import Located

UNSET: Any = object()
"""The value of a cell on a path that leaves before anything reads it."""

_MOST_SPECULATED = 12


class Diverged(Exception):
    """Control has left for certain, so the rest of the scope emits nothing."""


@dataclass(eq=False, slots=True)
class Cell:
    value: Any
    birth: int
    name: str = ""
    """The variable's, which listings give to the values that it holds."""


Changes = dict[Cell, Any]


@dataclass
class _Branch:
    op: ir.Operation
    condition: Tile
    place: Located
    arms: list[Changes] = field(default_factory=list)
    birth: int = 0


class Flow:
    def __init__(self) -> None:
        self._clock = 0
        self._regions: list[tuple[ir.InsertionPoint, Changes]] = []
        self._guards: list[_Branch] = []

    def cell(self, value: Any = UNSET, name: str = "") -> Cell:
        self._clock += 1
        _name(value, name)
        return Cell(value, self._clock, name)

    def assign(self, cell: Cell, value: Any) -> None:
        if self._regions:
            self._regions[-1][1].setdefault(cell, cell.value)
        _name(value, cell.name)
        cell.value = value

    def scope(self, body: Callable[[], None]) -> None:
        """Runs `body`, then closes the guards that it opened."""
        horizon, guards, regions = self._clock, len(self._guards), len(self._regions)
        try:
            with suppress(Diverged):
                body()
            self._close_guards(guards, horizon)
        finally:  # After an error, MLIR's stack of insertion points must still unwind.
            del self._guards[guards:]
            while len(self._regions) > regions:
                self._leave(horizon)

    @property
    def open_guards(self) -> int:
        return len(self._guards)

    def close_guards(self, kept: int, born: Sequence[Cell]) -> None:
        """Ends early all guards but the first `kept`. Of the cells made under them, only those in
        `born` live on."""
        horizon = self._guards[kept].birth
        for cell in (cell for cell in born if cell.birth > horizon):
            for _, before in self._regions:
                before.pop(cell, None)
            value, cell.value, cell.birth = cell.value, UNSET, horizon
            self.assign(cell, value)
        self._close_guards(kept, horizon)

    def _close_guards(self, kept: int, horizon: int) -> None:
        while len(self._guards) > kept:
            guard = self._guards.pop()
            guard.arms.append(self._leave(horizon))
            self._join(guard, horizon)

    def region(self, block: ir.Block, place: Located, body: Callable[[], None]) -> Changes:
        """Emits a scope into a block. Its assignments are returned, and undone."""
        horizon = self._clock
        self._enter(block, place)
        try:
            self.scope(body)
        finally:
            changes = self._leave(horizon)
        return changes

    def branch(self, condition: Tile, place: Located, *arms: Callable[[], None]) -> None:
        branch = _Branch(_create_if(condition), condition, place)
        for number, arm in enumerate(arms):
            branch.arms.append(self.region(builder.body_of(branch.op, number), place, arm))
        self._join(branch, self._clock)

    def guard(
        self, exited: Cell, others: Sequence[Cell], place: Located, where: ir.Location
    ) -> None:
        """Puts what follows under the condition that no exit was taken, which clears all flags."""
        condition = exited.value
        if condition.value is None:
            if condition.constant:
                raise Diverged
            return
        with where:
            guard = _Branch(_create_if(condition), condition, place, [{exited: TRUE}])
        guard.birth = self.cell().birth
        self._enter(builder.body_of(guard.op, 1), place)
        self._guards.append(guard)
        for flag in (exited, *others):
            self.assign(flag, FALSE)

    def _enter(self, block: ir.Block, place: Located) -> None:
        limits.BRANCHES.enforce(len(self._regions) + 1, place)
        self._regions.append((ir.InsertionPoint(block).__enter__(), {}))

    def _leave(self, horizon: int) -> Changes:
        point, before = self._regions.pop()
        point.__exit__(None, None, None)
        changes = {cell: cell.value for cell in before if cell.birth <= horizon}
        for cell, value in before.items():
            cell.value = value
        return changes

    def _join(self, branch: _Branch, horizon: int) -> None:
        then, otherwise = branch.arms
        cells = [cell for cell in {**then, **otherwise} if cell.birth <= horizon]
        outcomes = [(then.get(cell, cell.value), otherwise.get(cell, cell.value)) for cell in cells]
        pairs: dict[object, tuple[Tile, Tile]] = {}

        def collect(a: Tile, b: Tile) -> Tile:
            pairs[a.identity, b.identity] = a, b
            return a

        for a, b in outcomes:
            merge(a, b, collect, branch.place)
        with branch.op.location:
            joined = dict(zip(pairs, _finish_if(branch, list(pairs.values()))))
        for cell, (a, b) in zip(cells, outcomes):
            self.assign(
                cell, merge(a, b, lambda a, b: joined[a.identity, b.identity], branch.place)
            )


class Carried:
    """The cells that pass from one trip of a loop to the next, as a flat list of IR values."""

    def __init__(self, flow: Flow, cells: Sequence[Cell], place: Located) -> None:
        self._flow, self._cells, self._place = flow, cells, place
        self._initial = tuple(cell.value for cell in cells)

    def initial(self) -> list[ir.Value]:
        return [part.ir for part in tiles_in(self._initial)]

    def load(self, values: Sequence[ir.Value]) -> None:
        remaining = iter(values)
        loaded = map_tiles(self._initial, lambda part: part.like(next(remaining)))
        for cell, value in zip(self._cells, loaded):
            self._flow.assign(cell, value)

    def run(self, block: ir.Block, body: Callable[[], None], go_on: Cell | None = None) -> None:
        """Fills a block whose last arguments are the carried values, and passes them on."""
        flow, count = self._flow, len(tiles_in(self._initial))

        def trip() -> None:
            self.load(list(block.arguments)[len(block.arguments) - count :])
            flow.scope(body)
            current = tuple(cell.value for cell in self._cells)
            merge(self._initial, current, lambda a, _: a, self._place)
            operands = [part.ir for part in tiles_in(current)]
            if go_on is None:
                builder.yield_(operands)
            else:
                ir.Operation.create("scf.condition", [], [go_on.value.ir, *operands])

        flow.region(block, self._place, trip)


def merge(a: Any, b: Any, choose: Callable[[Tile, Tile], Tile], place: Located) -> Any:
    """One value with the structure of both, with `choose` deciding where their tiles differ."""
    if a is b:
        return a
    if a is UNSET or b is UNSET:
        a, b = (_blank(b), b) if a is UNSET else (a, _blank(a))
    if isinstance(a, Tile) and isinstance(b, Tile):
        return a if a.identity == b.identity else choose(a, b)
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        return tuple.__new__(type(a), [merge(x, y, choose, place) for x, y in zip(a, b)])
    if a == b:
        return a
    if isinstance(a, Title):
        return Title("a tensor")
    message = "this chooses at run time between values that must be known at compile time"
    help = (
        "an `Option`'s variant, a marker, a closure and a slice's length are fixed when compiling"
    )
    raise place.error("E0602", message, help=help)


def map_tiles(value: Any, change: Callable[[Tile], Tile]) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [map_tiles(part, change) for part in value])
    return change(value) if isinstance(value, Tile) else value


def tiles_in(value: Any) -> list[Tile]:
    if isinstance(value, tuple):
        return [found for part in value for found in tiles_in(part)]
    return [value] if isinstance(value, Tile) else []


def _name(value: Any, name: str) -> None:
    if name and isinstance(value, Tile) and value.value is not None:
        name_value(value.value, name)
    elif name and type(value) is tuple:
        for position, part in enumerate(value):
            _name(part, f"{name}.{position}")


def _blank(value: Any) -> Any:
    return map_tiles(value, lambda t: t if t.value is None else constant(0, t.element, t.shape))


def _create_if(condition: Tile) -> ir.Operation:
    return builder.create_structured("scf.if", [], [condition.ir], [[], []])


def _is_cheap(op: ir.Operation) -> bool:
    row = definition(op)
    is_pure = (
        row is not None and row is not tile.ASSUME and (row.elementwise or row is tile.CONSTANT)
    )
    return is_pure and not type_of(op.result).shape


def _finish_if(branch: _Branch, pairs: list[tuple[Tile, Tile]]) -> list[Tile]:
    """Gives the `scf.if` its results. A little scalar arithmetic needs no branch at all."""
    draft, condition = branch.op, branch.condition
    blocks = [builder.body_of(draft, number) for number in (0, 1)]
    inside = [op for block in blocks for op in ops_in(block)]
    is_scalar = not any(a.shape for a, _ in pairs)
    if is_scalar and len(inside) <= _MOST_SPECULATED and all(map(_is_cheap, inside)):
        for op in inside:
            op.move_before(draft)
        draft.erase()
        return [arithmetic.select(condition, a, b) for a, b in pairs]
    # A flag that only the first arm sets is the condition itself.
    is_result = [(a.identity, b.identity) != (TRUE.identity, FALSE.identity) for a, b in pairs]
    yielded = [pair for pair, keep in zip(pairs, is_result) if keep]
    for number, block in enumerate(blocks):
        with ir.InsertionPoint(block):
            builder.yield_([pair[number].ir for pair in yielded])
    results = iter(())
    if yielded:
        types = [to_mlir(a.type) for a, _ in yielded]
        op = ir.Operation.create("scf.if", types, [condition.ir], regions=2)
        for block, region in zip(blocks, op.regions):
            block.append_to(region)
        draft.erase()
        results = iter(op.results)
    return [a.like(next(results)) if keep else condition for (a, _), keep in zip(pairs, is_result)]
