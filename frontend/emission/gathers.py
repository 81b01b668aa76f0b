"""Accesses that `load_view` cannot express, as tiles of pointers. Both front ends use them."""

import math
from collections.abc import Sequence
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import BOOL, I64, POINTER
from tilery.frontend.emission.arithmetic import binary, convert, is_below
from tilery.frontend.emission.values import Tile, View, apply, broadcast, constant, reshape

_PADDINGS = {
    "zero": 0,
    "neg_zero": -0.0,
    "nan": math.nan,
    "pos_inf": math.inf,
    "neg_inf": -math.inf,
}


def run(index: Tile, step: int, length: int) -> Tile:
    """The coordinates of a tile along one axis. In 64 bits, no index wraps back into range."""
    first = binary("*", convert(index, I64), step)
    return binary("+", apply(tile.IOTA, element=I64, shape=(length,)), first)


def addresses(view: View, coordinates: Sequence[Tile]) -> tuple[Tile, Tile]:
    """The pointers to the elements at these coordinates, and which lie inside the tensor."""
    tensor, shape, scale = view.tensor, view.shape, view.tensor.element.bytes
    pointers, mask = broadcast(tensor.base, shape), constant(1, BOOL, shape)
    for axis, along in enumerate(coordinates):
        column = tuple(extent if k == axis else 1 for k, extent in enumerate(shape))
        along = broadcast(reshape(convert(along, I64), column), shape)
        extent = convert(binary("max", tensor.extents[axis], 0), I64)
        mask = binary("&", mask, is_below(along, extent))
        distance = binary("*", along, convert(tensor.strides[axis], I64))
        pointers = apply(tile.OFFSET, pointers, distance, element=POINTER, scale=scale)
    return pointers, mask


def load(view: View, coordinates: Sequence[Tile], **order: Any) -> Tile:
    """The elements at these coordinates, with the view's padding outside the tensor."""
    element, padding = view.tensor.element, _PADDINGS[view.padding]
    holds = view.padding == "zero" or (
        element.is_float and repr(element.fit(padding)) == repr(padding)
    )
    rules.require(holds, f"{element} cannot hold the padding `{view.padding}`")
    fill = constant(padding, element, view.shape)
    return apply(tile.LOAD_PTR, *addresses(view, coordinates), fill, **order)
