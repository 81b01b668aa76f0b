"""What a row of the builtin table is.

A row's signature is Rust, which inference reads as it reads a user's function. Its `emit` builds
the IR. Where a signature cannot say how the result's shape follows, `infer` does.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from mlir import ir

from tilery.dialect import rules
from tilery.dialect.contract.errors import CompileError, Label
from tilery.dialect.elements import Element
from tilery.dialect.types import RuleError
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.annotations import not_constant
from tilery.frontend.emission.values import Shape, Tile, tile_type
from tilery.frontend.inference.facts import Callee
from tilery.frontend.inference.scope import mismatch
from tilery.frontend.parser.driver import parse_as
from tilery.frontend.source import Place, Source
from tilery.frontend.terms import Term, Unifier

Emit = TypeVar("Emit", bound=Callable[..., Any])


@dataclass
class Site:
    """A call of a builtin, while types are inferred."""

    callee: Callee
    nodes: Sequence[ast.Node]
    expected: Term
    """What the context wants the result to be, as far as that is known yet."""
    types: Mapping[ast.Node, Term]
    unifier: Unifier
    defaults: list[tuple[Term, Term]]
    constant: Callable[[ast.Node], Any]

    def when_known(self, names: str, rule: Callable[..., None]) -> None:
        """Calls the rule with these generics, shapes as tuples, once they are known."""
        generics = [self.callee.generics[name] for name in names.split()]
        self.unifier.when_known(generics, lambda: rule(*map(_plain, generics)))

    def decide(self, name: str, shape: Shape) -> None:
        """States the shape of the result, which is the generic `name`."""
        if not self.unifier.unify(self.callee.generics[name], terms.dims(shape)):
            wanted = terms.show(self.callee.generics[name])
            label = f"expected the shape `{wanted}`, but this yields `{{{list(shape)}}}`"
            raise self.callee.place.error("E0201", "mismatched types", label)

    def expect(self, position: int, wanted: Term) -> None:
        node = self.nodes[position]
        if not self.unifier.unify(self.types[node], wanted):
            raise mismatch(node, self.types[node], wanted)

    def invalid(self, position: int, reason: str) -> CompileError:
        message = f"invalid arguments to `{self.callee.name}`"
        return self.nodes[position].place.error("E0303", message, reason)


@dataclass
class Call:
    """A call of a builtin, while IR is emitted. Index it by the name of a generic."""

    callee: Callee
    place: Place
    nodes: Sequence[ast.Node]
    types: Mapping[ast.Node, Term]
    module: ir.Module
    checks_indices: bool
    invoke: Callable[[Any, list[Any]], Any]
    """Inlines a closure or function that was passed as an argument."""

    def __getitem__(self, generic: str) -> Any:
        return _plain(self.callee.generics[generic])

    @cached_property
    def result(self) -> Term:
        return terms.resolve(self.callee.result)  # type: ignore[no-any-return]

    @property
    def element(self) -> Element:
        return self._result_tile[0]

    @property
    def shape(self) -> Shape:
        return self._result_tile[1]

    @property
    def _result_tile(self) -> tuple[Element, Shape]:
        found = tile_type(self.result)
        assert found is not None
        return found

    def place_of(self, position: int) -> Place:
        return self.nodes[position].place if self.nodes else self.place

    def constant(self, value: Tile, position: int) -> Any:
        if value.value is not None:
            raise not_constant(self.place_of(position))
        return value.constant

    def axis(self, value: Tile, position: int, rank: int) -> int:
        axis: int = self.constant(value, position)
        if not 0 <= axis < rank:
            raise self.place_of(position).error("E0207", f"there is no axis {axis} at rank {rank}")
        return axis

    def check_shape(self, shape: Shape) -> None:
        try:
            rules.check_shape(shape)
        except RuleError as error:
            help = "each extent is a power of two, and a tile holds at most 2^24 elements"
            message = f"`{list(shape)}` is not the shape of a tile"
            raise self.place.error("E0302", message, str(error), help=help) from None

    def invalid(self, reason: str) -> CompileError:
        labels: list[Label] = [
            node.place.label(f"`{terms.show(self.types[node])}`")
            for node in self.nodes
            if terms.head(self.types[node]) in ("Tile", "PointerTile")
        ]
        return self.place.error("E0303", f"invalid `{self.callee.name}`: {reason}", also=labels)


def _plain(term: Term) -> Any:
    term = terms.resolve(term)
    return terms.arguments(term) if terms.head(term) == "dims" else term


@dataclass(frozen=True, eq=False)
class Builtin:
    names: tuple[str, ...]
    """One that starts with a dot is a method of the first parameter."""
    signature: str
    summary: str
    emit: Callable[..., Any]
    infer: Callable[[Site], None] | None = None

    @cached_property
    def function(self) -> ast.Function:
        place = Place(Source(self.signature, "<builtin>"), 0, len(self.signature))
        return parse_as("signature", place)  # type: ignore[no-any-return]

    @property
    def receiver(self) -> str:
        """As `terms.head` names the type of the first parameter."""
        kind = self.function.parameters[0].type
        path = kind.operand if isinstance(kind, ast.Borrow) else kind
        if isinstance(path, ast.Repeat):
            return "array" if path.count else "slice"
        assert isinstance(path, ast.Path)
        return "scalar" if path.segments[0] in ("E", *terms.SCALARS) else path.segments[0]


TOPICS: dict[str, list[Builtin]] = defaultdict(list)
"""Every row, by the module that holds it."""
FUNCTIONS: dict[str, Builtin] = {}
METHODS: dict[str, list[Builtin]] = defaultdict(list)


def builtin(
    names: str, signature: str, summary: str, infer: Callable[[Site], None] | None = None
) -> Callable[[Emit], Emit]:
    """Adds a row, whose `emit` takes the `Call` and then the arguments' values."""

    def add(emit: Emit) -> Emit:
        row = Builtin(tuple(names.split()), signature, summary, emit, infer)
        TOPICS[emit.__module__].append(row)
        for name in row.names:
            if name.startswith("."):
                METHODS[name[1:]].append(row)
            else:
                FUNCTIONS[name] = row
        return emit

    return add
