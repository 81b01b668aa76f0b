"""Indexing, slices, gathers and scatters"""

import math
from collections.abc import Sequence
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import BOOL, I32, I64, POINTER
from tilery.frontend import terms
from tilery.frontend.builtins import access
from tilery.frontend.builtins.pointers import relaxed_update
from tilery.frontend.builtins.shapes import check_slice, check_slices
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.builtins.views import INDEX
from tilery.frontend.emission import gathers
from tilery.frontend.emission.arithmetic import binary, check, convert, is_below, select
from tilery.frontend.emission.flow import tiles_in
from tilery.frontend.emission.values import (
    TRUE,
    Shape,
    Span,
    Tensor,
    Tile,
    Title,
    View,
    apply,
    common_shape,
    constant,
    reshape,
    stretch,
)
from tilery.frontend.inference import broadcasting
from tilery.frontend.terms import Term

_READ = "x: &Tensor<E, X>"
_WRITTEN = "z: &mut Tensor<E, X>"


# Types


def _lanes(site: Site, **elements: Term) -> Term | None:
    """The shape in which the index's parts meet the arguments of these generics, each a scalar or
    a tile of the element given."""
    parts = site.index_parts(1)
    site.when_known("X", lambda extents: _check_rank(site, 1, len(parts), extents))
    lanes = [(site.nodes[1], part) for part in parts]
    for name, element in elements.items():
        position = site.position_of(name)
        kind = site.callee.generics[name]
        site.expect(position, broadcasting.in_shape(element, broadcasting.shape_of(kind)))
        lanes.append((site.nodes[position], kind))
    return broadcasting.common_shape(site.checker, lanes)


def _check_rank(site: Site, position: int, count: int, extents: Shape) -> None:
    if count != len(extents):
        raise site.invalid(position, f"expected an index for each of {len(extents)} axes")


def _elements(site: Site) -> None:
    """Types an access by element. Its result is a scalar unless some argument is a tile."""
    generics = site.callee.generics
    wanted = {"V": generics["E"], "M": BOOL}
    shape = _lanes(site, **{name: wanted[name] for name in wanted if name in generics})
    if "R" in generics:
        site.unifier.unify(generics["R"], broadcasting.in_shape(generics["E"], shape))


def _tile_index(site: Site) -> None:
    """Types an index of tiles, in which a rank-1 tile may list the elements along its axis."""
    parts, position = site.index_parts(-1), len(site.nodes) - 1

    def check_lengths(lengths: Shape) -> None:
        _check_rank(site, position, len(parts), lengths)
        for part, length in zip(parts, lengths):
            shape = broadcasting.shape_of(part)
            if shape and not site.unifier.unify(shape, terms.dims([length])):
                raise site.invalid(position, f"expected a scalar, or a tile of {length} elements")

    site.when_known("S", check_lengths)


def _mask(site: Site) -> None:
    """The mask `M` stretches to the tile's shape `S`."""
    position, generics = site.position_of("M"), site.callee.generics
    shape = broadcasting.shape_of(generics["M"])
    site.expect(position, broadcasting.in_shape(BOOL, shape))

    def check_fit(_: Shape) -> None:
        met = shape and broadcasting.broadcast(site.checker, generics["S"], shape)
        if shape and not (met and site.unifier.unify(met, generics["S"])):
            raise site.invalid(position, f"it does not stretch to `{terms.show(generics['S'])}`")

    site.when_known("S", check_fit)


def _sliced(site: Site) -> None:
    axis = site.constant(site.nodes[1]) if len(site.nodes) > 2 else 0

    def decide(extents: Shape) -> None:
        site.decide("R", tuple(-1 if k == axis else n for k, n in enumerate(extents)))

    site.when_known("X", decide)


def _require_shared(call: Call) -> None:
    if -1 not in call["X"]:
        message = "each block owns one tile of this output, and may not write the rest"
        help = "for an output that blocks share, give every extent as -1 and launch with `grid=`"
        raise call.place_of(0).error("E0405", message, help=help)


# By element


