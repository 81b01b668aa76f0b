"""The layouts that the tensor cores dictate.

Both `mma.sync` and `wgmma` give a warp 16 rows. Lanes 0 to 3 share a row and hold adjacent groups
of its columns: pairs in an accumulator, and 32 bits' worth in an operand. A tile with fewer rows
or columns than the instruction gets zero bases, so the hardware computes replicas.
"""

import enum
import math
from dataclasses import dataclass

from tilery.compiler.layouts import shared
from tilery.compiler.layouts.algebra import (
    Bases,
    Shape,
    apply,
    axis_bits,
    log2,
    offset_of,
    span,
    spread,
)
from tilery.compiler.target import LINE_BYTES
from tilery.compiler.target.matrix import FMA, WGMMA, MatrixInstruction
from tilery.dialect.types import Layout, SharedLayout, TileType

_WIDEST_BITS = 8
"""One `wgmma` has at most 256 columns."""


class Side(enum.Enum):
    """An operand of a multiply. Its value is the axis that it shares with the product."""

    LEFT = -2
    RIGHT = -1

    @property
    def depth_axis(self) -> int:
        """The axis of K."""
        return -1 if self is Side.LEFT else -2

    def outer(self, shape: Shape) -> Bases:
        """The bits of M or of N, in an operand or a product of this shape."""
        return axis_bits(shape, self.value)

    def depth(self, shape: Shape) -> Bases:
        """The bits of K, in an operand of this shape."""
        return axis_bits(shape, self.depth_axis)


def padded(bits: Bases, count: int) -> Bases:
    """The first so many, with zeros for those that are missing."""
    return (*bits, *(0,) * count)[:count]


def matrix_bits(shape: Shape) -> tuple[Bases, Bases, Bases]:
    """The bits of the batch, the rows and the columns."""
    batch = axis_bits(shape, 0) if len(shape) == 3 else ()
    return batch, axis_bits(shape, -2), axis_bits(shape, -1)


def fragment_lanes(rows: Bases, columns: Bases, group: int) -> Bases:
    """The lanes of a fragment in which a thread holds `group` adjacent columns."""
    return padded(columns[log2(group) :], 2) + padded(rows, 3)


def across_banks(depth: Bases) -> Bases:
    """An order of K in which the lanes that read a fragment of 64-bit elements hit all banks.

    Any order serves, if both operands take it. Along a swizzled row the two lane bits must reach
    bits 0 and 3 of K, and across rows bits 1 and 2.
    """
    if len(depth) < 4:
        return depth
    return (depth[0] ^ depth[1], depth[2] ^ depth[3], depth[1], depth[2], *depth[4:])


