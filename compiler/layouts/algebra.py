"""Operations on layouts. A reshape needs none: it leaves the row-major index as it is."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise, takewhile
from typing import TypeVar

from tilery.dialect.types import Layout, SharedLayout

Shape = tuple[int, ...]
Bases = tuple[int, ...]
T = TypeVar("T")

LANE_BITS = 5


def log2(power_of_two: int) -> int:
    """Rounded down, for any other number."""
    return power_of_two.bit_length() - 1


def bits_of(mask: int) -> Bases:
    """Each set bit, lowest first."""
    return tuple(1 << i for i in range(mask.bit_length()) if mask >> i & 1)


def axis_bits(shape: Shape, axis: int) -> Bases:
    """The bits of the index that make up one coordinate, lowest first."""
    return bits_of((shape[axis] - 1) * math.prod(shape[axis:][1:]))


def by_axis(shape: Shape, per_bit: tuple[T, ...]) -> list[tuple[T, ...]]:
    """Splits what is known of each bit of the index, lowest first, among the axes."""
    ends = [log2(math.prod(shape[axis:])) for axis in range(len(shape) + 1)]
    return [per_bit[low:high] for high, low in pairwise(ends)]


def long_axes(shape: Shape) -> dict[int, int]:
    """The extent of each axis that has more than one element."""
    return {axis: extent for axis, extent in enumerate(shape) if extent > 1}


def matching_axes(old: Shape, new: Shape) -> dict[int, int] | None:
    """Where each long axis goes in a reshape, if that only adds and drops axes of one element."""
    before, after = long_axes(old), long_axes(new)
    return dict(zip(before, after)) if [*before.values()] == [*after.values()] else None


def coordinate(shape: Shape, axis: int, index: int) -> int:
    """Where the element with this row-major index lies along the axis."""
    return index // math.prod(shape[axis:][1:]) % shape[axis]


def apply(bases: Sequence[int], bits: int) -> int:
    """The XOR of the bases that the bits pick."""
    result = 0
    for basis in bases:
        if bits & 1:
            result ^= basis
        bits >>= 1
    return result


def preimage(images: Bases, mask: int) -> int:
    """The bits whose images, each one bit or none, lie in the mask."""
    return sum(1 << k for k, image in enumerate(images) if image & mask)


@cache
def span(bases: Bases) -> Bases:
    """`apply(bases, i)` for every `i`, in order."""
    values = [0]
    for basis in bases:
        values += [value ^ basis for value in values]
    return tuple(values)


def spread(size: int, lanes: Iterable[int], warps: Iterable[int]) -> Layout:
    """The layout with these lane and warp bases, and every other bit in registers."""
    lanes, warps = tuple(lanes), tuple(warps)
    return Layout(bits_of(size - 1 & ~sum(lanes + warps)), lanes, warps)


def replicated(size: int, warps: int) -> Layout:
    """Every thread holds the whole tile."""
    return spread(size, (0,) * LANE_BITS, (0,) * log2(warps))


def size_of(layout: Layout) -> int:
    """How many elements the tile has."""
    return sum(map(sum, layout)) + 1


def has_replicas(layout: Layout) -> bool:
    """Whether two threads hold the same element."""
    return 0 in layout.lanes + layout.warps


def other_registers(layout: Layout, bits: Bases) -> Bases:
    """The layout's register bits that are not among these."""
    return tuple(bit for bit in layout.registers if bit not in bits)


def register_groups(layout: Layout, held: Bases) -> list[list[int]]:
    """A thread's register indices, in groups that differ only in the `held` bits."""
    return [[first | step for step in span(held)] for first in span(other_registers(layout, held))]


def relabel(layout: Layout, images: Bases) -> Layout:
    """Sends bit `i` of the index to `images[i]`; to 0 removes the bit."""
    lanes, warps = ([apply(images, basis) for basis in part] for part in layout[1:])
    return spread(sum(images) + 1, lanes, warps)


@cache
def squeeze(size: int, removed: int) -> Bases:
    """Where each bit of an index goes once the bits in `removed` are taken out."""
    kept = bits_of(size - 1 & ~removed)
    return tuple(1 << kept.index(bit) if bit in kept else 0 for bit in bits_of(size - 1))


def without(layout: Layout, removed: int) -> Layout:
    """The layout of a reduction's result, or of a broadcast's source."""
    return relabel(layout, squeeze(size_of(layout), removed))


def in_registers(layout: Layout, wanted: int) -> Layout:
    """The nearest layout with the `wanted` bits in registers. Other registers take their place."""
    spare = [bit for bit in layout.registers if not bit & wanted]

    def move(basis: int) -> int:
        return basis if not basis & wanted else spare.pop() if spare else 0

    return spread(size_of(layout), map(move, layout.lanes), map(move, layout.warps))


def dealt_to_lanes(layout: Layout) -> Layout:
    """Lanes that hold replicas take over bits of the registers, as far as those go."""
    spare = list(layout.registers)
    lanes = [basis or (spare.pop(0) if spare else 0) for basis in layout.lanes]
    return spread(size_of(layout), lanes, layout.warps)


def permutation_images(shape: Shape, order: Sequence[int]) -> Bases:
    """Where each bit of the index goes when result axis `i` is source axis `order[i]`."""
    result = tuple(shape[axis] for axis in order)
    moves = {
        before: after
        for i, axis in enumerate(order)
        for before, after in zip(axis_bits(shape, axis), axis_bits(result, i))
    }
    return tuple(moves[bit] for bit in sorted(moves))


@cache
def invert(bases: Bases) -> Bases:
    """The inverse of an invertible map, by Gaussian elimination."""
    rows = [(basis, 1 << i) for i, basis in enumerate(bases)]
    for column in range(len(rows)):
        pivot = next(i for i in range(column, len(rows)) if rows[i][0] >> column & 1)
        rows[column], rows[pivot] = rows[pivot], rows[column]
        image, source = rows[column]
        for i, (other_image, other_source) in enumerate(rows):
            if i != column and other_image >> column & 1:
                rows[i] = (other_image ^ image, other_source ^ source)
    return tuple(source for _, source in rows)


def offset_of(shared: SharedLayout, index: int) -> int:
    """Where an element lies in a shared buffer, in elements."""
    return apply(invert(shared.offsets), index)


def run_length(run: Bases, held: Bases) -> int:
    """How many elements in a row along `run` differ only in the `held` bits."""
    return 1 << len(list(takewhile(held.__contains__, run)))
