"""What the copy engine (TMA) can do with a view, and the boxes in which it moves a tile."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from mlir import ir

from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.accesses import Access
from tilery.compiler.ir.settings import target_of
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.layouts import shared
from tilery.compiler.layouts.algebra import (
    Bases,
    Shape,
    axis_bits,
    bits_of,
    coordinate,
    log2,
    long_axes,
    span,
)
from tilery.compiler.layouts.blocked import nearest_first
from tilery.compiler.target import LINE_BYTES, MAX_BOX_EXTENT, MAX_MAP_RANK, VECTOR_BYTES
from tilery.dialect import tile
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import FLOAT_MAP_TYPES, TensorMap
from tilery.dialect.traversal import constant_value, view_parts
from tilery.dialect.types import Layout, SharedLayout

SHIFT_EXTENT = 1 << 30
FAR_STRIDE = VECTOR_BYTES * SHIFT_EXTENT
"""A floating map's two last axes, of 16 and so many bytes, together span all 2^64 addresses."""
MAP_OPERATORS = {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and",
    "min": "intr.smin",
    "max": "intr.smax",
}
"""Those of a map's expressions that a kernel can work out by itself, with LLVM's name for each."""


@dataclass(frozen=True)
class Boxes:
    """A tile cut into equal boxes."""

    tile: Shape
    box: Shape
    unit_axis: int
    element_bytes: int

    @property
    def axes(self) -> list[int]:
        """In the copy engine's order: innermost first."""
        return nearest_first(self.box, self.unit_axis)

    @property
    def long_axes(self) -> list[int]:
        """Those of `axes` along which the tile has more than one element."""
        return [axis for axis in self.axes if self.tile[axis] > 1]

    @property
    def inner_bits(self) -> Bases:
        """The bits of the tile's index that vary within a box, as they lie in shared memory."""
        return tuple(b for k in self.axes for b in axis_bits(self.tile, k)[: log2(self.box[k])])

    @property
    def outer_bits(self) -> Bases:
        return bits_of(math.prod(self.tile) - 1 & ~sum(self.inner_bits))

    def trimmed(self, live: Shape) -> tuple[Shape, list[int]]:
        """The shape and the first indices of the boxes that cover the tile as far as `live`.

        A box can shrink along its slowest axis, since that moves none of what is left.
        """
        live, box = live or self.tile, list(self.box)
        slowest = [axis for axis in self.axes if box[axis] > 1][-1]
        if slowest != self.unit_axis:
            box[slowest] = min(box[slowest], live[slowest])
        firsts = [
            first
            for first in span(self.outer_bits)
            if all(coordinate(self.tile, axis, first) < end for axis, end in enumerate(live))
        ]
        return tuple(box), firsts

    @property
    def size(self) -> int:
        """Of one box, in bytes."""
        return math.prod(self.box) * self.element_bytes

    @property
    def swizzle(self) -> int:
        return shared.swizzle_bytes(self.box[self.unit_axis] * self.element_bytes)

    def layout(self, outer: Bases) -> SharedLayout:
        """The boxes one after another, in the order of these bits."""
        return shared.swizzle(self.inner_bits + outer, self.swizzle, self.element_bytes)


