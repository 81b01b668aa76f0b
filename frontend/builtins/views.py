"""Partitions"""

from typing import Any

from tilery.dialect import rules
from tilery.dialect.elements import I32
from tilery.dialect.parameter_rules import allow_recasting, enclosing_kernel
from tilery.frontend import terms
from tilery.frontend.builtins import access
from tilery.frontend.builtins.access import ORDER
from tilery.frontend.builtins.shapes import permuted
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission.arithmetic import check, is_below
from tilery.frontend.emission.values import Shape, Tensor, Tile, View
from tilery.frontend.inference.scope import shared_write

Tiles = tuple[Tile, ...]

INDEX = "index: [i32; S.len()]"
_RAW = f"{INDEX}, {ORDER}, latency: Option<i32>, tma: tma::Mode"
_CUT = "x: &Tensor<E, X>, tile: Shape<S>"


@builtin(
    "make_partition_view",
    f"<E, X, S, M>({_CUT}, padding: padding::Mode, order: M, token: Token) -> Partition<E, S>",
    "As `.partition`, with any padding. `order` is `dim_map::Identity` or an `Array`.",
)
def _partition_with(call: Call, tensor: Tensor, _: Any, padding: str, order: Any, __: Any) -> View:
    if terms.head(call["M"]) == "Array":
        tensor = reordered(tensor, tuple(call.constant(axis, 3) for axis in order))
    else:
        rules.require(order == "identity", "the order is `dim_map::Identity` or an `Array`")
    return access.make_view(call, tensor, call["S"], padding)


@builtin(".partition", f"<S, E, X>({_CUT}) -> Partition<E, S>", "Tiles, padded with zeros.")
def _partition(call: Call, tensor: Tensor, _: Any) -> View:
    return access.make_view(call, tensor, call["S"])


@builtin(
    ".partition_permuted",
    f"<S, I, E, X>({_CUT}, order: Array<I>) -> Partition<E, S>",
    "Tile axis `i` runs along tensor axis `order[i]`.",
)
def _partition_permuted(call: Call, tensor: Tensor, _: Any, order: Tiles) -> View:
    return _partition(call, reordered(tensor, call["I"]), None)


def reordered(tensor: Tensor, order: Shape) -> Tensor:
    extents, strides = permuted(tensor.extents, order), permuted(tensor.strides, order)
    return tensor._replace(extents=extents, strides=strides)


