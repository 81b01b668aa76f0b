"""Making and reshaping tiles"""

import math
from collections.abc import Sequence
from typing import Any

from tilery.dialect import composites, rules, tile
from tilery.dialect.elements import I32
from tilery.frontend.annotations import checked_index
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission import values
from tilery.frontend.emission.arithmetic import check, convert, is_below
from tilery.frontend.emission.values import Shape, Tile, apply, constant
from tilery.frontend.source import Place


@builtin(
    "constant broadcast_scalar .broadcast",
    "<E: ElementType, S>(value: E, shape: Shape<S>) -> Tile<E, S>",
    "The value in every element.",
)
def _fill(call: Call, value: Tile, _: Any) -> Tile:
    return values.broadcast(value, call.shape)


@builtin(
    "iota",
    "<E: Number, const S: [i32; 1]>(shape: Shape<S>) -> Tile<E, S>",
    "0, 1, 2 and so on.",
)
def _iota(call: Call, _: Any) -> Tile:
    counter = I32 if call.element.is_float else call.element
    count = call.shape[0]
    rules.require(count <= 1 << counter.bits, f"`{counter}` does not have {count} values")
    return convert(apply(tile.IOTA, element=counter, shape=call.shape), call.element)


@builtin(".shape", "<E, S>(tile: &Tile<E, S>) -> Shape<S>", "The tile's shape.")
@builtin(".shape", "<P, S>(tile: &PointerTile<P, S>) -> Shape<S>", "The tile's shape.")
def _shape(_: Call, source: Tile) -> Any:
    return tuple(map(constant, source.shape))


@builtin("get_shape_dim", "<S>(shape: Shape<S>, axis: i32) -> i32", "As `shape[axis]`.")
def _shape_entry(call: Call, shape: tuple[Tile, ...], axis: Tile) -> Tile:
    return shape[call.axis(axis, 1, len(shape))]


@builtin(
    "reshape_ptr .reshape",
    "<P, S, R>(tile: PointerTile<P, S>, shape: Shape<R>) -> PointerTile<P, R>",
    "As `reshape`.",
)
@builtin(
    "reshape .reshape",
    "<E, S, R>(tile: Tile<E, S>, shape: Shape<R>) -> Tile<E, R>",
    "The same elements, in row-major order.",
)
def _reshape(call: Call, source: Tile, _: Any) -> Tile:
    before, after = math.prod(source.shape), math.prod(call.shape)
    rules.require(before == after, f"{before} elements cannot become {after}")
    return values.reshape(source, call.shape)


@builtin(
    "broadcast_ptr .broadcast",
    "<P, S, R>(tile: PointerTile<P, S>, shape: Shape<R>) -> PointerTile<P, R>",
    "As `broadcast`.",
)
@builtin(
    "broadcast .broadcast",
    "<E, S, R>(tile: Tile<E, S>, shape: Shape<R>) -> Tile<E, R>",
    "Stretches extents of 1. The rank stays, unless it is 0.",
)
def _broadcast(call: Call, source: Tile, _: Any) -> Tile:
    rank = len(call.shape)
    rules.require(len(source.shape) in (0, rank), f"`reshape` the tile to rank {rank} first")
    return values.broadcast(source, call.shape)


def is_permutation(order: Shape, rank: int) -> bool:
    return sorted(order) == list(range(rank))


def _permuted_shape(site: Site) -> None:
    def decide(shape: Shape, order: Shape) -> None:
        if not is_permutation(order, len(shape)):
            raise site.invalid(1, f"this must list each of {len(shape)} axes once")
        site.decide("R", tuple(shape[axis] for axis in order))

    site.when_known("S I", decide)


@builtin(
    "permute",
    "<E, S, I, R>(tile: Tile<E, S>, order: Array<I>) -> Tile<E, R>",
    "Axis `i` of the result is axis `order[i]`.",
    _permuted_shape,
)
def _permute(call: Call, source: Tile, _: Any) -> Tile:
    return apply(tile.PERMUTE, source, permutation=call["I"])


@builtin(
    ".transpose", "<E, M, N>(tile: Tile<E, {[M, N]}>) -> Tile<E, {[N, M]}>", "Swaps the two axes."
)
def _transpose(_: Call, source: Tile) -> Tile:
    return apply(tile.PERMUTE, source, permutation=(1, 0))


@builtin(
    "permute_array",
    "<I>(array: [i32; I.len()], order: Array<I>) -> [i32; I.len()]",
    "Entry `i` of the result is entry `order[i]`.",
)
def _permute_array(call: Call, array: tuple[Tile, ...], _: Any) -> Any:
    return permuted(array, call["I"])


def permuted(items: tuple[Tile, ...], order: Shape) -> tuple[Tile, ...]:
    rules.require(is_permutation(order, len(items)), f"{list(order)} must list each axis once")
    return tuple(items[axis] for axis in order)


def _joined_shape(site: Site) -> None:
    axis = site.constant(site.nodes[2])

    def decide(shape: Shape) -> None:
        site.decide("R", tuple(n * (1 + (k == axis)) for k, n in enumerate(shape)))

    if axis is not None:
        site.when_known("S", decide)


@builtin(
    "cat",
    "<E, S, R>(a: Tile<E, S>, b: Tile<E, S>, axis: i32) -> Tile<E, R>",
    "Joins two tiles of one shape.",
    _joined_shape,
)
def _cat(call: Call, a: Tile, b: Tile, axis: Tile) -> Tile:
    joined = apply(tile.CAT, a, b, axis=call.axis(axis, 2, len(a.shape)))
    rules.require(joined.shape == call.shape, f"it yields the shape {list(joined.shape)}")
    return joined


@builtin(
    "extract",
    "<E, S, R>(tile: Tile<E, S>, index: [Tile<i32, {[]}>; S.len()]) -> Tile<E, R>",
    "A slice of the result's shape. The index counts slices, and is checked.",
)
def _extract(call: Call, source: Tile, index: tuple[Tile, ...]) -> Tile:
    part = apply(tile.EXTRACT, source, *index, element=source.element, shape=call.shape)
    check_slices(call, index, part.shape, source.shape)
    return part


@builtin(
    "insert",
    "<E, R, S>(part: Tile<E, R>, tile: Tile<E, S>, index: [Tile<i32, {[]}>; S.len()])"
    " -> Tile<E, S>",
    "`tile`, with `part` for the slice that `extract` would take.",
)
def _insert(call: Call, part: Tile, whole: Tile, index: tuple[Tile, ...]) -> Tile:
    changed = composites.insert(part.ir, whole.ir, [position.ir for position in index])
    check_slices(call, index, part.shape, whole.shape)
    return whole.like(changed)


def check_slices(call: Call, index: Sequence[Tile], part: Shape, whole: Shape) -> None:
    """The index is the call's last argument."""
    for axis, position in enumerate(index):
        check_slice(call, axis, position, whole[axis] // part[axis], call.place_of(-1))


def check_slice(call: Call, axis: int, position: Tile, count: int, place: Place) -> None:
    if position.value is None:
        checked_index(position.constant, count, place)
    elif call.checks_indices:
        message = f"index out of range on axis {axis} of a tile"
        check(is_below(position, constant(count)), message, index_check=True)
