"""Parts of a tile that cost nothing: some of each thread's registers, or some of a buffer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.ir.editing import layout_of, reshaped, with_layout
from tilery.compiler.ir.views import operand
from tilery.compiler.layouts import algebra, shared
from tilery.compiler.layouts.algebra import Bases, Shape, axis_bits, bits_of, log2, span
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.types import Layout, SharedLayout, TileType, type_of


@dataclass(frozen=True)
class Part:
    """The elements whose row-major index has the `fixed` bits as `origin` has them."""

    fixed: int = 0
    origin: int = 0

    @staticmethod
    def each(bits: Bases) -> list["Part"]:
        """All the parts that fixing these bits makes, in order."""
        return [Part(sum(bits), origin) for origin in span(bits)]

    def type_in(self, whole: TileType) -> TileType:
        """Its type, with the layout that it has where it lies."""
        shape = tuple(
            extent >> (self.fixed & sum(axis_bits(whole.shape, axis))).bit_count()
            for axis, extent in enumerate(whole.shape)
        )
        layout = whole.layout
        if isinstance(layout, SharedLayout):
            layout = shared.without(layout, self.fixed)
        elif isinstance(layout, Layout):
            layout = algebra.without(layout, self.fixed)
        return TileType(shape, whole.element, layout)


def viewed(buffer: ir.Value, kind: TileType, offset: int = 0) -> ir.Value:
    """A view of the buffer, which starts at this offset in it. Views of views are never made."""
    if not offset and kind == type_of(buffer):
        return buffer
    if block_ops.VIEW_SHARED.defines(buffer):
        offset ^= attributes_of(buffer.owner)["offset"]
        buffer = operand(buffer.owner, "buffer")
    return block_ops.VIEW_SHARED(buffer, result=kind, offset=offset)


def take(value: ir.Value, part: Part) -> ir.Value:
    """The part of a buffer, or of a tile that has the fixed bits in registers."""
    kind = type_of(value)
    if isinstance(kind.layout, SharedLayout):
        return viewed(value, part.type_in(kind), algebra.offset_of(kind.layout, part.origin))
    for bit in reversed(bits_of(part.fixed)):
        value = _half(value, bit, bool(part.origin & bit))
    return value


def join(pieces: Sequence[ir.Value], fixed: int, whole: TileType) -> ir.Value:
    """The tile of this type whose parts, in the order of `Part.each`, are the pieces."""
    if not fixed:
        return pieces[0]
    bit, middle = 1 << log2(fixed), len(pieces) // 2
    half = Part(bit).type_in(whole)
    halves = [join(some, fixed ^ bit, half) for some in (pieces[:middle], pieces[middle:])]
    shape, axis = _leading(whole.shape, bit)
    half_shape = Part(bit).type_in(whole.with_shape(shape)).shape
    halves = [reshaped(each, half_shape, layout_of(each)) for each in halves]
    assert isinstance(whole.layout, Layout)
    joined = with_layout(tile.CAT(*halves, axis=axis), whole.layout)
    return reshaped(joined, whole.shape, whole.layout)


def _half(value: ir.Value, bit: int, is_second: bool) -> ir.Value:
    kind, half = type_of(value), Part(bit)
    shape, axis = _leading(kind.shape, bit)
    whole = reshaped(value, shape, layout_of(value))
    indices = [builder.i32(is_second and k == axis) for k in range(len(shape))]
    piece = tile.EXTRACT(whole, *indices, result=half.type_in(type_of(whole)))
    return reshaped(piece, half.type_in(kind).shape, layout_of(piece))


def _leading(shape: Shape, bit: int) -> tuple[Shape, int]:
    """A shape of this size in which the bit is the highest of an axis, and that axis."""
    for axis in range(len(shape)):
        if axis_bits(shape, axis)[-1:] == (bit,):
            return shape, axis
    return (math.prod(shape) // (2 * bit), 2 * bit), 1
