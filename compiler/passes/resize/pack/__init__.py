"""`pack-blocks`: run many small logical blocks in one thread block.

Starting a thread block costs as much as moving about 2 KB, so a kernel with smaller tiles is bound
by that and not by memory. This module chooses how many blocks to pack along each grid axis, and
`batching` rewrites the kernel. The grid is not known yet and may be 1 along any axis, which
wastes all that is packed along it. So the factors go first where memory needs them, to make
contiguous runs, and are then spread over the other axes.

The blocks of a matrix kernel are not batched, but may be joined or narrowed (`products`).
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.resources import working_words
from tilery.compiler.ir.settings import UNPACKED, Decisions, Options, target_of
from tilery.compiler.ir.views import (
    ACCESSES,
    LOADS,
    VIEW_ACCESSES,
    MemoryOp,
    Multiply,
    source_of,
)
from tilery.compiler.notes import record, refuse
from tilery.compiler.passes.resize.pack.batching import PackBuilder, block_id_axis
from tilery.compiler.passes.resize.pack.variation import Axes, Variation, keeps_blocks_apart
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target import LINE_BYTES, SECTOR_BYTES, tuning
from tilery.dialect import tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import MAX_TILE_ELEMENTS
from tilery.dialect.traversal import find_all, values_of, view_parts, walk
from tilery.dialect.types import is_power_of_two, type_of
from tilery.dialect.verifier import error_at

_MOST_ASKED = 1 << 16


def pack_blocks(kernel: Kernel) -> None:
    """Leaves alone a kernel that is already resized."""
    asked = _asked_factors(kernel)
    if Decisions(kernel).is_resized or target_of(kernel).is_bare:
        return
    if asked == UNPACKED:
        record(kernel.op, "pack", "blocks are not packed, as asked")
        return
    if found := keeps_blocks_apart(kernel):
        op, reason = found
        refuse(op, "pack", "blocks are not packed", reason)
        return
    if not Multiply.all_in(kernel.body):
        _batch(kernel, asked)
    elif asked or Options(kernel).columns or Options(kernel).rows:
        from tilery.compiler.passes.resize.pack.products import resize_product  # Seldom needed.

        resize_product(kernel, asked or UNPACKED)


def _batch(kernel: Kernel, asked: tuple[int, ...] | None) -> None:
    variation = Variation(kernel)
    plan = _Plan(kernel, variation)
    wanted = plan.follow(asked) if asked else plan.choose()
    for axis in plan.refused:
        op, reason = variation.obstacles[axis]
        refuse(op, "pack", f"blocks are not packed along {'xyz'[axis]}", reason)
    if wanted == UNPACKED:
        return
    PackBuilder(kernel, variation, wanted).rebuild()
    Decisions(kernel).packed = wanted
    counts = " and ".join(f"{n} along {name}" for n, name in zip(wanted, "xyz") if n > 1)
    record(kernel.op, "pack", f"each thread block runs {math.prod(wanted)} blocks: {counts}")
    simplify(kernel)


def _asked_factors(kernel: Kernel) -> tuple[int, ...] | None:
    asked = Options(kernel).pack
    if asked is None:
        return None
    factors = asked if isinstance(asked, tuple) else (asked,)
    valid = 1 <= len(factors) <= 3 and all(map(is_power_of_two, factors))
    if not valid or math.prod(factors) > _MOST_ASKED:
        message = f"`pack` is {asked!r}, not up to three powers of two with a product up to 65536"
        raise error_at(kernel.op, "E0811", message, "`pack=1` turns packing off")
    return (*map(int, factors), 1, 1)[:3]


class _Run(NamedTuple):
    """The contiguous part of a view access, where the next block along `axis` continues it."""

    axis: int
    bytes: int
    factor: int
    """How many blocks to join into one run."""
    goes_on: bool
    """Whether the tensor's rows can be trusted to be longer than the tile's."""


class _Plan:
    """Grows the factors, one doubling at a time."""

    def __init__(self, kernel: Kernel, variation: Variation) -> None:
        self.kernel, self.variation, self.facts = kernel, variation, Facts(kernel)
        self._across = find_all(kernel.body, tile.REDUCE, tile.SCAN)
        self.factors = [1, 1, 1]
        self.refused: list[int] = []
        """The axes that would have been packed but for an obstacle."""

    def follow(self, asked: tuple[int, ...]) -> tuple[int, ...]:
        for axis in self._open(axis for axis in range(3) if asked[axis] > 1):
            while self.factors[axis] < asked[axis] and self._double(axis, tuning.MOST_PACK_WORDS):
                pass
        return tuple(self.factors)

    def choose(self) -> tuple[int, ...]:
        accesses = list(filter(self._axes, MemoryOp.all_in(self.kernel.body, *ACCESSES)))
        if not accesses:
            return self._decline("no access depends on the block")
        largest = max(accesses, key=lambda access: (access.type.bytes, access.row in LOADS))
        moved = largest.type.bytes
        is_tiny = moved <= tuning.PACK_BYTES // 4
        # Short rows share more of a reduction's fixed cost in a larger batch.
        usual = tuning.PACK_BYTES * (2 if is_tiny and self._across else 1)
        target = Decisions(self.kernel).pack_bytes or usual
        run = self._run(largest)
        splits_sectors = run is not None and run.bytes < SECTOR_BYTES and run.goes_on
        if moved >= target and not splits_sectors:
            return self._decline(f"a block already moves {moved} bytes at a time")
        axes = self._open(self._likely_axes(largest))
        if run and run.axis in axes and splits_sectors:
            # Reading parts of sectors costs more than a large tile does.
            self._grow({run.axis: SECTOR_BYTES // run.bytes}, LINE_BYTES, tuning.MOST_PACK_WORDS)
            factor = run.factor if len(axes) > 1 else LINE_BYTES // run.bytes
            self._grow({run.axis: factor}, LINE_BYTES)
        room = target // moved
        runs = filter(None, map(self._run, [*accesses, largest]))
        self._grow({other.axis: other.factor for other in runs if other.axis in axes}, room)
        # The longer the tile is along an axis, the more likely it is to span it.
        lengths = dict(zip(map(block_id_axis, largest.indices), largest.type.shape))
        goals = {axis: MAX_TILE_ELEMENTS // lengths.get(axis, 1) for axis in axes}
        self._grow({axis: goals[axis] for axis in axes if not run or axis != run.axis}, room)
        self._grow(goals, room)
        if max(self.factors) == 1 and not self.refused:
            return self._decline("the grid is one block wide, or the tiles would grow too large")
        return tuple(self.factors)

    def _decline(self, reason: str) -> tuple[int, ...]:
        record(self.kernel.op, "pack", f"blocks are not packed: {reason}")
        return UNPACKED

    def _axes(self, access: MemoryOp) -> Axes:
        return self.variation.of(*access.op.operands)

    def _open(self, axes: Iterable[int]) -> list[int]:
        axes = list(axes)
        self.refused = [axis for axis in axes if axis in self.variation.obstacles]
        return [axis for axis in axes if axis not in self.refused]

    def _grow(self, goals: dict[int, int], room: int, limit: int = tuning.USUAL_PACK_WORDS) -> None:
        """Doubles the factor that is furthest from its goal, until `room` blocks are packed."""
        goals = dict(goals)
        while goals and math.prod(self.factors) < room:
            axis = max(goals, key=lambda axis: goals[axis] / self.factors[axis])
            is_short = self.factors[axis] < min(goals[axis], self._useful[axis])
            if not (is_short and self._double(axis, limit)):
                del goals[axis]

    def _double(self, axis: int, limit: int) -> bool:
        """Unless a tile that varies along the axis would then take over `limit` registers."""
        for axes, words in self._words.items():
            if axis in axes and 2 * words * math.prod(self.factors[a] for a in axes) > limit:
                return False
        self.factors[axis] *= 2
        return True

    def _run(self, access: MemoryOp) -> _Run | None:
        axis = access.unit_axis
        if axis is None or (follows := block_id_axis(access.indices[axis])) is None:
            return None
        width, size = access.type.shape[axis], access.type.element.bytes
        # A tensor's extent is at least what is known to divide it.
        assured = self.facts.divisor(view_parts(access.view)[1][axis]) * size
        wanted = min(LINE_BYTES, max(SECTOR_BYTES, 2 * assured))
        goes_on = width == 1 or assured >= SECTOR_BYTES
        return _Run(follows, width * size, wanted // (width * size), goes_on)

    @cached_property
    def _words(self) -> dict[Axes, int]:
        """The registers of the largest tile that varies along each set of axes."""
        words: dict[Axes, int] = {}
        for op in walk(self.kernel.body):
            axes = self.variation.of(*values_of(op))
            for value in values_of(op):
                words[axes] = max(words.get(axes, 0), working_words(value))
        return words

    @cached_property
    def _useful(self) -> list[int]:
        """For each grid axis, how many blocks can lie within the tensors that it indexes."""
        most = [1 << 31] * 3
        for query in find_all(self.kernel.body, tile.GET_TILE_BLOCK_ID):
            most[attributes_of(query)["axis"]] = self.facts.range(query.result)[1] + 1
        for access in MemoryOp.all_in(self.kernel.body, *VIEW_ACCESSES):
            _, extents, _ = view_parts(access.view)
            for index, extent, size in zip(access.indices, extents, access.type.shape):
                if (axis := block_id_axis(index)) is not None:
                    most[axis] = min(most[axis], -(-self.facts.range(extent)[1] // size))
        return most

    def _likely_axes(self, access: MemoryOp) -> list[int]:
        """The axes that the access varies along, less those that its tile most likely spans."""
        axes = [axis for axis in sorted(self._axes(access)) if self._useful[axis] > 1]
        shape, spanned = access.type.shape, set()
        for across in self._across:
            source, reduced = type_of(source_of(across)).shape, attributes_of(across)["axis"]
            for k, index in enumerate(access.indices):
                if shape[k] == source[reduced] > 1 and (k == reduced or shape != source):
                    spanned.add(block_id_axis(index))
        return [axis for axis in axes if axis not in spanned] or axes
