"""How a global access lies in memory, and so how wide its instructions can be."""

from dataclasses import dataclass

from tilery.compiler.analysis.integers.facts import Facts
from tilery.compiler.ir.control_flow import blocks_around
from tilery.compiler.ir.settings import target_of
from tilery.compiler.ir.views import ATOMICS, MemoryOp
from tilery.compiler.layouts.algebra import Bases, axis_bits, long_axes, run_length
from tilery.compiler.layouts.blocked import blocked
from tilery.compiler.target import VECTOR_BYTES
from tilery.dialect.elements import F64, Element
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, view_parts
from tilery.dialect.types import Layout

_Limits = dict[str, int]
"""The widths that an access may not exceed, by the reason."""


@dataclass(frozen=True)
class Access:
    shape: tuple[int, ...]
    element: Element
    axis: int
    """The axis along which memory is contiguous, or most likely to be."""
    width: int
    """The most elements that one thread can move at once."""
    contiguous: bool = True
    limit: str = ""
    """Why the width is under 16 bytes, if it is."""

    @property
    def run(self) -> Bases:
        """The bits of the index along `axis`."""
        return axis_bits(self.shape, self.axis) if self.shape else ()

    @property
    def width_bytes(self) -> int:
        return self.width * self.element.bytes

    def vector(self, layout: Layout) -> int:
        """How many elements one instruction moves in this layout."""
        return min(run_length(self.run, layout.registers), self.width)

    def copy_layout(self, warps: int) -> Layout:
        """In which so many warps copy the tile to shared memory, each vector whole."""
        return blocked(self.shape, self.axis, self.width, warps, shrink=False)


def describe(op: MemoryOp, facts: Facts) -> Access:
    """What the facts allow the op."""
    shape, element = op.type.shape, op.type.element
    if not shape:
        return Access(shape, element, 0, 1, False, "it is a scalar")
    axis, contiguous, limits = (_of_pointers if op.view is None else _of_view)(op, facts)
    limits[f"the tile is {shape[axis]} wide"] = shape[axis]
    if (op.is_ordered or op.row in ATOMICS) and not adds_vectors(op):
        limits["it is atomic"] = 1
    limit, most = min(limits, key=limits.__getitem__), VECTOR_BYTES // element.bytes
    width = max(1, min(most, limits[limit]))
    return Access(shape, element, axis, width, contiguous, limit if width < most else "")


def adds_vectors(op: MemoryOp) -> bool:
    """Whether the op is an atomic update of which one instruction can do several elements."""
    if not op.is_mere_update or op.mode != "addf" or op.type.element is F64:
        return False
    return target_of(Kernel(blocks_around(op.op)[-1].owner)).has_wide_atomics


def decided(op: MemoryOp) -> Access:
    """What `assign-layouts` has recorded on the op."""
    return Access(op.type.shape, op.type.element, op.vector_axis, op.vector_width)


def _of_view(op: MemoryOp, facts: Facts) -> tuple[int, bool, _Limits]:
    shape, axis = op.type.shape, op.unit_axis
    if axis is None:
        last = max(long_axes(shape), default=len(shape) - 1)
        return last, False, {"no stride is known to be 1": 1}
    base, extents, strides = view_parts(op.view)
    alignment = facts.divisor(base) // op.type.element.bytes
    limits = {"the address is not a multiple of 16 bytes": alignment}
    for k, stride in enumerate(strides):
        if k != axis and constant_value(extents[k]) != 1:
            limits[f"the stride of axis {k} is not a multiple of 16 bytes"] = facts.divisor(stride)
    return axis, shape[axis] > 1, limits


def _of_pointers(op: MemoryOp, facts: Facts) -> tuple[int, bool, _Limits]:
    shape, element_bytes = op.type.shape, op.type.element.bytes
    runs = facts.likely_contiguity(op.pointers, element_bytes)
    axis = max(reversed(range(len(shape))), key=lambda k: (runs[k], shape[k] > 1))
    width = facts.vector_widths(op.pointers, op.mask, element_bytes)[axis]
    limits = {"no wider group is known to be contiguous, aligned and masked alike": width}
    return axis, runs[axis] > 1, limits
