"""The layouts that the tensor cores dictate.

Both `mma.sync` and `wgmma` give a warp 16 rows. Lanes 0 to 3 share a row and hold adjacent groups
of its columns: pairs in an accumulator, and 32 bits' worth in an operand. A tile with fewer rows
or columns than the instruction gets zero bases, so the hardware computes replicas.
"""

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
    spread,
)
from tilery.dialect.types import Layout, SharedLayout


def padded(bits: Bases, count: int) -> Bases:
    return (*bits, *(0,) * count)[:count]


def matrix_bits(shape: Shape) -> tuple[Bases, Bases, Bases]:
    """The bits of the batch, the rows and the columns."""
    return (
        axis_bits(shape, 0) if len(shape) == 3 else (),
        axis_bits(shape, -2),
        axis_bits(shape, -1),
    )


def fragment_lanes(rows: Bases, columns: Bases, group: int) -> Bases:
    return padded(columns[log2(group) :], 2) + padded(rows, 3)


def accumulator(shape: Shape, warps: int, instruction: str, rows_first: bool) -> Layout:
    """With `rows_first`, a row stays in one warp if it can, as a following multiply wants."""
    batch, rows, columns = matrix_bits(shape)
    if instruction == "fma":
        return _outer_products(shape, warps)
    if instruction == "wgmma":
        # Whole leading bits of N go to other warpgroups, since an instruction's columns adjoin.
        order = (*rows[4:6], *batch, *reversed(rows[6:]), *reversed(columns[6:]))
    else:
        cuts = [(i, bit) for i, bit in enumerate(rows) if i >= 4]
        cuts += [(i - len(columns) * rows_first, bit) for i, bit in enumerate(columns) if i >= 3]
        order = (*batch, *(bit for _, bit in sorted(cuts, reverse=True)))
    return spread(math.prod(shape), fragment_lanes(rows, columns, 2), padded(order, log2(warps)))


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
    order = padded((*across[:3], *down[:2], *across[3:], *down[2:], *batch), count)
    return spread(math.prod(shape), order[:5], order[5:])


def carry_over(bases: Bases, acc: Shape, operand: Shape, shared_axis: int) -> Bases:
    """Accumulator bases as bases of the operand that has its batch and its `shared_axis`."""
    axes = [shared_axis, *([0] if len(acc) == 3 else [])]
    moves = {a: b for k in axes for a, b in zip(axis_bits(acc, k), axis_bits(operand, k))}
    images = [moves.get(1 << i, 0) for i in range(log2(math.prod(acc)))]
    return tuple(apply(images, basis) for basis in bases)


def left_operand(shape: Shape, element_bytes: int, acc: Shape, acc_layout: Layout) -> Layout:
    """For 16-bit elements this is the accumulator's own layout, so multiplies chain for free."""
    _, rows, depth = matrix_bits(shape)
    lanes = fragment_lanes(rows, depth, max(1, 4 // element_bytes))
    return spread(math.prod(shape), lanes, carry_over(acc_layout.warps, acc, shape, -2))


@dataclass(frozen=True)
class Descriptor:
    """How `wgmma` is told of an operand in shared memory. All in bytes."""

    transposed: bool
    swizzle: int
    leading: int
    stride: int


def descriptor(
    layout: SharedLayout, outer: Bases, depth: Bases, element_bytes: int
) -> Descriptor | None:
    """None unless `wgmma` can read the layout. `outer` is the bits of M or N, `depth` of K."""

    def distance(bits: Bases, i: int) -> int:
        return offset_of(layout, bits[i]) * element_bytes if i < len(bits) else 16

    for transposed in (False, True) if element_bytes == 2 else (False,):
        along, across = (outer, depth) if transposed else (depth, outer)
        for width in (128, 64, 32):
            inner = log2(width // element_bytes)
            atom = along[:inner] + across[:3]
            expected = shared.swizzle(atom, width, element_bytes).offsets
            if len(atom) != inner + 3 or layout.offsets[: len(atom)] != expected:
                continue
            if any(basis & sum(atom) for basis in layout.offsets[len(atom) :]):
                continue
            # One instruction spans many atoms of `outer`, which must lie evenly apart.
            first = inner if transposed else 3
            steps = range(first, min(len(outer), 8))
            if all(distance(outer, i) == distance(outer, first) << i - first for i in steps):
                leading = distance(outer, inner) if transposed else 16
                return Descriptor(transposed, width, leading, distance(across, 3))
    return None
