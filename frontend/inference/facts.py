"""What inference learns, and emission reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tilery.dialect.contract.errors import Diagnostic
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.names import Definition
from tilery.frontend.source import Place
from tilery.frontend.terms import Term

if TYPE_CHECKING:
    from tilery.frontend.builtins.table import Builtin


@dataclass(eq=False)
class Local:
    """A variable or a parameter."""

    binding: ast.Binding
    type: Term
    loops: int
    closures: int
    """How many of each surround its declaration."""
    constant: Any = None
    """Its value, if that is known and cannot change."""


class Known(NamedTuple):
    """A value that a path stands for: a number, a tuple of them, or a marker."""

    value: Any


@dataclass(eq=False)
class Callee:
    """One use of a function, a builtin or a constant item."""

    name: str
    target: Builtin | Definition
    generics: dict[str, Term]
    parameters: list[Term]
    result: Term
    place: Place
    unsafe: bool
    """Whether the use is in unsafe code."""
    instance: Instance | None = None
    is_method: bool = False
    """Whether a path such as `f32::max` names a method."""


@dataclass(eq=False)
class Loop:
    node: ast.For | ast.While
    value: Term
    carried: dict[Local, None] = field(default_factory=dict)
    """The outer variables that it assigns, in order."""
    breaks: bool = False
    returns: bool = False


@dataclass(eq=False)
class Instance:
    """A function or constant, with its generics and its parameters' types known."""

    definition: Definition
    generics: dict[str, Term]
    parameters: list[Term]
    result: Term
    body: ast.Node
    types: dict[ast.Node, Term] = field(default_factory=dict)
    meanings: dict[ast.Node, Any] = field(default_factory=dict)
    """A `Local`, `Known` or `Callee` for a path, a call or a binding; a `Loop` for a loop; a
    position for a field; and the truth of the condition for an `if` that has only one live arm."""
    converted: dict[ast.Node, Term] = field(default_factory=dict)
    """The type that each scalar stands for as a tile, or each tile of one element as a scalar."""
    extensions: list[tuple[Place, str]] = field(default_factory=list)
    """What it uses that cuTile Rust lacks, where that cannot be read off the types."""
    size: int = 0
    """In expressions, with calls inlined."""
    height: int = 0
    """The depth of its deepest chain of calls."""

    @property
    def is_library(self) -> bool:
        return self.definition.home.crate.is_library


Chain = tuple[tuple[Instance, Place | None], ...]
"""The entry, then each inlined function with the place that calls it."""


def in_context(diagnostic: Diagnostic, chain: Chain) -> Diagnostic:
    """Adds the calls that lead to the error, and the generics in force."""
    calls, notes = [], []
    for depth, (instance, place) in enumerate(chain):
        if instance.is_library and place is not None:
            # As for a builtin, the fault lies with the call.
            message = f"invalid `{instance.definition.item.name.text}`: {diagnostic.message}"
            label = place.label(diagnostic.primary.text if diagnostic.primary else "")
            chain, diagnostic = chain[:depth], Diagnostic(diagnostic.code, message, label)
            break
    for instance, place in reversed(chain if len(chain) <= 8 else chain[:4] + chain[-4:]):
        name = instance.definition.item.name.text
        if place is not None:
            calls.append(place.label(f"`{name}` is inlined here"))
        values = [f"{key} = {terms.show(value)}" for key, value in instance.generics.items()]
        if values:
            notes.append(f"in `{name}`, with {', '.join(values)}")
    secondary = (*diagnostic.secondary, *dict.fromkeys(calls))
    return replace(diagnostic, secondary=secondary, notes=(*diagnostic.notes, *notes))
