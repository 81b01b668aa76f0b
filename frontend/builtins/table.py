"""What a row of the builtin table is.

A row's signature is Rust, which inference reads as it reads a user's function. Its `emit` builds
the IR. Where a signature cannot say how the result's shape follows, `infer` does.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from mlir import ir

from tilery.dialect.contract.errors import CompileError, Label
from tilery.dialect.elements import Element
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.annotations import not_constant
from tilery.frontend.emission.values import Shape, Tile, check_shape, tile_type
from tilery.frontend.inference.broadcasting import element_of
from tilery.frontend.inference.constants import constant_of
from tilery.frontend.inference.facts import Callee
from tilery.frontend.inference.scope import Checker, mismatch
from tilery.frontend.parser.driver import parse_as
from tilery.frontend.source import BUILTIN_PATH, Place, Source
from tilery.frontend.terms import Term

Emit = TypeVar("Emit", bound=Callable[..., Any])


@dataclass
class Site:
    """A call of a builtin, while types are inferred."""

    callee: Callee
    nodes: Sequence[ast.Node]
    expected: Term
    """What the context wants the result to be, as far as that is known yet."""
    checker: Checker

    def __post_init__(self) -> None:
        self.types, self.unifier = self.checker.types, self.checker.unifier
        self.defaults = self.checker.defaults

    def constant(self, node: ast.Node) -> Any:
        return constant_of(node, self.checker.instance)

    def position_of(self, generic: str) -> int:
        """Of the parameter whose type is this generic."""
        wanted = self.callee.generics[generic]
        return next(k for k, kind in enumerate(self.callee.parameters) if kind is wanted)

    def index_parts(self, position: int) -> list[Term]:
        """The type of each integer or tile of them in an index: one, or a tuple or an array."""
        kind = self.types[self.nodes[position]]
        parts = list(terms.arguments(kind)) if terms.head(kind) == "tuple" else [kind]
        if terms.head(kind) == "array":
            item, length = terms.arguments(kind)
            parts = [item] * length if isinstance(length := terms.follow(length), int) else [kind]
        for part in parts:
            if not self.unifier.unify(terms.Var(terms.FAMILIES["Integer"]), element_of(part)):
                label = f"expected an integer or a tile of them, found `{terms.show(part)}`"
                raise self.nodes[position].place.error("E0201", "mismatched types", label)
        return parts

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

    def decide_element(self, name: str, element: Element) -> None:
        if not self.unifier.unify(self.callee.generics[name], element):
            label = f"expected `{terms.show(self.callee.generics[name])}`, but this is `{element}`"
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
    unsafe: bool
    """Whether an `unsafe` function or block lies anywhere above the call."""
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

    def optional_constant(self, value: tuple[Tile] | None, position: int) -> Any:
        return value and self.constant(value[0], position)

    def require_unsafe(self, reason: str) -> None:
        if not self.unsafe:
            help = "put it in an `unsafe` block, or declare a function above it `unsafe`"
            message = f"`{self.callee.name}` needs `unsafe`"
            raise self.place.error("E0407", message, reason, help=help)

    def check_shape(self, shape: Shape) -> None:
        check_shape(shape, self.place)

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
    ours: tuple[str, ...] = ()
    """The names that cuTile Rust lacks."""
    unsafe: bool = False
    """A wrong argument is undefined behaviour."""
    lanewise: bool = False
    """Each scalar or tile that it takes may be either, and they broadcast to the result's shape."""

    @cached_property
    def function(self) -> ast.Function:
        place = Place(Source(self.signature, BUILTIN_PATH), 0, len(self.signature))
        return parse_as("signature", place)  # type: ignore[no-any-return]

    @property
    def receiver(self) -> str:
        """As `terms.head` names the type of the first parameter. `T` is any type."""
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
    names: str,
    signature: str,
    summary: str,
    infer: Callable[[Site], None] | None = None,
    *,
    unsafe: bool = False,
    lanewise: bool = False,
) -> Callable[[Emit], Emit]:
    """Adds a row, whose `emit` takes the `Call` and then the arguments' values.

    A name that starts with `+` is ours, and not cuTile Rust's.
    """
    plain = tuple(name.removeprefix("+") for name in names.split())
    ours = tuple(name[1:] for name in names.split() if name.startswith("+"))

    def add(emit: Emit) -> Emit:
        row = Builtin(plain, signature, summary, emit, infer, ours, unsafe, lanewise)
        TOPICS[emit.__module__].append(row)
        for name in row.names:
            if name.startswith("."):
                METHODS[name[1:]].append(row)
            else:
                FUNCTIONS[name] = row
        return emit

    return add


lanewise = partial(builtin, lanewise=True)
