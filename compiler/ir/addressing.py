"""What a memory access touches, and the pointers and mask that a view access stands for."""

import math
from collections.abc import Sequence

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.traversal import constant_value, is_unused, view_parts
from tilery.dialect.types import TileType, type_of

VIEW_ACCESSES = (tile.LOAD_VIEW, tile.STORE_VIEW)
LOADS = (tile.LOAD_VIEW, tile.LOAD_PTR)
STORES = (tile.STORE_VIEW, tile.STORE_PTR)
ACCESSES = (*LOADS, *STORES, tile.ATOMIC_RMW, tile.ATOMIC_CAS)

PADDINGS = {"zero": 0, "neg_zero": -0.0, "nan": math.nan, "pos_inf": math.inf, "neg_inf": -math.inf}


def accessed(op: ir.Operation) -> ir.Value:
    """The tile that an access reads or writes."""
    row = OPS[op.name]
    return op.result if row.has_result else op.operands[row.operands.index("value")]


def indices_of(op: ir.Operation) -> list[ir.Value]:
    """The tile indices of a view access."""
    return list(op.operands)[len(OPS[op.name].operands) - 1 :]


def unit_axis(op: ir.Operation) -> int | None:
    """The axis along which a view access is known to be contiguous."""
    strides, shape = view_parts(op.operands[0])[2], type_of(accessed(op)).shape
    units = [axis for axis, stride in enumerate(strides) if constant_value(stride) == 1]
    return max(reversed(units), key=shape.__getitem__, default=None)


def is_ordered(op: ir.Operation) -> bool:
    """Whether other blocks may rely on when the access happens."""
    return bool(attributes_of(op)["ordering"] != "weak")


def is_mere_update(op: ir.Operation) -> bool:
    """Whether the op is an atomic update that orders nothing and whose result nobody sees."""
    is_update = OPS.get(op.name) is tile.ATOMIC_RMW and is_unused(op.result)
    return is_update and attributes_of(op)["ordering"] in ("weak", "relaxed")


def splat(number: float, like: ir.Value) -> ir.Value:
    return builder.constant(number, type_of(like))


def along(value: ir.Value, axis: int, rank: int) -> ir.Value:
    """A rank-1 tile, laid along one axis of several."""
    size = type_of(value).size
    return builder.reshape(value, tuple(size if k == axis else 1 for k in range(rank)))


def iota(size: int) -> ir.Value:
    return tile.IOTA(result=TileType((size,), I32))


def together(*values: ir.Value) -> list[ir.Value]:
    """Broadcasts scalars and tiles of one rank to their common shape."""
    shapes = [shape for value in values if (shape := type_of(value).shape)]
    common = tuple(map(max, zip(*shapes)))
    return [builder.broadcast(value, common) for value in values]


def both(a: ir.Value, b: ir.Value) -> ir.Value:
    return tile.ANDI(*together(a, b))


def less(a: ir.Value, b: ir.Value, unsigned: bool = False) -> ir.Value:
    return tile.CMPI(*together(a, b), predicate="less_than", unsigned=unsigned)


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
    data, rank = type_of(accessed(op)), len(indices)
    pointers, unit = view[0], unit_axis(op)
    for axis in sorted(range(rank), key=lambda axis: axis == unit):
        extent, stride, size = view[1 + axis], view[1 + rank + axis], data.shape[axis]
        index = coordinate = indices[axis]
        # Only an index in range has coordinates that do not wrap.
        inside = less(index, tile_count(extent, size), unsigned=True)
        if size > 1:
            coordinate = tile.ADDI(*together(tile.MULI(index, splat(size, index)), positions[axis]))
            inside = both(inside, less(coordinate, extent))
        if axis != unit:
            coordinate = tile.MULI(*together(_widened(coordinate), _widened(stride)))
        pointers = tile.OFFSET(*together(pointers, coordinate), scale=data.element.bytes)
        mask = both(mask, inside)
    attributes = attributes_of(op)
    if stored is not None:
        return tile.STORE_PTR(*together(pointers, mask, stored), **attributes)
    pointers, mask = together(pointers, mask)
    filled = data.with_shape(type_of(mask).shape)
    fill = builder.constant(PADDINGS[attributes.pop("padding")], filled)
    return tile.LOAD_PTR(pointers, mask, fill, **attributes)


def _widened(value: ir.Value) -> ir.Value:
    return tile.EXTI(value, result=type_of(value).with_element(I64))
