"""Layouts that suit global memory: neighbouring lanes hold neighbouring vectors."""

import math

from tilery.compiler.layouts.algebra import (
    LANE_BITS,
    Bases,
    Shape,
    axis_bits,
    log2,
    size_of,
    spread,
)
from tilery.compiler.target import LINE_BYTES
from tilery.dialect.types import Layout


def nearest_first(shape: Shape, unit_axis: int | None) -> list[int]:
    """The axes from the nearest in memory to the farthest."""
    return sorted(range(len(shape)), key=lambda axis: (axis != unit_axis, -axis))


def memory_order(shape: Shape, unit_axis: int | None) -> Bases:
    """The index's bits from the nearest in memory to the farthest."""
    return tuple(bit for axis in nearest_first(shape, unit_axis) for bit in axis_bits(shape, axis))


def blocked(
    shape: Shape, unit_axis: int, vector: int, warps: int, keep: Bases = (), shrink: bool = True
) -> Layout:
    """Each thread holds up to `vector` elements in a row, and as many `keep` bits as it has room
    for. With `shrink`, vectors shrink before any thread is left with a replica."""
    order = memory_order(shape, unit_axis)
    thread_bits = LANE_BITS + log2(warps)
    room = max(0 if shrink else log2(vector), len(order) - thread_bits)
    held = tuple(dict.fromkeys(order[: log2(vector)] + keep))[:room]
    free = (*(bit for bit in order if bit not in held), *(0,) * thread_bits)
    return spread(math.prod(shape), free[:LANE_BITS], free[LANE_BITS:thread_bits])


def for_reduction(layout: Layout, order: Bases, reduced: int, element_bytes: int) -> Layout:
    """Moves threads off the `reduced` bits, where registers have other bits to trade for them.

    Warps go first, since crossing them takes a barrier. Lanes keep one line of memory together.
    """
    line = order[: log2(LINE_BYTES // element_bytes)]
    spare = [bit for bit in order if bit in layout.registers and bit not in line]
    spare = [bit for bit in spare if not bit & reduced]
    threads = list(layout.lanes + layout.warps)
    for i in reversed(range(len(threads))):
        if spare and threads[i] & reduced and threads[i] not in line:
            threads[i] = spare.pop(0)
    return spread(size_of(layout), threads[:LANE_BITS], threads[LANE_BITS:])