def _located(tensor: Tensor, index: Any, *others: Tile) -> tuple[Tile, Tile, list[Tile]]:
    """The pointers, which of them lie inside, and the other operands, all in one shape."""
    coordinates = tiles_in(index)
    shape = common_shape((), *(each.shape for each in (*coordinates, *others)))
    rules.check_shape(shape)
    pointers, inside = gathers.locate(tensor, coordinates, shape)
    return pointers, inside, [stretch(other, shape) for other in others]


def _check_inside(call: Call, tensor: Tensor, inside: Tile) -> None:
    if call.checks_indices:
        check(inside, f"index out of range in {tensor.title}", index_check=True)


def _one_element(call: Call, tensor: Tensor, index: Any) -> tuple[View, list[Tile]] | None:
    """As a tile of a view, a scalar's check can be proved, or moved to launch."""
    coordinates = tiles_in(index)
    if any(each.shape for each in coordinates):
        return None
    narrow = [access.narrowed(each) for each in coordinates]
    for position, extent in zip(narrow, tensor.extents):
        _check_inside(call, tensor, is_below(position, binary("max", extent, 0)))
    return View(tensor, (1,) * len(narrow)), narrow


@builtin(
    "+.[]",
    f"<E, X, I, R>({_READ}, index: I) -> R",
    "`x[i]`, `x[(i, j)]` or `x[[i, j]]`: the element, checked. Where indices are tiles they"
    " broadcast, and it gathers.",
    _elements,
)
def _read(call: Call, tensor: Tensor, index: Any) -> Tile:
    if found := _one_element(call, tensor, index):
        return reshape(access.load(call, *found), ())
    pointers, inside, (zero,) = _located(tensor, index, constant(0, tensor.element))
    _check_inside(call, tensor, inside)
    return apply(tile.LOAD_PTR, pointers, inside, zero)


@builtin(
    "+.[]=",
    f"<E, X, I, V>({_WRITTEN}, index: I, value: V)",
    "`z[index] = value`, checked, on a shared output.",
    _elements,
)
def _write(call: Call, tensor: Tensor, index: Any, value: Tile) -> Any:
    _require_shared(call)
    if not value.shape and (found := _one_element(call, tensor, index)):
        view, position = found
        return access.store(call, view, reshape(value, view.shape), position)
    pointers, inside, (values,) = _located(tensor, index, value)
    _check_inside(call, tensor, inside)
    tile.STORE_PTR(pointers.ir, inside.ir, values.ir)
    return ()


@builtin(
    "+.gather_masked",
    f"<E, X, I, M, V, R>({_READ}, index: I, mask: M, fill: V) -> R",
    "Likewise, with `fill` outside the tensor and where the mask is false.",
    _elements,
)
@builtin(
    "+.gather",
    f"<E, X, I, R>({_READ}, index: I) -> R",
    "As `x[index]`, unchecked: elements outside the tensor are zero.",
    _elements,
)
def _gather(_: Call, tensor: Tensor, index: Any, mask: Tile = TRUE, *given: Tile) -> Tile:
    fill = given[0] if given else constant(0, tensor.element)
    pointers, inside, (mask, fill) = _located(tensor, index, mask, fill)
    return apply(tile.LOAD_PTR, pointers, binary("&", inside, mask), fill)


@builtin(
    "+.scatter_masked",
    f"<E, X, I, V, M>({_WRITTEN}, index: I, value: V, mask: M)",
    "Likewise, where the mask is true.",
    _elements,
)
@builtin(
    "+.scatter",
    f"<E, X, I, V>({_WRITTEN}, index: I, value: V)",
    "As `z[index] = value`, unchecked: elements outside the tensor are dropped. Of several writes"
    " to one element, any one wins.",
    _elements,
)
def _scatter(call: Call, tensor: Tensor, index: Any, value: Tile, mask: Tile = TRUE) -> Any:
    _require_shared(call)
    pointers, inside, (value, mask) = _located(tensor, index, value, mask)
    tile.STORE_PTR(pointers.ir, binary("&", inside, mask).ir, value.ir)
    return ()


@builtin(
    "+.atomic_add +.atomic_max +.atomic_min",
    f"<E, X, I, V, R>({_WRITTEN}, index: I, value: V) -> R",
    "As `.scatter`, but a relaxed atomic update of floats or of 32- or 64-bit integers. It yields"
    " the old values.",
    _elements,
)
def _update(call: Call, tensor: Tensor, index: Any, value: Tile) -> Tile:
    _require_shared(call)
    pointers, inside, (value,) = _located(tensor, index, value)
    return relaxed_update(call, pointers, inside, value)


