"""What the copy engine (TMA) can do with a view, and the boxes in which it moves a tile."""

import math
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import Access
from tilery.compiler.ir.settings import target_of
from tilery.compiler.layouts import shared
from tilery.compiler.layouts.algebra import Bases, Shape, axis_bits, bits_of, log2
from tilery.compiler.target import LINE_BYTES, MAX_BOX_EXTENT, MAX_MAP_RANK, VECTOR_BYTES
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import TensorMap
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, view_parts
from tilery.dialect.types import Layout, SharedLayout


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
        return [self.unit_axis, *(k for k in reversed(range(len(self.box))) if k != self.unit_axis)]

    @property
    def inner_bits(self) -> Bases:
        """The bits of the tile's index that vary within a box, as they lie in shared memory."""
        return tuple(b for k in self.axes for b in axis_bits(self.tile, k)[: log2(self.box[k])])

    @property
    def outer_bits(self) -> Bases:
        return bits_of(math.prod(self.tile) - 1 & ~sum(self.inner_bits))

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


def obstacle(kernel: Kernel, facts: Facts, view: ir.Value, access: Access) -> str | None:
    """Why no tensor map can describe the view; None if one can."""
    if access.limit:
        return access.limit
    if len(access.shape) > MAX_MAP_RANK:
        return f"its rank is over {MAX_MAP_RANK}"
    if target_of(kernel).is_bare:
        return "the host makes no tensor maps"
    base, extents, strides = view_parts(view)
    address = facts.launch_expression(base)
    sizes = [facts.launch_expression(value) for value in extents + strides]
    if address is None or None in sizes:
        return "the view is not known at launch"
    if not all(_is_positive(kernel, part) for part in (address, *sizes) if part is not None):
        return "an extent or a stride may be zero or negative"
    return None


def _is_positive(kernel: Kernel, expression: Expr) -> bool:
    if isinstance(expression, int):
        return expression > 0
    is_tensor = expression[0] in ("address", "extent", "stride")
    return is_tensor and kernel.signature.parameter(expression[1]).regular


def tensor_map(facts: Facts, view: ir.Value, boxes: Boxes) -> TensorMap:
    def at_launch(value: ir.Value) -> Expr:
        expression = facts.launch_expression(value)
        assert expression is not None
        return expression

    base, extents, strides = view_parts(view)
    size = boxes.element_bytes
    return TensorMap(
        size,
        at_launch(base),
        tuple(at_launch(extents[axis]) for axis in boxes.axes),
        tuple(
            VECTOR_BYTES  # An axis of one element may have any stride, but not in a map.
            if constant_value(extents[axis]) == 1
            else ("mul", at_launch(strides[axis]), size)
            for axis in boxes.axes[1:]
        ),
        tuple(boxes.box[axis] for axis in boxes.axes),
        boxes.swizzle,
    )
