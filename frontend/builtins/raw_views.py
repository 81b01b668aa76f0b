"""Strided, gathering and atomic views (`cutile::tileir`)"""

from collections.abc import Sequence
from typing import Any

from tilery.dialect import rules, tile
from tilery.frontend import terms
from tilery.frontend.builtins import access, pointers
from tilery.frontend.builtins.access import ORDER
from tilery.frontend.builtins.table import Call, Site, builtin
from tilery.frontend.builtins.views import INDEX, reordered
from tilery.frontend.emission import gathers
from tilery.frontend.emission.values import Tensor, Tile, View
from tilery.frontend.inference.broadcasting import shape_of

_CUT = "x: &Tensor<E, X>, tile: Shape<S>, padding: padding::Mode"
_LOADED = f"token: Token, {ORDER}) -> (Tile<E, S>, Token)"
_RAW = f"index: I, token: Option<Token>, {ORDER}, tma: tma::Mode, latency: Option<i32>"
_INBOUNDS = "inbounds: [bool; S.len()]"
_UPDATE = f"view: &V, tile: Tile<E, S>, index: I, mode: atomic::Mode, {ORDER}, token: Option<Token>"
_VIEWS = (
    *("Partition", "PartitionMut", "BoundedPartition", "BoundedPartitionMut"),
    *("MappedPartitionMut", "StridedView", "GatherScatterView"),
)


def _coordinates(call: Call, view: View, index: Sequence[Tile]) -> list[Tile]:
    """Of the tile's elements, along each axis."""
    if view.steps is None:
        index = access.in_tensor(call, view, list(map(access.narrowed, index)), checked=False)
    return gathers.coordinates(index, view.steps or view.shape, view.shape)


@builtin(
    "make_strided_view",
    f"<E, X, S, T, I>({_CUT}) -> StridedView<E, S, T, I>",
    "Tiles that start `T` elements apart. Tile axis `i` runs along tensor axis `I[i]`.",
)
def _strided_view(call: Call, tensor: Tensor, _: Any, padding: str) -> View:
    rules.require(len(call["T"]) == len(call["S"]), "it needs a stride for each axis")
    view = access.make_view(call, reordered(tensor, call["I"]), call["S"], padding)
    return view._replace(steps=call["T"])


@builtin(
    "load_strided_view_tko",
    f"<E, S, T, I>(view: &StridedView<E, S, T, I>, {INDEX}, {_LOADED}",
    "A tile of it, padded outside the tensor.",
)
def _load(
    call: Call, view: View, index: Sequence[Tile], _: Any, ordering: str, scope: str, *__: Any
) -> Any:
    order = access.ordered("load", ordering, scope)
    if view.steps is None:
        return access.load(call, view, list(map(access.narrowed, index)), **order), ()
    return gathers.load(view, _coordinates(call, view, index), **order), ()


@builtin(
    "make_gather_scatter_view",
    f"<E, X, S, D>({_CUT}) -> GatherScatterView<E, S, D>",
    "Tiles whose axis `D` is gathered.",
)
def _gather_view(call: Call, tensor: Tensor, _: Any, padding: str) -> View:
    rules.require(0 <= call["D"] < len(call["S"]), f"the tile has no axis {call['D']}")
    view = access.make_view(call, tensor, call["S"], padding)
    return view._replace(steps=(1,) * len(view.shape))


@builtin(
    "load_gather_scatter_view_tko",
    "<E, const S: [i32; 2], D>(view: &GatherScatterView<E, S, D>, sparse: Tile<i32, {[S[D]]}>,"
    f" dense: i32, {_LOADED}",
    "`sparse` counts elements along axis `D`; `dense` counts tiles along the other.",
)
def _load_gathered(call: Call, view: View, sparse: Tile, dense: Tile, *rest: Any) -> Any:
    index = [sparse, dense][:: -1 if call["D"] else 1]
    return _load(call, view._replace(steps=view.shape), index, *rest)


