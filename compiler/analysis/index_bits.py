"""How the bits of an element's index pass through ops.

Extents are powers of two, so a tile's row-major index is a string of bits, each written as its
mask. In a 4x8 tile, bits 1, 2 and 4 are the column, and bits 8 and 16 the row. An op gives each
bit of an operand an *image*: the bit of the result that it becomes, or 0 if the op consumes it.
Transposing that tile has the images (4, 8, 16, 1, 2), and summing its rows (0, 0, 0, 1, 2).
"""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler.ir.views import MemoryOp, source_of
from tilery.compiler.layouts import algebra
from tilery.compiler.layouts.algebra import Bases, axis_bits, bits_of, by_axis, log2
from tilery.dialect import tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.types import Layout, type_of

MMAS = (tile.MMAF, tile.MMAI)
ACROSS_ELEMENTS = (tile.REDUCE, tile.SCAN, tile.TAKE, *MMAS)
_REPACKS = (tile.PACK, tile.UNPACK)


def index_bits(value: ir.Value) -> Bases:
    """Every bit of the tile's index, lowest first."""
    return bits_of(type_of(value).size - 1)


def bits_along(op: ir.Operation) -> Bases:
    """The bits of the source that a reduction or a scan runs along."""
    return axis_bits(type_of(source_of(op)).shape, attributes_of(op)["axis"])


def domain(op: ir.Operation) -> ir.Value:
    """The tile whose elements the op works through: its result, or else what it consumes."""
    if op.results:
        return op.result
    access = MemoryOp.of(op)
    return access.tile if access else next(iter(op.operands))


def operand_images(op: ir.Operation) -> list[Bases]:
    """For each operand, the images of its bits in the op's domain."""
    row, shapes = OPS[op.name], [type_of(operand).shape for operand in op.operands]
    whole = domain(op)
    if row is tile.RESHAPE:
        return [index_bits(whole)]
    if row is tile.PERMUTE:
        return [algebra.permutation_images(shapes[0], attributes_of(op)["permutation"])]
    if row is tile.REDUCE:
        return [algebra.squeeze(type_of(source_of(op)).size, sum(bits_along(op)))]
    if row in _REPACKS:
        made, taken = type_of(whole).size, type_of(source_of(op)).size
        return [tuple(bit * made // taken for bit in index_bits(source_of(op)))]
    axes = by_axis(type_of(whole).shape, index_bits(whole))
    aligned = [axes] * len(shapes)
    if row in MMAS:
        *batch, rows, columns = axes
        aligned = [[*batch, rows, ()], [*batch, (), columns], axes]
    if row is tile.TAKE:
        along = attributes_of(op)["axis"]
        aligned = [[() if k == along else bits for k, bits in enumerate(axes)], axes]
    return [_axis_for_axis(shape, bits) for shape, bits in zip(shapes, aligned)]


def _axis_for_axis(shape: tuple[int, ...], axes: list[Bases]) -> Bases:
    """Each axis keeps its low bits, as far as the matching axis of the domain has any."""
    images: Bases = ()
    for extent, bits in zip(shape, axes):
        images = (bits + (0,) * log2(extent))[: log2(extent)] + images
    return images


def axis_image(op: ir.Operation, position: int, axis: int) -> int | None:
    """The axis of the op's domain that an axis of one operand becomes, whole and in order."""
    shape, result = type_of(op.operands[position]).shape, type_of(domain(op)).shape
    images = by_axis(shape, operand_images(op)[position])[axis]
    return next((k for k in range(len(result)) if images and axis_bits(result, k) == images), None)


def consumed(images: Bases) -> int:
    """The bits that have no image, as one mask."""
    return sum(1 << k for k, image in enumerate(images) if not image)


def entangled_bits(op: ir.Operation) -> Bases:
    """The result's bits along which the same op cannot make one piece from matching pieces."""
    row = OPS[op.name]
    if row is tile.SCAN:
        return bits_along(op)
    if row in (tile.CAT, *_REPACKS):
        return tuple(bit for bit in index_bits(op.result) if bit not in operand_images(op)[0])
    return ()


@dataclass(frozen=True)
class Narrowing:
    """An op between a big tile and small ones that lack the `dropped` bits of its index."""

    big: ir.Value
    small: tuple[ir.Value, ...]
    dropped: int
    needs_registers: bool
    """Whether each thread must hold both values of every dropped bit."""


def narrowing(op: ir.Operation) -> Narrowing | None:
    """The op as a narrowing, if it adds or consumes bits and keeps the rest in order."""
    row = OPS[op.name]
    if row not in (tile.REDUCE, tile.BROADCAST, tile.CAT, tile.EXTRACT, *_REPACKS):
        return None
    images, source = operand_images(op)[0], next(iter(op.operands))
    needs_registers = row in (tile.EXTRACT, *_REPACKS)
    if row in (tile.REDUCE, tile.EXTRACT) or 0 in images:
        return Narrowing(source, (op.result,), consumed(images), needs_registers)
    added = type_of(op.result).size - 1 - sum(images)
    return Narrowing(op.result, tuple(op.operands), added, needs_registers)


def permuted(op: ir.Operation, layout: Layout, backward: bool = False) -> Layout:
    """The layout of a `permute`'s result, given that of its source; or the reverse."""
    (images,) = operand_images(op)
    return algebra.relabel(layout, algebra.invert(images) if backward else images)