def in_word(operand: TileType) -> int:
    """How many adjacent elements along K a thread holds of a fragment."""
    return max(1, 4 // operand.element.bytes)


def accumulator(
    shape: Shape, warps: int, instruction: MatrixInstruction, rows_first: bool
) -> Layout:
    """With `rows_first`, a row stays in one warp if it can, as a following multiply wants."""
    batch, rows, columns = matrix_bits(shape)
    if instruction is FMA:
        return _outer_products(shape, warps)
    if instruction is WGMMA:
        # Whole leading bits of N go to other warpgroups, since an instruction's columns adjoin.
        order = (*rows[4:6], *batch, *reversed(rows[6:]), *reversed(columns[6:]))
    else:
        cuts = [(i, bit) for i, bit in enumerate(rows) if i >= 4]
        cuts += [(i - len(columns) * rows_first, bit) for i, bit in enumerate(columns) if i >= 3]
        order = (*batch, *(bit for _, bit in sorted(cuts, reverse=True)))
    return spread(math.prod(shape), fragment_lanes(rows, columns, 2), padded(order, log2(warps)))


@dataclass(frozen=True)
class Source:
    """The buffer that a left operand is computed from: how many bytes apart its bits set things."""

    element_bytes: int
    rows: Bases
    depth_lanes: Bases
    """For the two bits of K that lanes have."""


def with_rows_from(source: Source, shape: Shape, layout: Layout) -> Layout:
    """An accumulator's layout in which each thread's rows adjoin, where they do in the source.

    Any order of rows serves a left operand in registers. In this one a thread reads words in
    vectors, and `ldmatrix`, which transposes 16-bit elements, can transpose pairs of bytes.
    """
    rows, size = Side.LEFT.outer(shape), source.element_bytes
    held = [bit for bit in rows if bit in layout.registers]
    if not held or size not in (1, 4) or source.rows[:4] != (size, 2 * size, 4 * size, 8 * size):
        return layout
    adjacent = 1 if size == 1 else min(2, len(held))
    lanes = list(range(adjacent, adjacent + 3))
    if size == 4:
        # The first lanes are served together, so they take the banks that those along K leave.
        taken = span(tuple(offset % LINE_BYTES for offset in source.depth_lanes))
        lanes.sort(key=lambda i: source.rows[i] % LINE_BYTES in taken)
    across = iter(rows[len(held) + 3 :])
    warps = [next(across) if bit in rows else bit for bit in layout.warps]
    return spread(math.prod(shape), (*layout.lanes[:2], *(rows[i] for i in lanes)), warps)


def _outer_products(shape: Shape, warps: int) -> Layout:
    """Gives each thread a block as near square as can be, to load least for each multiply."""
    batch, rows, columns = matrix_bits(shape)
    count = 5 + log2(warps)
    held = max(0, len(batch + rows + columns) - count)
    held_rows = min(len(rows), max(held // 2, held - len(columns)))
    held_columns = min(len(columns), held - held_rows)
    vector = min(2, held_columns)
    across = columns[vector : len(columns) - held_columns + vector]
    down = rows[: len(rows) - held_rows]
    # Shared memory serves a vector to two neighbouring lanes at once, if they want the same one.
    order = padded((*down[:1], *across[:3], *down[1:2], *across[3:], *down[2:], *batch), count)
    return spread(math.prod(shape), order[:5], order[5:])


def carry_over(bases: Bases, acc: Shape, operand: Shape, side: Side) -> Bases:
    """Bases of the accumulator as those of an operand; zero where the operand lacks the axis."""
    axes = [side.value, *([0] if len(acc) == 3 else [])]
    moves = {a: b for k in axes for a, b in zip(axis_bits(acc, k), axis_bits(operand, k))}
    images = [moves.get(1 << i, 0) for i in range(log2(math.prod(acc)))]
    return tuple(apply(images, basis) for basis in bases)


def left_operand(shape: Shape, element_bytes: int, acc: Shape, acc_layout: Layout) -> Layout:
    """For 16-bit elements this is the accumulator's own layout, so multiplies chain for free."""
    along = padded(Side.LEFT.depth(shape)[log2(max(1, 4 // element_bytes)) :], 2)
    down = carry_over(acc_layout.lanes[2:], acc, shape, Side.LEFT)
    warps = carry_over(acc_layout.warps, acc, shape, Side.LEFT)
    return spread(math.prod(shape), along + down, warps)


@dataclass(frozen=True)
class Descriptor:
    """How `wgmma` is told of an operand in shared memory. All in bytes."""

    transposed: bool
    swizzle: int
    leading: int
    stride: int


def descriptor(operand: TileType, side: Side, product: TileType | None = None) -> Descriptor | None:
    """None unless `wgmma` can read the operand. A product's layout may shorten the instruction."""
    layout, size = operand.layout, operand.element.bytes
    assert isinstance(layout, SharedLayout)
    outer, depth = side.outer(operand.shape), side.depth(operand.shape)
    covered = outer[: _covered_bits(side, product)]

    def distance(bits: Bases, i: int) -> int:
        return offset_of(layout, bits[i]) * size if i < len(bits) else 16

    for transposed in (False, True) if size == 2 else (False,):
        along, across = (outer, depth) if transposed else (depth, outer)
        if not transposed:
            # A part along K, or one of a batch, may be narrower than its buffer's swizzle.
            along += tuple(bit for bit in layout.offsets if not bit & sum(outer + depth))
        for width in (128, 64, 32):
            inner = log2(width // size)
            if not _is_tiled_by(layout, along[:inner], across[:3], width, size):
                continue
            # One instruction spans many atoms of M or N, which must lie evenly apart.
            first = inner if transposed else 3
            stride = distance(outer, first)
            if all(distance(outer, i) == stride << i - first for i in range(first, len(covered))):
                leading = stride if transposed else 16
                return Descriptor(transposed, width, leading, distance(across, 3))
    return None


def _covered_bits(side: Side, product: TileType | None) -> int:
    """How many low bits of M or N one `wgmma` can span."""
    if side is Side.LEFT:
        return log2(WGMMA.least_rows)
    if product is None or not isinstance(product.layout, Layout):
        return _WIDEST_BITS
    return sum(bit not in product.layout.warps for bit in side.outer(product.shape)[:_WIDEST_BITS])


def _is_tiled_by(layout: SharedLayout, row: Bases, rows: Bases, width: int, size: int) -> bool:
    """Whether the buffer is made of swizzled atoms: 8 rows of `width` bytes, with these bits."""
    atom = row + rows
    if size << len(atom) != 8 * width:
        return False
    inside, outside = layout.offsets[: len(atom)], layout.offsets[len(atom) :]
    is_swizzled = inside == shared.swizzle(atom, width, size).offsets
    return is_swizzled and not any(basis & sum(atom) for basis in outside)
