"""Mapped partitions"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import I32
from tilery.frontend import terms
from tilery.frontend.builtins import access
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.emission.arithmetic import binary, check, is_below, select
from tilery.frontend.emission.grid import block_count, block_id
from tilery.frontend.emission.values import Origin, Shape, Span, Tile, View, apply, constant

Tiles = tuple[Tile, ...]

_SELF = "z: &MappedPartitionMut<E, S, M>"
_OTHER = "other: &MappedPartitionMut<A, S, M>"
_RANGES = "ranges: [(i32, i32); S.len()]"
_INDICES = "PartitionIndices<S, M>"


def _unflatten(flat: Tile, counts: Sequence[Tile], band: int) -> list[Tile]:
    """Leading axes are row-major. The last two go in bands of rows, the row varying fastest."""
    if len(counts) == 1:
        return [flat]
    *leading, rows, columns = counts
    outer: list[Tile] = []
    if leading:
        plane = binary("*", rows, columns)
        outer, flat = _unflatten(binary("/", flat, plane), leading, 1), binary("%", flat, plane)
    if band == 1:
        return [*outer, binary("/", flat, columns), binary("%", flat, columns)]
    # A band no taller than the partition keeps its size from overflowing.
    height = binary("min", rows, band)
    size = binary("*", columns, height)
    top, within = binary("*", binary("/", flat, size), height), binary("%", flat, size)
    height = binary("min", binary("-", rows, top), height)
    return [*outer, binary("+", top, binary("%", within, height)), binary("/", within, height)]


def _marked(index: Sequence[Tile], views: Sequence[View]) -> Tiles:
    bases, identity = tuple(view.tensor.base.value for view in views), object()
    return tuple(
        Tile(I32, (), part.value, part.constant, Origin(bases, axis, identity))
        for axis, part in enumerate(index)
    )


def _checked_range(call: Call, view: View, axis: int, start: Tile, length: Tile) -> Tile:
    """The range's length: 0 if it fails its check."""
    count = access.tile_count(view, axis)
    rest = binary("-", count, start)
    tests = [is_below(start, count, or_equal=True)] if start.constant != 0 else []
    if length.constant == -1:
        length = rest
    else:
        tests.append(is_below(length, rest, or_equal=True))
    rules.require(min(start.constant or 0, length.constant or 0) >= 0, "a range cannot be negative")
    for test in tests if call.checks_indices else ():
        message = f"the range on axis {axis} is past the tiles of {view.tensor.title}"
        check(test, message, index_check=True)
        length = select(test, length, constant(0))
    return length


@builtin(
    ".iter_indices_within_with",
    f"<A, E, S, M>({_SELF}, {_RANGES}, {_OTHER}) -> {_INDICES}",
    "As `.iter_indices_within`, with indices that serve `other` too.",
)
@builtin(
    ".iter_indices_within",
    f"<E, S, M>({_SELF}, {_RANGES}) -> {_INDICES}",
    "As `.iter_indices`, but only within a checked `(start, length)` on each axis. A literal "
    "length of -1 is the rest.",
)
def _indices_within(call: Call, view: View, ranges: Sequence[Tiles], *others: View) -> Span:
    assert view.map is not None
    for axis in range(len(view.shape) if call.checks_indices else 0):
        for other in others:
            same = binary("==", access.tile_count(view, axis), access.tile_count(other, axis))
            titles = f"{view.tensor.title} and {other.tensor.title}"
            check(same, f"{titles} differ in their tiles along axis {axis}", index_check=True)
    streamed = [axis for axis, entry in enumerate(view.map) if entry]
    starts = [ranges[axis][0] for axis in streamed]
    lengths = [_checked_range(call, view, axis, *ranges[axis]) for axis in streamed]
    stops = [binary("+", length, start) for start, length in zip(starts, lengths)]
    band = view.map[streamed[-2]] if len(streamed) > 1 else 1

    def index_at(flat: Tile) -> Tiles:
        index = [constant(0)] * len(view.shape)
        for axis, offset, start, stop in zip(
            streamed, _unflatten(flat, lengths, band), starts, stops
        ):
            index[axis] = apply(tile.MAPPED_INDEX, binary("+", offset, start), start, stop)
        return _marked(index, [view, *others])

    total = reduce(lambda a, b: binary("*", a, b), lengths)
    return Span(block_id(0), total, block_count(0), item=index_at)


@builtin(
    ".iter_indices_with",
    f"<A, E, S, M>({_SELF}, {_OTHER}) -> {_INDICES}",
    "Indices that serve `other` too, which must have as many tiles.",
)
@builtin(
    ".iter_indices",
    f"<E, S, M>({_SELF}) -> {_INDICES}",
    "The tiles that fall to this block: number `b`, then every `n`th, for block `b` of `n`.",
)
def _indices(call: Call, view: View, *others: View) -> Span:
    return _indices_within(call, view, [(constant(0), constant(-1))] * len(view.shape), *others)


def _components_type(site: Site) -> None:
    def decide(shape: Shape) -> None:
        site.unifier.unify(site.callee.result, terms.Type("tuple", (I32,) * len(shape)))

    site.when_known("S", decide)


@builtin(".components", "<S, T>(index: PartitionIndex<S>) -> T", "As a tuple.", _components_type)
@builtin(".coords", "<S>(index: PartitionIndex<S>) -> [i32; S.len()]", "As an array.")
def _coordinates(_: Call, index: Tiles) -> Tiles:
    return index


@builtin(
    ".store",
    "<E, S, M, I>(z: &mut MappedPartitionMut<E, S, M>, tile: Tile<E, S>, index: I) -> Token",
    "Takes one of `z`'s own indices, or a `coord` of its components and of owned coordinates.",
)
def _store(call: Call, view: View, value: Tile, index: Any) -> Any:
    assert view.map is not None
    is_index = terms.head(call["I"]) in ("PartitionIndex", "Coord2", "Coord3")
    rules.require(is_index and len(index) == len(view.map), "it takes an index, or a `coord`")
    first = None
    for axis, (position, streamed) in enumerate(zip(index, view.map)):
        origin = position.origin
        if streamed:
            first = first or origin
            is_own = origin and view.tensor.base.value in origin.partitions
            if not (is_own and origin.axis == axis and first and origin.group is first.group):
                message = f"this index did not come from {view.tensor.title}"
                help = "store at an index from its `iter_indices()`, so that no two blocks collide"
                raise call.place_of(2).error("E0406", message, f"on axis {axis}", help=help)
        elif position.constant != 0:
            access.check_index(call, view, axis, position, access.tile_count(view, axis), True)
    return access.store(call, view, value, index)


_FLAT = "id: i32, rows: i32, columns: i32) -> PartitionIndex<S>"


@builtin(
    "swizzle_partition_index_2d",
    f"<const S: [i32; 2], const M: [i32; 2]>({_FLAT}",
    "As `.index`, but for no partition, so only to load with.",
)
@builtin(
    ".index",
    f"<E, const S: [i32; 2], const M: [i32; 2]>({_SELF}, {_FLAT}",
    "The index of tile number `id`. The caller must keep blocks apart.",
)
def _index(call: Call, *values: Any) -> Tiles:
    *views, flat, rows, columns = values
    return _marked(_unflatten(flat, [rows, columns], max(1, call["M"][0])), views)
