"""How a global access lies in memory, and so how wide its instructions can be."""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.addressing import accessed
from tilery.compiler.layouts.algebra import Bases, axis_bits, vector_length
from tilery.compiler.layouts.shared import VECTOR_BYTES
from tilery.dialect import block_ops
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import ELEMENTS, VIEW, Element
from tilery.dialect.traversal import constant_value, view_parts
from tilery.dialect.types import Layout, type_of


@dataclass(frozen=True)
class Access:
    shape: tuple[int, ...]
    element: Element
    axis: int
    """The axis along which memory is contiguous, or most likely to be."""
    contiguous: bool
    width: int
    """The most elements that one thread can move at once."""
    limit: str
    """Why the width is under 16 bytes, if it is."""

    @property
    def run(self) -> Bases:
        return axis_bits(self.shape, self.axis) if self.shape else ()

    def vector(self, layout: Layout) -> int:
        return vector_length(layout, self.run, self.width)


def view_of(op: ir.Operation) -> ir.Value | None:
    return next((value for value in op.operands if type_of(value).element is VIEW), None)


def describe(op: ir.Operation, facts: Facts) -> Access:
    view, attributes = view_of(op), attributes_of(op)
    if OPS[op.name] is block_ops.PREFETCH:
        shape, element = attributes["shape"], ELEMENTS[attributes["element"]]
    else:
        data = type_of(op.operands[0] if OPS[op.name] is block_ops.RING_FILL else accessed(op))
        shape, element = data.shape, data.element
    if not shape:
        return Access(shape, element, 0, False, 1, "it is a scalar")
    most = VECTOR_BYTES // element.bytes
    if view is None:
        axis, contiguous, limits = _of_pointers(op, facts, element)
    else:
        axis, contiguous, limits = _of_view(view, shape, facts, element)
    limits[f"the tile is {shape[axis]} wide"] = shape[axis]
    if attributes.get("ordering", "weak") != "weak":
        limits["it is atomic"] = 1
    limit = min(limits, key=limits.__getitem__)
    width = max(1, min(most, limits[limit]))
    return Access(shape, element, axis, contiguous, width, limit if width < most else "")


def _of_view(
    view: ir.Value, shape: tuple[int, ...], facts: Facts, element: Element
) -> tuple[int, bool, dict[str, int]]:
    base, extents, strides = view_parts(view)
    units = [axis for axis, stride in enumerate(strides) if constant_value(stride) == 1]
    axis = max(reversed(units or range(len(shape))), key=lambda k: shape[k] > 1)
    if not units:
        return axis, False, {"no stride is known to be 1": 1}
    limits = {"the address is not a multiple of 16 bytes": facts.divisor(base) // element.bytes}
    for k, stride in enumerate(strides):
        if k != axis and constant_value(extents[k]) != 1:
            limits[f"the stride of axis {k} is not a multiple of 16 bytes"] = facts.divisor(stride)
    return axis, shape[axis] > 1, limits


def _of_pointers(
    op: ir.Operation, facts: Facts, element: Element
) -> tuple[int, bool, dict[str, int]]:
    pointers, mask = op.operands[0], op.operands[1]
    shape = type_of(pointers).shape
    runs = facts.likely_contiguity(pointers, element.bytes)
    axis = max(reversed(range(len(shape))), key=lambda k: (runs[k], shape[k] > 1))
    width = facts.vector_widths(pointers, mask, element.bytes)[axis]
    limits = {"no wider group is known to be contiguous, aligned and masked alike": width}
    return axis, runs[axis] > 1, limits
