"""Index arithmetic on tiles, and the pointers and mask that a view access stands for."""

import json
import math
from collections.abc import Sequence

from mlir import ir

from tilery.compiler.ir.views import MemoryOp
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64, Element
from tilery.dialect.types import TileType, type_of

PADDINGS = {"zero": 0, "neg_zero": -0.0, "nan": math.nan, "pos_inf": math.inf, "neg_inf": -math.inf}


def splat(number: float, like: ir.Value) -> ir.Value:
    """A constant of another value's type."""
    return builder.constant(number, type_of(like))


def along(value: ir.Value, axis: int, rank: int) -> ir.Value:
    """A rank-1 tile, laid along one axis of several."""
    size = type_of(value).size
    return builder.reshape(value, tuple(size if k == axis else 1 for k in range(rank)))


def iota(size: int) -> ir.Value:
    """0, 1, 2 and so on, as `i32`."""
    return tile.IOTA(result=TileType((size,), I32))


def together(*values: ir.Value) -> list[ir.Value]:
    """Broadcasts scalars and tiles of one rank to their common shape."""
    shapes = [shape for value in values if (shape := type_of(value).shape)]
    common = tuple(map(max, zip(*shapes)))
    return [builder.broadcast(value, common) for value in values]


def both(a: ir.Value, b: ir.Value) -> ir.Value:
    """The conjunction of two masks, broadcast together."""
    return tile.ANDI(*together(a, b))


def negated(mask: ir.Value) -> ir.Value:
    """True where the mask is false."""
    return tile.XORI(mask, splat(True, mask))


def less(a: ir.Value, b: ir.Value, unsigned: bool = False) -> ir.Value:
    """`a < b`, broadcast together."""
    return tile.CMPI(*together(a, b), predicate="less_than", unsigned=unsigned)


def is_at(position: ir.Value, shape: tuple[int, ...], axis: int) -> ir.Value:
    """A mask of this shape, which is true where the index along the axis equals the scalar."""
    places = along(iota(shape[axis]), axis, len(shape))
    return builder.broadcast(tile.CMPI(*together(places, position), predicate="equal"), shape)


def tile_count(extent: ir.Value, size: int) -> ir.Value:
    """How many tiles of this size cover a view's extent."""
    extent = tile.MAXI(extent, splat(0, extent))
    return extent if size == 1 else tile.DIVI(extent, splat(size, extent), rounding="positive_inf")


def access_by_pointers(
    op: ir.Operation,
    view: Sequence[ir.Value],
    indices: Sequence[ir.Value],
    positions: Sequence[ir.Value],
    mask: ir.Value,
    stored: ir.Value | None,
) -> ir.Value:
    """Does the view access `op` as a gather or scatter, where `mask` holds.

    `view` is a base, extents and strides, and `positions` are the coordinates within the tile
    along each axis. All are scalars, or tiles of one rank that broadcast together. Each axis is
    worked out at its own small shape, and the contiguous one is added last.
    """
    data, rank = MemoryOp(op).type, len(indices)
    pointers, unit = view[0], MemoryOp(op).unit_axis
    for axis in sorted(range(rank), key=lambda axis: axis == unit):
        extent, stride, size = view[1 + axis], view[1 + rank + axis], data.shape[axis]
        index = coordinate = indices[axis]
        # Only an index in range has coordinates that do not wrap.
        inside = less(index, tile_count(extent, size), unsigned=True)
        if size > 1:
            coordinate = tile.ADDI(*together(tile.MULI(index, splat(size, index)), positions[axis]))
            inside = both(inside, less(coordinate, extent))
        if axis != unit:
            coordinate = tile.MULI(*together(resized(coordinate, I64), resized(stride, I64)))
        pointers = tile.OFFSET(*together(pointers, coordinate), scale=data.element.bytes)
        mask = both(mask, inside)
    attributes = attributes_of(op)
    if stored is not None:
        return tile.STORE_PTR(*together(pointers, mask, stored), **attributes)
    pointers, mask = together(pointers, mask)
    filled = data.with_shape(type_of(mask).shape)
    fill = builder.constant(PADDINGS[attributes.pop("padding")], filled)
    return tile.LOAD_PTR(pointers, mask, fill, **attributes)


def at_launch(expression: Expr) -> ir.Value:
    """An `i32` that the host works out."""
    if isinstance(expression, int):
        return builder.i32(expression)
    return block_ops.LAUNCH_VALUE(expression=json.dumps(expression))


def slice_along(value: ir.Value, axis: int, count: int, index: ir.Value) -> ir.Value:
    """One of `count` equal slices of the tile."""
    kind = type_of(value)
    shape, indices = list(kind.shape), [builder.i32(0)] * len(kind.shape)
    shape[axis] //= count
    indices[axis] = index
    return tile.EXTRACT(value, *indices, result=kind.with_shape(tuple(shape)))


def resized(value: ir.Value, element: Element, unsigned: bool = False) -> ir.Value:
    """A tile of integers, as integers of this type."""
    source, result = type_of(value), type_of(value).with_element(element)
    if result.element.bits > source.element.bits:
        return tile.EXTI(value, result=result, unsigned=unsigned)
    return value if result.element is source.element else tile.TRUNCI(value, result=result)