@builtin(
    ".partition_mut",
    "<S, E, X>(z: &mut Tensor<E, X>, tile: Shape<S>) -> PartitionMut<E, S>",
    "Tiles of this block's part of `z`; of the whole, if `X` has a -1.",
)
def _partition_mut(call: Call, tensor: Tensor, _: Any) -> View:
    view, owned = _partition(call, tensor, None), call["X"]
    if -1 in owned:
        return _partition_full_mut(call, tensor, None)
    for axis, (extent, step) in enumerate(zip(owned, view.shape)):
        if extent % step:
            label = f"{step} does not divide {extent}, which a block owns along axis {axis}"
            raise call.place_of(1).error("E0405", "blocks would write over each other", label)
    return view._replace(per_block=tuple(extent // step for extent, step in zip(owned, view.shape)))


def _needs_unsafe(site: Site) -> None:
    if not site.callee.unsafe and terms.is_read_only(site.types[site.nodes[0]]):
        raise shared_write(site.nodes[0].place, "take it as `&mut`, or use `unsafe`")


@builtin(
    "make_partition_view_mut",
    f"<E, X, S>({_CUT}, padding: padding::Mode, token: Token) -> PartitionMut<E, S>",
    "As `partition_full_mut`, with any padding.",
    _needs_unsafe,
)
@builtin(
    ".partition_full_mut",
    f"<S, E, X>({_CUT}) -> PartitionMut<E, S>",
    "Tiles of the whole tensor. On a `&Tensor` it needs `unsafe`.",
    _needs_unsafe,
)
def _partition_full_mut(
    call: Call, tensor: Tensor, _: Any, padding: str = "zero", *__: Any
) -> View:
    kernel = enclosing_kernel()
    if any(each.tile not in (None, call["S"]) for each in kernel.signature.parameters):
        allow_recasting(kernel)
    return access.make_view(call, tensor, call["S"], padding)


@builtin("num_tiles", "<V>(view: &V, axis: i32) -> i32", "How many indices an axis has.")
def _num_tiles(call: Call, view: Any, axis: Tile) -> Tile:
    rules.require(isinstance(view, View), "it takes a partition")
    return access.tile_count(view, call.axis(axis, 1, len(view.shape)))


@builtin(
    "get_index_space_shape",
    "<E, S>(view: &Partition<E, S>) -> [i32; S.len()]",
    "`num_tiles` of every axis.",
)
def _index_space(_: Call, view: View) -> Tiles:
    return tuple(access.tile_count(view, axis) for axis in range(len(view.shape)))


def _any_latency(site: Site) -> None:
    site.defaults.append((site.callee.generics["L"], 0))


def _bounded_load(site: Site) -> None:
    _any_latency(site)
    _coordinates(site)


def _coordinates(site: Site) -> None:
    """Ties the number of coordinates in a `Coord2` or `Coord3` to the rank."""
    site.when_known("S", lambda shape: site.expect(-1, terms.Type(f"Coord{len(shape)}")))


@builtin(
    ".load .load_pipelined",
    "<L, E, S, C>(view: &BoundedPartition<E, S>, index: C) -> Tile<E, S>",
    "The index is a `coord`. Its check may not stay in the kernel.",
    _bounded_load,
)
@builtin(
    ".load_index",
    "<E, S>(view: &Partition<E, S>, index: PartitionIndex<S>) -> Tile<E, S>",
    "As `.load`.",
)
@builtin(
    ".load .load_pipelined",
    f"<L, E, S>(view: &Partition<E, S>, {INDEX}) -> Tile<E, S>",
    "A tile, checked. The compiler picks its own pipelining, whatever `L` is.",
    _any_latency,
)
def _load(call: Call, view: View, index: Tiles) -> Tile:
    return access.load(call, view, index, checked=True)


@builtin(
    "load_view_tko_bounded",
    f"<E, S>(view: &BoundedPartition<E, S>, {_RAW}) -> Tile<E, S>",
    "As `load_view_tko`.",
)
@builtin(
    "load_view_tko_mut",
    f"<E, S>(view: &PartitionMut<E, S>, {_RAW}) -> Tile<E, S>",
    "As `load_view_tko`.",
)
@builtin(
    "load_view_tko",
    f"<E, S>(view: &Partition<E, S>, {_RAW}) -> Tile<E, S>",
    "A tile, unchecked: outside the tensor it is all padding.",
)
@builtin(".load", f"<E, S>(view: &PartitionMut<E, S>, {INDEX}) -> Tile<E, S>", "A tile, unchecked.")
def _load_unchecked(
    call: Call, view: View, index: Tiles, ordering: str = "weak", scope: str = "", *_: Any
) -> Tile:
    return access.load(call, view, index, **access.ordered("load", ordering, scope))


@builtin(
    "check_bounded_partition_access_mut check_bounded_partition_access_mut3",
    "<E, S, C>(view: &BoundedPartitionMut<E, S>, index: C)",
    "Likewise.",
    _coordinates,
)
@builtin(
    "check_bounded_partition_access check_bounded_partition_access3",
    "<E, S, C>(view: &BoundedPartition<E, S>, index: C)",
    "Likewise, of a `coord`.",
    _coordinates,
)
@builtin("check_partition_access_mut", f"<E, S>(view: &PartitionMut<E, S>, {INDEX})", "Likewise.")
@builtin(
    "check_partition_access",
    f"<E, S>(view: &Partition<E, S>, {INDEX})",
    "The check of `.load` alone, to go with an unchecked access.",
)
def _check_access(call: Call, view: View, index: Tiles) -> Any:
    access.in_tensor(call, view, index, checked=True)
    return ()


_STORED = "tile: Tile<E, S>"


@builtin(
    ".store",
    f"<E, S, C>(view: &mut BoundedPartitionMut<E, S>, {_STORED}, index: C) -> Token",
    "The index is a `coord`. Its check may not stay in the kernel.",
    _coordinates,
)
@builtin(
    ".store_index",
    f"<E, S>(view: &mut PartitionMut<E, S>, {_STORED}, index: PartitionIndex<S>) -> Token",
    "As `.store`.",
)
@builtin(
    ".store",
    f"<E, S>(view: &mut PartitionMut<E, S>, {_STORED}, {INDEX}) -> Token",
    "Writes a tile, checked.",
)
def _store(call: Call, view: View, value: Tile, index: Tiles) -> Any:
    return access.store(call, view, value, index, checked=True)


@builtin(
    "store_view_tko_bounded",
    f"<E, S>(view: &mut BoundedPartitionMut<E, S>, {_STORED}, {_RAW}) -> Token",
    "As `store_view_tko_mut`.",
)
@builtin(
    "store_view_tko_mapped_mut",
    f"<E, S, M>(view: &mut MappedPartitionMut<E, S, M>, {_STORED}, {_RAW}) -> Token",
    "As `store_view_tko_mut`.",
)
@builtin(
    "store_view_tko_mut",
    f"<E, S>(view: &mut PartitionMut<E, S>, {_STORED}, {_RAW}) -> Token",
    "Writes a tile, unchecked, with an ordering.",
)
@builtin(
    ".store_unchecked",
    f"<E, S>(view: &mut PartitionMut<E, S>, {_STORED}, {INDEX}) -> Token",
    "Writes a tile, unchecked.",
)
def _store_unchecked(
    call: Call,
    view: View,
    value: Tile,
    index: Tiles,
    ordering: str = "weak",
    scope: str = "",
    *_: Any,
) -> Any:
    return access.store(call, view, value, index, **access.ordered("store", ordering, scope))


def _coordinate_count(site: Site) -> None:
    count = len(terms.arguments(site.callee.parameters[0]))
    if count not in (2, 3):
        raise site.invalid(0, "expected a tuple of two or three `i32`")
    site.expect(0, terms.Type("tuple", (I32,) * count))
    site.unifier.unify(site.callee.result, terms.Type(f"Coord{count}"))


@builtin(
    "coord", "<T, C>(index: T) -> C", "A `Coord2` or `Coord3` from a tuple.", _coordinate_count
)
def _coord(_: Call, index: Tiles) -> Tiles:
    return index


@builtin(
    ".with_bounds",
    "<E, S, T>(view: PartitionMut<E, S>, bounds: T) -> BoundedPartitionMut<E, S>",
    "Likewise.",
)
@builtin(
    ".with_bounds",
    "<E, S, T>(view: Partition<E, S>, bounds: T) -> BoundedPartition<E, S>",
    "Takes a tuple of a `Dim` or `i32` for each axis, and checks that so many tiles exist.",
)
def _with_bounds(call: Call, view: View, bounds: Any) -> View:
    kinds = terms.arguments(call["T"]) if terms.head(call["T"]) == "tuple" else ()
    are_counts = all(kind in (I32, terms.Type("Dim")) for kind in kinds)
    rules.require(
        are_counts and len(kinds) == len(view.shape) > 0, "it takes a bound for each axis"
    )
    for axis, bound in enumerate(bounds if call.checks_indices else ()):
        message = f"the bound on axis {axis} is past the tiles of {view.tensor.title}"
        check(
            is_below(bound, access.tile_count(view, axis), or_equal=True), message, index_check=True
        )
    return view._replace(bounds=bounds)