# In a tile


@builtin(
    "+.[]",
    "<E, X, I, R>(tile: Tile<E, X>, index: I) -> R",
    "`tile[index]`, with the indices that a tensor takes.",
    _elements,
)
def _pick(call: Call, source: Tile, index: Any) -> Tile:
    coordinates = [access.narrowed(each) for each in tiles_in(index)]
    ones, shape = (1,) * len(coordinates), common_shape((), *(each.shape for each in coordinates))
    check_slices(call, coordinates, ones, source.shape)
    if not shape:
        element = apply(tile.EXTRACT, source, *coordinates, element=source.element, shape=ones)
        return reshape(element, ())
    flat = constant(0)
    for position, extent in zip(coordinates, source.shape):
        flat = binary("+", binary("*", flat, extent), position)
    line, places = (reshape(each, (math.prod(each.shape),)) for each in (source, flat))
    return reshape(_taken(line, places, 0), shape)


def _taken(source: Tile, places: Tile, axis: int) -> Tile:
    return apply(tile.TAKE, source, places, element=source.element, shape=places.shape, axis=axis)


def _taken_shape(site: Site) -> None:
    axis = site.constant(site.nodes[2])

    def decide(extents: Shape, given: Shape) -> None:
        others = [pair for k, pair in enumerate(zip(extents, given)) if k != axis]
        if len(extents) != len(given) or any(n not in (1, extent) for extent, n in others):
            raise site.invalid(1, f"on other axes, it must stretch to {list(extents)}")
        site.decide("R", tuple(given[k] if k == axis else n for k, n in enumerate(extents)))

    if axis is not None:
        site.when_known("X S", decide)


@builtin(
    "+take_along +.take_along",
    "<E, X, I: Integer, S, R>(tile: Tile<E, X>, index: Tile<I, S>, axis: i32) -> Tile<E, R>",
    "The elements at these positions along the axis, checked, as `torch.gather` takes them.",
    _taken_shape,
)
def _take_along(call: Call, source: Tile, index: Tile, axis: Tile) -> Tile:
    along, places = call.axis(axis, 2, len(source.shape)), access.narrowed(index)
    check_slice(call, along, places, source.shape[along], call.place_of(1))
    return _taken(source, stretch(places, call.shape), along)


# By tile


@builtin(
    "+.load_masked",
    f"<E, X, S, M>({_READ}, shape: Shape<S>, {INDEX}, mask: M, fill: E) -> Tile<E, S>",
    "As `.load_tile`, with `fill` outside the tensor and where the mask is false.",
    _mask,
)
def _load_masked(
    call: Call, tensor: Tensor, _: Any, index: Sequence[Tile], mask: Tile, fill: Tile
) -> Tile:
    view = access.make_view(call, tensor, call["S"])
    loaded, mask = access.load(call, view, index), stretch(mask, view.shape)
    is_zero = fill.value is None and repr(fill.constant) in ("0", "0.0")
    for axis, size in enumerate(() if is_zero else view.shape):
        count = _count_inside(index[axis], size, tensor.extents[axis])
        inside = binary("<", apply(tile.IOTA, element=I32, shape=(size,)), count)
        mask = binary("&", mask, reshape(inside, gathers.column(view.shape, axis)))
    return select(mask, loaded, stretch(fill, view.shape))


def _count_inside(index: Tile, size: int, extent: Tile) -> Tile:
    """Of a tile's elements along one axis. As a scalar, it spares each a comparison in 64 bits."""
    room = binary("-", convert(extent, I64), binary("*", convert(index, I64), size))
    count = convert(binary("max", binary("min", room, size), 0), I32)
    return select(binary("<", index, 0), constant(0), count)


@builtin(
    "+.store_at",
    f"<E, X, S>({_WRITTEN}, tile: Tile<E, S>, {INDEX})",
    "The inverse of `.load_tile`, on a shared output.",
)
def _store_at(call: Call, tensor: Tensor, value: Tile, index: Sequence[Tile]) -> Any:
    _require_shared(call)
    return access.store(call, access.make_view(call, tensor, value.shape), value, index)