def _any_view(site: Site) -> None:
    """The view gives the tile's type. The index has an integer for each axis, but for a gathered
    axis a tile of them."""
    generics = site.callee.generics
    view = terms.referent(generics["V"])
    if terms.head(view) not in _VIEWS:
        raise site.invalid(0, "expected a partition, or a strided or gathering view")
    element, shape, *rest = terms.arguments(view)
    if not (
        site.unifier.unify(generics["E"], element) and site.unifier.unify(generics["S"], shape)
    ):
        raise site.invalid(0, f"its tiles are `{terms.show(terms.Type('Tile', (element, shape)))}`")
    position = site.position_of("I")
    shapes = [shape_of(part) or terms.dims(()) for part in site.index_parts(position)]

    def check() -> None:
        lengths = terms.arguments(terms.resolve(shape))
        gathered = terms.follow(rest[0]) if terms.head(view) == "GatherScatterView" else None
        wanted = [terms.dims([n] if axis == gathered else []) for axis, n in enumerate(lengths)]
        if len(wanted) != len(shapes) or not all(map(site.unifier.unify, wanted, shapes)):
            advice = "an integer for each axis, or for a gathered one a tile of that axis's length"
            raise site.invalid(position, f"expected {advice}")

    site.unifier.when_known([view], check)


builtin(
    "load_view_raw",
    f"<E, S, V, I>(view: &V, {_RAW}, {_INBOUNDS}, shape: Shape<S>) -> (Tile<E, S>, Token)",
    "A tile of any view, padded outside the tensor whatever `inbounds` promises. Every index of a"
    " gathering view counts elements.",
    _any_view,
)(_load)


@builtin(
    "load_view_tko_valid_check",
    f"<E, S, V, I>(view: &V, {_RAW}, {_INBOUNDS}, shape: Shape<S>, valid_check: bool)"
    " -> (Tile<E, S>, Token)",
    "As `load_view_raw`. `valid_check` is for `sm_107`, and must be false.",
    _any_view,
)
def _load_validated(call: Call, *values: Any) -> Any:
    position = len(values) - 1
    if call.constant(values[position], position):
        raise call.place_of(position).unsupported("TMA's check of the data", "use `load_view_raw`")
    return _load(call, *values)


def _needs_unsafe_unless_mutable(call: Call) -> None:
    if not terms.head(terms.referent(call["V"])).endswith("Mut"):
        call.require_unsafe("it writes through a view that is not mutable")


@builtin(
    "store_view_raw",
    f"<E, S, V, I>(view: &V, tile: Tile<E, S>, {_RAW}, {_INBOUNDS}) -> Token",
    "Writes a tile of any view. Unless that is mutable, it needs `unsafe`.",
    _any_view,
)
def _store(
    call: Call,
    view: View,
    value: Tile,
    index: Sequence[Tile],
    _: Any,
    ordering: str,
    scope: str,
    *__: Any,
) -> Any:
    _needs_unsafe_unless_mutable(call)
    order = access.ordered("store", ordering, scope)
    if view.steps is None:
        return access.store(call, view, value, list(map(access.narrowed, index)), **order)
    addresses, mask = gathers.addresses(view, _coordinates(call, view, index))
    tile.STORE_PTR(addresses.ir, mask.ir, value.ir, **order)
    return ()


@builtin(
    "atomic_red_view_tko",
    f"<E, S>(view: &mut PartitionMut<E, S>, tile: Tile<E, S>, {INDEX}, mode: atomic::Mode,"
    f" {ORDER}) -> Token",
    "As `atomic_rmw_tko`, on a tile of a partition.",
)
def _update(call: Call, view: View, value: Tile, index: Sequence[Tile], *modes: Any) -> Any:
    addresses, mask = gathers.addresses(view, _coordinates(call, view, index))
    mode, ordering, scope = modes[:3]
    pointers.update(call, addresses, value, mode, ordering, scope, (mask,))
    return ()


@builtin(
    "atomic_red_view_tko_with_inbounds",
    f"<E, S, V, I>({_UPDATE}, {_INBOUNDS}) -> Token",
    "Likewise.",
    _any_view,
)
@builtin(
    "atomic_red_view_raw",
    f"<E, S, V, I>({_UPDATE}) -> Token",
    "The same on any view, as for `store_view_raw`.",
    _any_view,
)
def _update_any(call: Call, *values: Any) -> Any:
    _needs_unsafe_unless_mutable(call)
    return _update(call, *values)
