"""Accesses that `load_view` cannot express, as tiles of pointers. Both front ends use them."""

import math
from collections.abc import Sequence
from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import BOOL, I64, POINTER
from tilery.frontend.emission.arithmetic import binary, convert, is_below
from tilery.frontend.emission.values import (
    Shape,
    Tensor,
    Tile,
    View,
    apply,
    broadcast,
    constant,
    reshape,
    stretch,
)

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


def coordinates(index: Sequence[Tile], steps: Shape, shape: Shape) -> list[Tile]:
    """Of a tile along each axis. An index that is itself a tile lists them already."""
    return [i if i.shape else run(i, step, length) for i, step, length in zip(index, steps, shape)]


def column(shape: Shape, axis: int) -> Shape:
    """The shape, with an extent of 1 along every other axis."""
    return tuple(extent if k == axis else 1 for k, extent in enumerate(shape))


def addresses(view: View, coordinates: Sequence[Tile]) -> tuple[Tile, Tile]:
    """As `locate`, for every combination of the coordinates along each axis."""
    wide = (convert(along, I64) for along in coordinates)
    columns = [reshape(along, column(view.shape, axis)) for axis, along in enumerate(wide)]
    return locate(view.tensor, columns, view.shape)


def locate(tensor: Tensor, coordinates: Sequence[Tile], shape: Shape) -> tuple[Tile, Tile]:
    """The pointers to the elements at these coordinates, which broadcast to the shape, and which
    of them lie inside the tensor."""
    scale = tensor.element.bytes
    pointers, mask = broadcast(tensor.base, shape), constant(1, BOOL, shape)
    for axis, along in enumerate(coordinates):
        along = stretch(convert(along, I64), shape)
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