@builtin(
    "+.store_masked",
    "<E, S, M>(z: &mut Tensor<E, S>, tile: Tile<E, S>, mask: M)",
    "As `.store`, where the mask is true.",
    _mask,
)
def _store_masked(call: Call, tensor: Tensor, value: Tile, mask: Tile) -> Any:
    view, index = access.own_tile(call, tensor, value.shape)
    return _scatter_along(view, index, value, mask)


@builtin(
    "+.gather_tile",
    f"<E, X, S, I>({_READ}, shape: Shape<S>, index: I) -> Tile<E, S>",
    "As `.load_tile`, but the index is a tuple, in which a rank-1 tile lists the elements along"
    " its axis: `x.gather_tile(shape![M, N], (rows, j))`.",
    _tile_index,
)
def _gather_tile(call: Call, tensor: Tensor, _: Any, index: Any) -> Tile:
    view = access.make_view(call, tensor, call["S"])
    return gathers.load(view, gathers.coordinates(tiles_in(index), view.shape, view.shape))


@builtin(
    "+.scatter_tile",
    f"<E, X, S, I>({_WRITTEN}, tile: Tile<E, S>, index: I)",
    "The inverse, on a shared output.",
    _tile_index,
)
def _scatter_tile(call: Call, tensor: Tensor, value: Tile, index: Any) -> Any:
    _require_shared(call)
    return _scatter_along(access.make_view(call, tensor, value.shape), tiles_in(index), value, TRUE)


def _scatter_along(view: View, index: Sequence[Tile], value: Tile, mask: Tile) -> Any:
    pointers, inside = gathers.addresses(view, gathers.coordinates(index, view.shape, view.shape))
    tile.STORE_PTR(pointers.ir, binary("&", inside, mask).ir, value.ir)
    return ()


# Slices


@builtin(
    "+.slice",
    f"<E, X, R>({_READ}, axis: i32, start: i32, length: i32) -> &Tensor<E, R>",
    "`length` elements along the axis, from `start`. If that fails its check, it is empty.",
    _sliced,
)
def _slice(call: Call, tensor: Tensor, axis: Tile, start: Tile, length: Tile) -> Tensor:
    along = call.axis(axis, 1, len(tensor.extents))
    if call.checks_indices:
        extent = binary("max", tensor.extents[along], 0)
        tests = [
            is_below(start, extent, or_equal=True),
            is_below(length, binary("-", extent, start), or_equal=True),
        ]
        for test in tests:
            message = f"slice out of range on axis {along} of {tensor.title}"
            check(test, message, index_check=True)
            length = select(test, length, constant(0))
    distance = binary("*", convert(start, I64), convert(tensor.strides[along], I64))
    base = apply(tile.OFFSET, tensor.base, distance, element=POINTER, scale=tensor.element.bytes)
    extents = (*tensor.extents[:along], length, *tensor.extents[along + 1 :])
    return tensor._replace(base=base, extents=extents, title=Title(f"a slice of {tensor.title}"))


@builtin(
    "+.slice_mut",
    f"<E, X, R>({_WRITTEN}, axis: i32, start: i32, length: i32) -> &mut Tensor<E, R>",
    "Likewise, of a shared output.",
    _sliced,
)
def _slice_mut(call: Call, tensor: Tensor, *extent: Tile) -> Tensor:
    _require_shared(call)
    return _slice(call, tensor, *extent)


@builtin(
    "+.[..]",
    f"<E, X, R>({_READ}, range: Range<i32>) -> Tensor<E, R>",
    "`x[start..stop]`, where either end may be left out: a slice along the first axis. Only that"
    " of a shared output is writable.",
    _sliced,
)
def _slice_range(call: Call, tensor: Tensor, span: Span | Tile) -> Tensor:
    if isinstance(span, Tile):  # the start of a range with no end
        span = Span(span, tensor.extents[0], constant(1))
    rules.require(span.step.constant == 1 and span.base is None, "the range must be a plain one")
    length = binary("+", binary("-", span.stop, span.start), int(span.inclusive))
    return _slice(call, tensor, constant(0), span.start, length)
