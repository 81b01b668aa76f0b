"""`drop-padding`: leave out the part of each `wgmma` that only works on padding.

Tiles are powers of two, so a head of 96 lies in a tile of 128. Where the views' extents show it:

    depth=96      both operands are zero from K = 96 on, so those steps add nothing
    columns=96    no store keeps the product's columns from 96 on, so they are not made

A fill whose tile serves only such a multiply then neither loads those columns nor keeps room
for them.
"""

import math
from typing import NamedTuple

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import decided
from tilery.compiler.analysis.boxes import load_boxes
from tilery.compiler.analysis.index_bits import axis_image
from tilery.compiler.analysis.multiplies import producer_rings, slot_of
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import SPREADS, Allocation, MemoryOp, Multiply
from tilery.compiler.layouts.algebra import Bases, apply, axis_bits, offset_of
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import MAX_WARPS, SWIZZLE_PERIOD, VECTOR_BYTES, WARP_THREADS, tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.contract.demands import PADDING_STEP
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, users, view_parts
from tilery.dialect.types import SharedLayout, type_of

_KEEPING_PLACES = (
    *SPREADS,
    tile.REDUCE,
    *(block_ops.CONVERT_LAYOUT, block_ops.MMA_WAIT, block_ops.CLUSTER_SUM),
)


class _Columns(NamedTuple):
    """Where a product's columns lie in a tile that is computed from it."""

    value: ir.Value
    axis: int
    places: range
    """Along that axis. In a slice, some of them may lie outside."""


def drop_padding(kernel: Kernel) -> None:
    """Sets `depth` and `columns` on multiplies, and `live` on fills."""
    multiplies = [each for each in Multiply.all_in(kernel.body) if each.instruction.is_asynchronous]
    facts = Facts(kernel)
    for multiply in multiplies:
        *_, depth, columns = type_of(multiply.rhs).shape
        used = max(_zero_from(facts, multiply.factor(side), side) for side in Side)
        if (used := _rounded(used)) < depth:
            multiply.depth = used
            notes.record(multiply.op, "multiply", f"only the first {used} along K are not padding")
        if (kept := _rounded(_dead_from(facts, multiply.result))) < columns:
            multiply.columns = kept
            notes.record(multiply.op, "multiply", f"only the first {kept} columns are ever stored")
            _shorten_fills(kernel, multiply)


