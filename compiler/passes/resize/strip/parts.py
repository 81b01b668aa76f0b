"""Splits a block with large tiles into parts that run as separate thread blocks.

A class of index bits along which nothing is reduced, scanned or joined, and which every store
spans, divides all of the block's work into independent halves. Fixing such bits to those of
`get_part` shrinks every tile that has them, through loops, branches and products alike.

    Before:  %t = load_view %x, %id                     : tile<65536xf32>
    After:   %t = load_view %x, %id * 16 + get_part     : tile<4096xf32>, with `split` = 16
"""

from collections import defaultdict

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.bit_classes import Bit, BitClasses, tile_of
from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.resources import working_words
from tilery.compiler.ir.control_flow import LOOPS
from tilery.compiler.ir.views import ACCESSES, MemoryOp, Multiply, source_of
from tilery.compiler.layouts.algebra import Shape, log2
from tilery.compiler.passes.resize.strip.order import Hazards
from tilery.compiler.passes.resize.strip.pieces import Cut, PieceBuilder, piece_shape
from tilery.compiler.target import LINE_BYTES, SECTOR_BYTES
from tilery.compiler.target.matrix import WGMMA
from tilery.compiler.target.tuning import TILE_WORDS
from tilery.dialect import tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, is_inside, walk, walk_op
from tilery.dialect.types import type_of


def choose_split(
    classes: BitClasses, hazards: Hazards, target: int, among: set[Bit] | None = None
) -> list[Bit]:
    """The classes to fix to shrink tiles towards `target` registers, nearest in memory first.

    By default they are `among` those that divide the whole block's work.
    """
    kernel = hazards.kernel
    independent = _independent(kernel, classes, hazards, target) if among is None else among
    sizes = {holder: working_words(tile_of(holder)) for holder in classes.tied}
    spans = {
        holder: [bit for bit in classes.of(holder) if bit in independent]
        for holder, size in sizes.items()
        if size > target
    }
    chosen: list[Bit] = []
    rows = _rows_of_one_instruction(kernel, classes)

    def merit(bit: Bit) -> tuple[bool, int]:
        distance = classes.distance[bit]
        return bit not in rows and 1 << distance >= LINE_BYTES, distance

    while spans := {h: span for h, span in spans.items() if span and sizes[h] > target}:
        largest = max(spans, key=sizes.__getitem__)
        bit = max(reversed(spans[largest]), key=merit)
        # Parts share a cache line only to ease a tile that crowds the registers.
        if 1 << classes.distance[bit] < LINE_BYTES and sizes[largest] <= TILE_WORDS // 2:
            break
        chosen.append(bit)
        for holder, span in spans.items():
            if bit in span:
                span.remove(bit)
                sizes[holder] //= 2
    return chosen[::-1]


def _rows_of_one_instruction(kernel: Kernel, classes: BitClasses) -> set[Bit]:
    """The classes without which a product would have too few rows for `wgmma`."""
    rows: set[Bit] = set()
    for product in (each.result for each in Multiply.all_in(kernel.body)):
        past_columns = classes.of(product)[log2(type_of(product).shape[-1]) :]
        rows.update(past_columns[: log2(WGMMA.least_rows)])
    return rows


def _independent(kernel: Kernel, classes: BitClasses, hazards: Hazards, target: int) -> set[Bit]:
    if not hazards.writes or communication(kernel):
        return set()
    # Every part would repeat a reduction that lacks the class.
    reduced = set(map(source_of, find_all(kernel.body, tile.REDUCE, tile.SCAN))) - classes.loose
    costly = [each for each in reduced if working_words(each) > target]
    bits = set.intersection(*(set(classes.of(holder)) for holder in [*hazards.writes, *costly]))
    bits = {bit for bit in bits - classes.dependent if 1 << classes.distance[bit] >= SECTOR_BYTES}
    return kept_apart(kernel, classes, hazards, bits)


def kept_apart(kernel: Kernel, classes: BitClasses, hazards: Hazards, bits: set[Bit]) -> set[Bit]:
    """Those of the classes along which no part writes what another part touches."""
    loops = [op for op in walk(kernel.body) if op.name in LOOPS]
    repeated = {op for loop in loops for op in walk_op(loop)}

    def distinct(ops: list[ir.Operation]) -> list[ir.Operation]:
        """Two of each kind of access, which keeps a long kernel's pairs few."""
        kinds: dict[object, list[ir.Operation]] = defaultdict(list)
        for access in map(MemoryOp, ops):
            op, how = access.op, (access.row, access.mode, access.is_mere_update)
            kinds[how, access.address, access.type, op in repeated, *classes.of(op)].append(op)
        return [op for alike in kinds.values() for op in alike[:2]]

    accesses = distinct(find_all(kernel.body, *ACCESSES))
    for write in distinct(hazards.writes):
        moves = any(is_inside(MemoryOp(write).address, loop) for loop in loops)
        for other in accesses:
            if (other == write and write not in repeated) or not hazards.conflict(write, other):
                continue
            # Parts run in any order, so each must keep the elements that both touch to itself.
            if moves or not hazards.same_places(write, other):
                return set()
            bits &= {a for a, b in zip(classes.of(write), classes.of(other)) if a == b}
    return bits


class PartBuilder(PieceBuilder):
    """Rebuilds a kernel as one part of itself, in which `get_part` spells the `fixed` classes."""

    def __init__(self, kernel: Kernel, facts: Facts, classes: BitClasses, fixed: list[Bit]) -> None:
        super().__init__(kernel, facts)
        self.classes = classes
        self.fixed = fixed
        self.part: ir.Value | None = None

    def cut(self, holder: ir.Value | ir.Operation) -> Cut:
        """The piece of a tile, or of an op's work, that falls to this part."""
        return tuple(
            (self.part, self.fixed.index(bit)) if bit in self.fixed else None
            for bit in self.classes.of(holder)
        )

    def existing(self, value: ir.Value, cut: Cut) -> ir.Value | None:
        return super().existing(value, cut) if value in self.classes.loose else self.values[value]

    def new_shape(self, value: ir.Value) -> Shape:
        return piece_shape(value, self.cut(value))

    def passed(self, value: ir.Value, receiver: ir.Value) -> ir.Value:
        return self.piece(value, self.cut(receiver))

    def emit(self, op: ir.Operation) -> None:
        if self.part is None:
            self.part = tile.GET_PART()
        if op.name in OPS and any(cut := self.cut(op)):
            self.values.update(zip(op.results, [self.apply(op, cut)]))
        else:
            super().emit(op)
