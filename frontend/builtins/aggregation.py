"""Tensors that blocks only combine into"""

from collections.abc import Sequence
from typing import Any

from tilery.frontend.annotations import AGGREGATIONS
from tilery.frontend.builtins import access
from tilery.frontend.builtins.pointers import relaxed_update
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.builtins.views import INDEX
from tilery.frontend.emission import gathers
from tilery.frontend.emission.values import Tensor, Tile, View


def _partition(call: Call, tensor: Tensor, _: Any) -> View:
    return access.make_view(call, tensor, call["S"])


def _combine(call: Call, view: View, index: Sequence[Tile], value: Tile) -> Any:
    located = access.in_tensor(call, view, index, checked=True)
    pointers, inside = gathers.addresses(view, gathers.coordinates(located, view.shape, view.shape))
    relaxed_update(call, pointers, inside, value)
    return ()


for kind in AGGREGATIONS:
    builtin(
        ".partition",
        f"<S, E, X>(z: &{kind}Tensor<E, X>, tile: Shape<S>) -> {kind}Partition<E, S>",
        "Its tiles.",
    )(_partition)
    builtin(
        f".atomic_{kind.lower()}",
        f"<E, S>(view: &{kind}Partition<E, S>, {INDEX}, tile: Tile<E, S>) -> Token",
        "A relaxed atomic update of a tile. The index is checked.",
    )(_combine)