def _rounded(extent: int) -> int:
    return max(1, -(-extent // PADDING_STEP)) * PADDING_STEP


def _zero_from(facts: Facts, operand: ir.Value, side: Side) -> int:
    """From where along K the operand is all zero."""
    shape = type_of(operand).shape
    fills, axis = _fills_behind(operand, side.depth(shape))
    return max((_inside(facts, fill, axis) for fill in fills), default=shape[side.depth_axis])


def _dead_from(facts: Facts, product: ir.Value) -> int:
    """From which column on nothing of the tile reaches memory."""
    shape, kept = type_of(product).shape, 0
    pending = [_Columns(product, len(shape) - 1, range(shape[-1]))]
    for columns in pending:
        for use in columns.value.uses:
            op, position = use.owner.operation, use.operand_number
            if tile.STORE_VIEW.matches(op):
                kept = max(kept, _inside(facts, MemoryOp(op), columns.axis) - columns.places.start)
            elif (reached := _reached(op, position, columns)) is None:
                return shape[-1]
            else:
                pending += [each for each in reached if each not in pending]
    return kept


def _inside(facts: Facts, access: MemoryOp, axis: int) -> int:
    """The most elements along the axis that can lie within the access's view."""
    extent = view_parts(access.view)[1][axis]
    return min(access.type.shape[axis], facts.range(extent)[1])


def _reached(op: ir.Operation, position: int, columns: _Columns) -> list[_Columns] | None:
    """Where the op puts the columns that its operand holds; None if they mix with one another."""
    row, (value, axis, places) = OPS.get(op.name), columns
    if row is None:
        return [_Columns(receiver, axis, places) for receiver in receivers(op)[position]]
    if row is block_ops.MMA_START:
        return [_Columns(op.result, axis, places)] if row.operands[position] == "acc" else None
    if row is tile.CAT:
        is_along = attributes_of(op)["axis"] == axis
        return _moved(columns, op.result, is_along * position * type_of(value).shape[axis])
    if row is tile.EXTRACT:
        index, size = constant_value(op.operands[1 + axis]), type_of(op.result).shape[axis]
        if index is None:
            return None
        return _moved(columns, op.result, -(int(index) * size % type_of(value).shape[axis]))
    if row is tile.ASSUME or not (row.elementwise or row in _KEEPING_PLACES):
        return None
    image = axis_image(op, position, axis)
    return None if image is None else [_Columns(op.result, image, places)]


def _moved(columns: _Columns, result: ir.Value, by: int) -> list[_Columns]:
    """The columns, so much further along their axis in the result, unless all then lie outside."""
    start, stop = columns.places.start + by, columns.places.stop + by
    overlaps = stop > 0 and start < type_of(result).shape[columns.axis]
    return [_Columns(result, columns.axis, range(start, stop))] if overlaps else []


def _fills_behind(buffer: ir.Value, bits: Bases) -> tuple[list[MemoryOp], int]:
    """The fills of a buffer's ring, and the axis of theirs that these bits of its index make up.

    No fills, unless all load one tile of a view, and the bits are one whole axis of it.
    """
    ring, seen = Allocation.behind(buffer), type_of(buffer)
    if ring is None or not isinstance(seen.layout, SharedLayout):
        return [], 0
    slot, fills = type_of(ring.result), ring.fills
    are_tiles = all(fill.view and fill.parts == 1 and not fill.in_elements for fill in fills)
    if seen.bytes != slot.bytes or not are_tiles:
        return [], 0
    assert isinstance(slot.layout, SharedLayout)
    own = tuple(apply(slot.layout.offsets, offset_of(seen.layout, bit)) for bit in bits)
    axes = [axis for axis in range(len(slot.shape)) if axis_bits(slot.shape, axis) == own]
    return (fills, axes[0]) if axes and seen.element is slot.element else ([], 0)


def _shorten_fills(kernel: Kernel, multiply: Multiply) -> None:
    rhs = multiply.rhs
    fills, axis = _fills_behind(rhs, Side.RIGHT.outer(type_of(rhs).shape))
    if not fills or Allocation(fills[0].ring.owner).ring != "tma":
        return
    acquires = Allocation(fills[0].ring.owner).acquires
    if not len(acquires) == len(users(slot_of(rhs))) == len(users(rhs)) == len(fills) == 1:
        return
    (fill,) = fills
    ring, shape = Allocation(fill.ring.owner), fill.type.shape
    fill.live = (*shape[:axis], multiply.columns, *shape[axis + 1 :])
    used = -(-_bytes_loaded(fill) // SWIZZLE_PERIOD) * SWIZZLE_PERIOD
    # A shared sum passes through the ring, at least a vector of every thread at a time.
    is_borrowed = any(block_ops.CLUSTER_SUM.matches(op) for op in users(ring.result))
    if used >= ring.slot_bytes or (is_borrowed and used < VECTOR_BYTES * WARP_THREADS * MAX_WARPS):
        return
    ring.live_bytes = used
    for each in producer_rings(kernel) if Options(kernel).stages is None else ():
        if each.slots > 1:
            each.most_slots = tuning.MOST_SLOTS


def _bytes_loaded(fill: MemoryOp) -> int:
    """How far into its slot the fill writes."""
    boxes, layout = load_boxes(decided(fill)), type_of(fill.ring).layout
    assert boxes is not None and isinstance(layout, SharedLayout)
    box, firsts = boxes.trimmed(fill.live)
    last = max(offset_of(layout, first) * boxes.element_bytes & -boxes.size for first in firsts)
    return last + math.prod(box) * boxes.element_bytes
