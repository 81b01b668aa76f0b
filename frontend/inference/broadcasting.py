"""How scalars and tiles meet in operators, and in builtins that work element by element.

A single element goes with any shape. Otherwise the ranks must be equal, and extents of 1 stretch:
adding an axis silently would pair a square tile's row sums with its columns.
"""

import math
from collections.abc import Sequence
from typing import Any

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import syntax as ast
from tilery.frontend import terms
from tilery.frontend.inference.scope import Checker
from tilery.frontend.terms import Term, Type, arguments, head, show


def element_of(kind: Term) -> Any:
    return arguments(kind)[0] if head(kind) == "Tile" else kind


def shape_of(kind: Term) -> Term | None:
    """None for a scalar."""
    return arguments(kind)[1] if head(kind) == "Tile" else None


def in_shape(element: Term, shape: Term | None) -> Term:
    return element if shape is None else Type("Tile", (element, shape))


def broadcast(checker: Checker, first: Term, second: Term) -> Term | None:
    """The shape in which the two meet, if they can. One that is still unknown becomes the other."""
    if terms.has_error(first, second):
        return first
    known = [arguments(terms.resolve(s)) for s in (first, second) if not terms.first_unknown(s)]
    if len(known) < 2:
        unknown = first if terms.first_unknown(first) else second
        if known and math.prod(known[0]) > 1 and checker.is_single(unknown):
            return terms.dims(known[0])
        return first if checker.unify(first, second) else None
    lower, higher = sorted(known, key=len)
    if len(lower) < len(higher):
        return terms.dims(higher) if math.prod(lower) == 1 else None
    fits = all(a == b or 1 in (a, b) for a, b in zip(lower, higher))
    return terms.dims(map(max, lower, higher)) if fits else None


def common_shape(checker: Checker, lanes: Sequence[tuple[ast.Node, Term]]) -> Term | None:
    """The shape in which values of these types all meet; None if each is a scalar."""
    common = None
    for node, kind in lanes:
        if (shape := shape_of(kind)) is not None:
            met = shape if common is None else broadcast(checker, common, shape)
            if met is None:
                raise _no_broadcast(node, shape, common)
            common = met
    return common


def advice(first: Term, second: Term) -> str:
    if len(arguments(first)) != len(arguments(second)):
        return "ranks must be equal; add an axis of extent 1 with `.unsqueeze(axis)`"
    return "only an extent of 1 stretches to fit another"


def _no_broadcast(node: ast.Node, shape: Term, wanted: Term | None) -> CompileError:
    assert wanted is not None
    label = f"expected the shape `{show(wanted)}`, found `{show(shape)}`"
    return node.place.error("E0201", "mismatched types", label, help=advice(shape, wanted))
