"""The walk over an entry's ops, and the table that says how each is translated."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from mlir import ir

from tilery.dialect import builder, rules
from tilery.dialect.elements import POINTER
from tilery.dialect.types import RuleError, TileType, type_of
from tilery.frontend.emission.flow import Flow
from tilery.frontend.emission.values import FALSE, Tensor, Tile, View
from tilery.frontend.tile_ir.bytecode.model import (
    TOKEN,
    Global,
    Op,
    Place,
    PointerType,
    TileOf,
    Type,
    Value,
)

T = TypeVar("T")

Emitted: TypeAlias = Tile | Tensor | View
Translation: TypeAlias = Callable[["Translator", Op], Sequence[Emitted]]
"""Emits an op, and returns its results other than tokens."""

TRANSLATIONS: dict[str, Translation] = {}


def translates(*names: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(names, translation))
        return translation

    return register


def without_tokens(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if value.type != TOKEN]


def of_kind(found: object, kind: type[T], what: str) -> T:
    if not isinstance(found, kind):
        raise RuleError(f"expected {what}")
    return found


def tile_type(declared: Type) -> TileType:
    held = of_kind(declared, TileOf, "a tile")
    rules.check_shape(held.shape)
    element = POINTER if isinstance(held.element, PointerType) else held.element
    return TileType(held.shape, element)


def as_tile(value: ir.Value) -> Tile:
    held = type_of(value)
    return Tile(held.element, held.shape, value)


def result_type(op: Op) -> TileType:
    """Of the first result, which is a tile."""
    rules.require(op.results, "expected a result")
    return tile_type(op.results[0].type)


class Translator:
    def __init__(
        self, module: ir.Module, variables: dict[str, Global], alias_groups: dict[Value, int]
    ) -> None:
        self.module, self.variables, self.alias_groups = module, variables, alias_groups
        self.flow = Flow()
        self._values: dict[Value, Emitted] = {}
        self._locations: dict[Place, ir.Location] = {}

        self.exited = self.flow.cell(FALSE)
        """Set once the rest of this trip, or of the entry, is to be skipped."""
        self.leaving = self.flow.cell(FALSE)
        """Set once the innermost loop is to end."""
        self.returned = self.flow.cell(FALSE)
        self.exits: dict[str, Callable[[Sequence[Tile]], None]] = {}
        """What each terminator that is valid here does with its operands."""

    def __getitem__(self, value: Value) -> Emitted:
        if value not in self._values:
            raise RuleError("expected data, found a token")
        return self._values[value]

    def tile(self, value: Value) -> Tile:
        return of_kind(self[value], Tile, "a tile")

    def tiles(self, values: Iterable[Value]) -> list[Tile]:
        """Leaves out tokens."""
        return [self.tile(value) for value in without_tokens(values)]

    def bind(self, values: Iterable[Value], emitted: Sequence[Emitted]) -> None:
        """Leaves out tokens, and checks that each tile has the type that the file declares."""
        wanted = without_tokens(values)
        rules.require(len(wanted) == len(emitted), "the number of values is wrong")
        for value, found in zip(wanted, emitted):
            if isinstance(found, Tile) or isinstance(value.type, TileOf):
                declared = tile_type(value.type)
                rules.expect(of_kind(found, Tile, "a tile").type, declared.shape, declared.element)
            self._values[value] = found

    def run(self, ops: Iterable[Op]) -> None:
        for op in ops:
            if op.name not in TRANSLATIONS:
                raise op.place.unsupported(f"`{op.name}`")
            try:
                with self.at(op.place):
                    self.bind(op.results, TRANSLATIONS[op.name](self, op))
            except RuleError as error:
                raise op.place.error("E0912", f"cannot compile `{op.name}`: {error}") from None
            if op.blocks and self.exited.value is not FALSE:
                flags = self.leaving, self.returned
                self.flow.guard(self.exited, flags, op.place, self.at(op.place))

    def at(self, place: Place) -> ir.Location:
        if place not in self._locations:
            here, callers = builder.location(place.span), map(builder.location, place.callers)
            inlined = ir.Location.callsite(here, list(callers)) if place.callers else here
            self._locations[place] = inlined
        return self._locations[place]


def present(op: Op, *names: str) -> dict[str, Any]:
    """Those of these attributes that the op has."""
    return {name: op[name] for name in names if op.fields.get(name) is not None}
