"""Spreads a row that is too long for one thread block over a cluster, so that it is read once.

Each thread block holds a stretch of the row. A reduction along the row combines that stretch, and
then the partial results of the whole cluster.

    Before:  %t = load_view %x, %id, 0          : tile<1x131072xf32>
             %m = reduce %t maxf
    After:   %t = load_view %x, %id, get_part   : tile<1x16384xf32>, with `split` = 8
             %m = cluster_reduce (reduce %t maxf) maxf
"""

import math
from functools import partial

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.bit_classes import Bit, BitClasses
from tilery.compiler.analysis.index_bits import bits_along, domain
from tilery.compiler.analysis.memory import communication, writes
from tilery.compiler.analysis.resources import working_words
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import ATOMICS, Multiply, source_of
from tilery.compiler.layouts import shared
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.passes.resize.strip.order import Hazards
from tilery.compiler.passes.resize.strip.parts import PartBuilder, kept_apart
from tilery.compiler.target import LARGEST_PORTABLE_CLUSTER, tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in
from tilery.dialect.types import TileType, type_of


def choose_row_split(
    kernel: Kernel, classes: BitClasses, hazards: Hazards, fixed: list[Bit]
) -> list[Bit] | str | None:
    """The classes that a thread block's rank should spell, or why none can.

    None if, with the `fixed` ones gone, no row is both long and used again after its reduction.
    """

    def words(holder: ir.Value | ir.Operation, gone: list[Bit]) -> int:
        value = holder if isinstance(holder, ir.Value) else domain(holder)
        return working_words(value) >> len(set(gone).intersection(classes.of(holder)))

    asked = Options(kernel).cluster
    reductions = find_all(kernel.body, tile.REDUCE)
    reductions = [op for op in reductions if source_of(op) not in classes.loose]
    longest = max(reductions, key=lambda op: words(source_of(op), fixed), default=None)
    if longest is None or asked == 1 or Multiply.all_in(kernel.body):
        return None
    row_words = words(source_of(longest), fixed)
    is_stored = any(words(write, fixed) >= row_words for write in hazards.writes)
    if not asked and not (row_words > tuning.TILE_WORDS and is_stored):
        return None
    size = min(asked or row_words // tuning.LEAST_STRETCH_WORDS, LARGEST_PORTABLE_CLUSTER)
    bits = _reduced_classes(classes, longest)[-log2(size) :]
    if len(bits) < log2(size):
        return "the row is too short"
    if any(words(holder, bits + fixed) > tuning.LONGEST_STRETCH_WORDS for holder in classes.tied):
        return "a stretch of the row would still be too long"
    if communication(kernel) or find_all(kernel.body, *ATOMICS):
        return "the kernel prints, or has atomic or ordered accesses"
    if not classes.only_reduced.issuperset(bits):
        return "the row is scanned, sliced or joined"
    for op in reductions:
        along = _reduced_classes(classes, op)
        if set(bits).isdisjoint(along):
            continue
        if along[-len(bits) :] != bits or op.block != kernel.body:
            return "a reduction takes only part of the row, or lies in a loop or a branch"
        if words(op.result, fixed) > tuning.MOST_ROWS_IN_A_CLUSTER:
            return "there are too many rows to exchange"
    if any(0 < len(set(bits) & set(classes.of(write))) < len(bits) for write in hazards.writes):
        return "a store takes only part of the row"
    if kept_apart(kernel, classes, hazards, set(bits)) != set(bits):
        return "one stretch may overwrite what another reads"
    return bits


def _reduced_classes(classes: BitClasses, reduction: ir.Operation) -> list[Bit]:
    return [classes.find((source_of(reduction), bit)) for bit in bits_along(reduction)]


class StretchBuilder(PartBuilder):
    """A `PartBuilder` whose lowest classes, `ranked`, tell the thread blocks of a cluster apart."""

    def __init__(
        self, kernel: Kernel, facts: Facts, classes: BitClasses, ranked: list[Bit], fixed: list[Bit]
    ) -> None:
        super().__init__(kernel, facts, classes, ranked + fixed)
        self._first_rank, self._size = ranked[0], 1 << len(ranked)
        self._entry: ir.Operation
        self._has_reduced = False

    def emit(self, op: ir.Operation) -> None:
        if self.part is None:
            self.part = tile.GET_PART()
            block_ops.ENTER_CLUSTER()
            self._entry = ops_in(self.kernel.body)[-2]
        if writes(op) and self._first_rank not in self.classes.of(op):
            # Every thread block has the whole of this value.
            rank = tile.ANDI(self.part, i32(self._size - 1))
            with self.scope():
                builder.if_else(less(rank, i32(1)), [], partial(super().emit, op))
            return
        super().emit(op)
        is_reduction = tile.REDUCE.matches(op)
        if is_reduction and self._first_rank in _reduced_classes(self.classes, op):
            self.values[op.result] = self._across_cluster(op, self.values[op.result])

    def _across_cluster(self, reduction: ir.Operation, own: ir.Value) -> ir.Value:
        word = I64 if type_of(own).element.bytes == I64.bytes else I32
        shape = 2 * self._size, type_of(own).size
        with before(self._entry):
            kind = TileType(shape, word, shared.row_major(math.prod(shape)))
            buffer = block_ops.ALLOCATE(result=kind, paired=True)
            block_ops.OPEN_MAILBOX(buffer)
        how = {name: attributes_of(reduction)[name] for name in block_ops.COMBINE.attributes}
        is_first, self._has_reduced = not self._has_reduced, True
        return block_ops.CLUSTER_REDUCE(buffer, own, first=is_first, **how)