def load_boxes(access: Access) -> Boxes | None:
    """The boxes that lay a tile out as `shared.for_operand` does."""
    box = [min(extent, MAX_BOX_EXTENT) for extent in access.shape]
    box[access.axis] = min(access.shape[access.axis], LINE_BYTES // access.element.bytes)
    boxes = Boxes(access.shape, tuple(box), access.axis, access.element.bytes)
    order = shared.box_order(access.shape, access.axis, access.element.bytes)
    fits = order[: len(boxes.inner_bits)] == boxes.inner_bits and boxes.size >= LINE_BYTES
    # The swizzle follows the address, so every slot must start one of its periods.
    is_periodic = math.prod(access.shape) * access.element.bytes >= 8 * boxes.swizzle
    return boxes if fits and is_periodic else None


def store_boxes(access: Access, layout: Layout) -> Boxes | None:
    """The largest boxes that each lie within one warp, if they use all of its lanes."""
    local = layout.registers + layout.lanes
    box = []
    for axis in range(len(access.shape)):
        bits = axis_bits(access.shape, axis)
        length = 1 << next((i for i, bit in enumerate(bits) if bit not in local), len(bits))
        is_unit = axis == access.axis
        box.append(min(length, LINE_BYTES // access.element.bytes if is_unit else 16))
    boxes = Boxes(access.shape, tuple(box), access.axis, access.element.bytes)
    whole_warp = set(layout.lanes) <= set(boxes.inner_bits) and 0 not in layout.warps
    # The swizzle follows the address, so each box must be a whole number of its periods.
    return boxes if whole_warp and 0 < 8 * boxes.swizzle <= boxes.size else None


class Route(NamedTuple):
    """How a tensor map reaches a view."""

    obstacle: str = ""
    """Why none can."""
    anchor: str = ""
    """For a floating map, the parameter from whose address it counts."""


def route(memory: Memory, view: ir.Value, access: Access, must_float: bool = False) -> Route:
    """A map of the view itself if the host can work that out, and else one that floats."""
    if access.limit:
        return Route(access.limit)
    facts, target = memory.facts, target_of(memory.kernel)
    if target.is_bare and (must_float or not target.makes_tensor_maps):
        return Route("the host makes no tensor maps")
    base, extents, strides = view_parts(view)

    def is_given(value: ir.Value) -> bool:
        expression = facts.launch_expression(value)
        if expression is None or not target.is_bare:
            return expression is not None
        return _kernel_can_compute(expression)

    def is_known(size: ir.Value) -> bool:
        # Bytecode says only that a size is not negative, and a bare host has no variants.
        return is_given(size) and facts.range(size)[0] >= (0 if target.is_bare else 1)

    steps = [stride for extent, stride in zip(extents, strides) if constant_value(extent) != 1]
    is_fixed = is_given(base) and all(map(is_known, extents + steps))
    if is_fixed and len(access.shape) <= MAX_MAP_RANK and not must_float:
        return Route()
    long = long_axes(access.shape)
    if not all(is_known(strides[axis]) for axis in long):
        return Route("a stride is not known at launch to be positive")
    if len(long) > MAX_MAP_RANK - 2:
        return Route("the view is made in the kernel, and the tile has over three long axes")
    if facts.divisor(extents[access.axis]) < access.width:
        return Route("the view is made in the kernel, and its rows are not whole 16 bytes")
    roots = [root for root in memory[view] if root.kind in ("input", "output", "pointer")]
    return Route(anchor=min(roots).name) if roots else Route("its address is not a parameter's")


def _kernel_can_compute(expression: Expr) -> bool:
    if isinstance(expression, int):
        return True
    if expression[0] in MAP_OPERATORS:
        return all(map(_kernel_can_compute, expression[1:]))
    return expression[0] in ("address", "extent", "stride", "value")


def anchor_address(anchor: str) -> Expr:
    """Where a floating map starts."""
    return ("and", ("address", anchor), -VECTOR_BYTES)


def tensor_map(facts: Facts, op: MemoryOp, boxes: Boxes) -> TensorMap:
    """The map that `route` found. `lowering.tensor_maps` explains a floating one."""
    (base, extents, strides), anchor = view_parts(op.view), op.anchor

    def at_launch(value: ir.Value, multiple: int = 1) -> Expr:
        expression = facts.launch_expression(value)
        assert expression is not None
        if not any(map(tile.ASSUME.defines, backward_slice([value]))):
            return expression
        # The host makes the map even if the promise never runs, and is false.
        lowest, highest = facts.range(value)
        return ("max", multiple * (lowest > 0), ("and", ("min", expression, highest), -multiple))

    def stride_bytes(axis: int) -> Expr:
        # An axis of one element may have any stride, but not in a map.
        if constant_value(extents[axis]) == 1 and not anchor:
            return VECTOR_BYTES
        stride = at_launch(strides[axis], VECTOR_BYTES // boxes.element_bytes)
        return ("mul", stride, boxes.element_bytes)

    axes = boxes.long_axes if anchor else boxes.axes
    steps = tuple(map(stride_bytes, axes[1:]))
    box = tuple(boxes.trimmed(op.live)[0][axis] for axis in axes)
    is_one_tile = anchor and not op.in_elements
    sizes = tuple(boxes.tile[axis] if is_one_tile else at_launch(extents[axis]) for axis in axes)
    if anchor:
        sizes, steps = (*sizes, SHIFT_EXTENT, SHIFT_EXTENT), (*steps, VECTOR_BYTES, FAR_STRIDE)
        box = (*box, 1, 1)
    address = anchor_address(anchor) if anchor else at_launch(base, VECTOR_BYTES)
    float_type = FLOAT_MAP_TYPES[op.type.element.name] if op.rounds_to_tf32 or op.mode else ""
    return TensorMap(boxes.element_bytes, address, sizes, steps, box, boxes.swizzle, float_type)
