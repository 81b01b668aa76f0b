"""Reductions and scans"""

from collections.abc import Callable
from functools import partial
from typing import Any

from mlir import ir

from tilery.dialect import folds, rules, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.types import type_of
from tilery.frontend import terms
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission.flow import UNSET, tiles_in
from tilery.frontend.emission.values import Shape, Tile, apply, reshape
from tilery.frontend.terms import Term, Type, Var

_COMBINERS = {"sum": "add", "prod": "mul", "min": "min", "max": "max"}
_IDENTITIES = {"addf": 0, "addi": 0, "mulf": 1, "muli": 1}
_CLOSURE = "F: Fn(E, E) -> E"
_SEVERAL = (
    "`a` may be† a tuple of tiles of one shape; then `identity` and `f` have tuples of scalars."
)


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _reduced_shape(site: Site) -> None:
    """The axis goes. An annotation may add axes of extent 1, and so may any use of rank 0."""
    axis = site.constant(site.nodes[1])
    wanted = terms.resolve(site.expected) if terms.head(site.expected) == "Tile" else None

    def decide(shape: Shape) -> None:
        if len(shape) == 1:
            site.checker.default_to_rank_zero(site.callee.generics["R"])
        elif axis is not None:
            if not 0 <= axis < len(shape):
                raise site.invalid(1, f"there is no axis {axis} at rank {len(shape)}")
            reduced = shape[:axis] + shape[axis + 1 :]
            asked = terms.arguments(wanted.arguments[1]) if wanted else ()
            site.decide("R", asked if asked and _squeezed(asked) == _squeezed(reduced) else reduced)

    site.when_known("S", decide)


def _folded_type(site: Site, shape: str) -> None:
    """Relates the tiles `T` to their scalars `E`, and to the result `U`, of the shape named."""
    generics = site.callee.generics
    is_tuple = terms.head(generics["T"]) == "tuple" and terms.arguments(generics["T"])
    elements = [Var(terms.FAMILIES["ElementType"]) for _ in is_tuple or "a"]

    def joined(parts: list[Any]) -> Term:
        return Type("tuple", tuple(parts)) if is_tuple else parts[0]

    site.expect(0, joined([Type("Tile", (element, generics["S"])) for element in elements]))
    site.expect(-2, joined(elements))
    result = joined([Type("Tile", (element, generics[shape])) for element in elements])
    site.unifier.unify(generics["U"], result)


def _reduced_type(site: Site) -> None:
    _folded_type(site, "R")
    _reduced_shape(site)


def _named(name: str, source: Tile) -> dict[str, Any]:
    combiner = _COMBINERS[name] + ("f" if source.element.is_float else "i")
    return {"combiner": combiner, "unsigned": source.unsigned and name in ("min", "max")}


def _as_annotated(call: Call, reduced: Tile) -> Tile:
    shape = call["R"]
    fits = _squeezed(shape) == _squeezed(reduced.shape)
    rules.require(fits, f"it yields the shape {list(reduced.shape)}, not {list(shape)}")
    return reshape(reduced, shape)


@builtin(
    "reduce_min reduce_max",
    "<E: Ordered, S, R>(a: Tile<E, S>, axis: i32) -> Tile<E, R>",
    "As `reduce_sum`. A number beats NaN.",
    _reduced_shape,
)
@builtin(
    "reduce_sum reduce_prod",
    "<E: Number, S, R>(a: Tile<E, S>, axis: i32) -> Tile<E, R>",
    "Removes the axis. An annotation may add axes of extent 1, as in `{[1]}` or `{[M, 1]}`.",
    _reduced_shape,
)
def _reduce_named(call: Call, source: Tile, axis: Tile) -> Tile:
    combiner = _named(call.callee.name.removeprefix("reduce_"), source)
    along = call.axis(axis, 1, len(source.shape))
    return _as_annotated(call, apply(tile.REDUCE, source, axis=along, **combiner))


@builtin(
    "reduce",
    f"<E, S, {_CLOSURE}, R, T, U>(a: T, axis: i32, identity: E, f: F) -> U",
    "Combines a tile with `f`, which is associative and computes only on its arguments and"
    f" constants. {_SEVERAL}",
    _reduced_type,
)
def _reduce(call: Call, source: Any, axis: Tile, identity: Any, function: Any) -> Any:
    fold = partial(folds.reduce, axis=call.axis(axis, 1, len(call["S"])))
    reduced = [_as_annotated(call, each) for each in _fold(call, fold, source, identity, function)]
    return _like(source, reduced)


@builtin(
    "scan",
    f"<E, S, {_CLOSURE}, T, U>(a: T, axis: i32, reverse: reverse::Mode, identity: E, f: F) -> U",
    "The inclusive running result of `f`, as for `reduce`.",
    partial(_folded_type, shape="S"),
)
def _scan(call: Call, source: Any, axis: Tile, reverse: bool, identity: Any, function: Any) -> Any:
    fold = partial(folds.scan, axis=call.axis(axis, 1, len(call["S"])), reverse=reverse)
    return _like(source, _fold(call, fold, source, identity, function))


@builtin(
    "scan_sum",
    "<E: Number, S>(a: Tile<E, S>, axis: i32, reverse: reverse::Mode, identity: E) -> Tile<E, S>",
    "The inclusive running sum.",
)
def _scan_sum(call: Call, source: Tile, axis: Tile, reverse: bool, identity: Tile) -> Tile:
    along, combiner = call.axis(axis, 1, len(source.shape)), _named("sum", source)
    _check_identity(identity, combiner["combiner"])
    return apply(tile.SCAN, source, axis=along, reverse=reverse, **combiner)


def _check_identity(identity: Tile, combiner: str) -> None:
    """It is not a first value, so one that would change the result is a mistake."""
    neutral = _IDENTITIES.get(combiner)
    advice = f"the identity must be the constant {neutral}; apply any other value to the result"
    rules.require(neutral in (None, identity.constant), advice)


def _like(source: Any, tiles: list[Tile]) -> Any:
    return tiles[0] if isinstance(source, Tile) else tuple(tiles)


def _fold(
    call: Call, fold: Callable[..., list[ir.Value]], source: Any, identity: Any, function: Any
) -> list[Tile]:
    tiles = tiles_in(source)

    def combine(*sides: list[ir.Value]) -> list[ir.Value]:
        scalars = ([Tile(t.element, (), value) for t, value in zip(tiles, side)] for side in sides)
        result = call.invoke(function, [_like(source, side) for side in scalars])
        rules.require(result is not UNSET, "the closure never returns")
        return [part.ir for part in tiles_in(result)]

    try:
        results = fold(call.module, [each.ir for each in tiles], combine=combine)
    except folds.ImpureCombiner as reason:
        name = call.callee.name
        message = f"the closure of `{name}` may compute only on its arguments and constants"
        raise call.place_of(-1).error("E0603", message, str(reason)) from None
    if len(tiles) == 1:
        _check_identity(tiles_in(identity)[0], attributes_of(results[0].owner)["combiner"])
    return [Tile(t.element, type_of(value).shape, value) for t, value in zip(tiles, results)]
