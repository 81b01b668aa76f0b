"""Strided, gathering and atomic views (`cutile::tileir`)"""

from collections.abc import Sequence
from typing import Any

from tilery.dialect import rules
from tilery.frontend.builtins import access, pointers
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.builtins.views import INDEX, ORDER, reordered
from tilery.frontend.emission import gathers
from tilery.frontend.emission.values import Tensor, Tile, View

_CUT = "x: &Tensor<E, X>, tile: Shape<S>, padding: padding::Mode"
_LOADED = f"token: Token, {ORDER}) -> (Tile<E, S>, Token)"


def _load(view: View, coordinates: Sequence[Tile], ordering: str, scope: str) -> Any:
    return gathers.load(view, coordinates, **access.ordered("load", ordering, scope)), ()


@builtin(
    "make_strided_view",
    f"<E, X, S, T, I>({_CUT}) -> StridedView<E, S, T, I>",
    "Tiles that start `T` elements apart. Tile axis `i` runs along tensor axis `I[i]`.",
)
def _strided_view(call: Call, tensor: Tensor, _: Any, padding: str) -> View:
    rules.require(len(call["T"]) == len(call["S"]), "it needs a stride for each axis")
    return access.make_view(call, reordered(tensor, call["I"]), call["S"], padding)


@builtin(
    "load_strided_view_tko",
    f"<E, S, T, I>(view: &StridedView<E, S, T, I>, {INDEX}, {_LOADED}",
    "A tile of it, padded outside the tensor.",
)
def _load_strided(call: Call, view: View, index: Sequence[Tile], _: Any, *order: str) -> Any:
    return _load(view, [gathers.run(*axis) for axis in zip(index, call["T"], view.shape)], *order)


@builtin(
    "make_gather_scatter_view",
    f"<E, X, const S: [i32; 2], D>({_CUT}) -> GatherScatterView<E, S, D>",
    "Tiles whose axis `D` is gathered.",
)
def _gather_view(call: Call, tensor: Tensor, _: Any, padding: str) -> View:
    rules.require(call["D"] in (0, 1), "the sparse axis is 0 or 1")
    return access.make_view(call, tensor, call["S"], padding)


@builtin(
    "load_gather_scatter_view_tko",
    "<E, S, D>(view: &GatherScatterView<E, S, D>, sparse: Tile<i32, {[S[D]]}>, dense: i32,"
    f" {_LOADED}",
    "`sparse` counts elements along axis `D`; `dense` counts tiles along the other.",
)
def _load_gathered(call: Call, view: View, sparse: Tile, dense: Tile, _: Any, *order: str) -> Any:
    length = view.shape[1 - call["D"]]
    coordinates = [sparse, gathers.run(dense, length, length)]
    return _load(view, coordinates[:: -1 if call["D"] else 1], *order)


@builtin(
    "atomic_red_view_tko",
    f"<E, S>(view: &mut PartitionMut<E, S>, tile: Tile<E, S>, {INDEX}, mode: atomic::Mode,"
    f" {ORDER}) -> Token",
    "As `atomic_rmw_tko`, on a tile of a partition.",
)
def _reduce_into(call: Call, view: View, value: Tile, index: Sequence[Tile], *modes: str) -> Any:
    index = access.in_tensor(call, view, index, checked=False)
    addresses, mask = gathers.addresses(
        view, [gathers.run(i, n, n) for i, n in zip(index, view.shape)]
    )
    mode, ordering, scope = modes
    pointers.update(call, addresses, value, mode, ordering, scope, (mask,))
    return ()
