"""Which bits of the indices of a kernel's tiles are tied together by its ops."""

from collections import defaultdict
from collections.abc import Iterator

from mlir import ir

from tilery.compiler.analysis.index_bits import (
    ACROSS_ELEMENTS,
    MMAS,
    domain,
    entangled_bits,
    index_bits,
    operand_images,
)
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.graphs import UnionFind
from tilery.compiler.ir.views import ACCESSES, MemoryOp
from tilery.compiler.layouts.algebra import by_axis, log2
from tilery.compiler.layouts.blocked import memory_order
from tilery.compiler.target.tuning import NEGLIGIBLE_ACCESS_RATIO
from tilery.dialect import tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of

Bit = tuple[ir.Value | ir.Operation, int]
"""One bit of the index of a tile, or of the domain of an op that has no result."""


def tile_of(holder: ir.Value | ir.Operation) -> ir.Value:
    """The tile itself, or the op's domain."""
    return holder if isinstance(holder, ir.Value) else domain(holder)


class BitClasses(UnionFind[Bit]):
    """Joins the bits that ops tie together, across a whole kernel.

    Tiles made from scalars alone, such as index arithmetic, are `loose`. They tie nothing: any
    piece of them can be made where it is wanted.
    """

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.loose: set[ir.Value] = set()
        self._dependent: list[Bit] = []
        self._reduced: list[Bit] = []
        self._distances: list[tuple[Bit, int]] = []
        self.tied: list[ir.Value | ir.Operation] = []
        """Every tile that is not loose, and every store and assert of a tile."""
        accesses = MemoryOp.all_in(kernel.body, *ACCESSES)
        self._most_bytes = max((access.type.bytes for access in accesses), default=0)
        for op in walk(kernel.body):
            if op.name in OPS:
                self._visit(op)
            elif op.name != "func.return":
                self._visit_structure(op)
        self.distance: dict[Bit, int] = defaultdict(lambda: 64)
        """For each class, roughly how far apart in memory it sets elements, as log2 of bytes."""
        for bit, distance in self._distances:
            self.distance[self.find(bit)] = min(self.distance[self.find(bit)], distance)
        entangled = {self.find(bit) for bit in self._dependent}
        for holder in self.tied:
            classes = self.of(holder)
            entangled.update(bit for bit in classes if classes.count(bit) > 1)
        self.dependent = entangled | {self.find(bit) for bit in self._reduced}
        """The classes along which elements depend on each other."""
        self.only_reduced = self.dependent - entangled
        """Those along which they do so through reductions alone."""

    def of(self, holder: ir.Value | ir.Operation) -> list[Bit]:
        """The class of each bit of a tied tile, or of a tile op's domain."""
        if not isinstance(holder, ir.Value) and holder.results:
            holder = holder.result
        return [self.find((holder, bit)) for bit in index_bits(tile_of(holder))]

    def _visit(self, op: ir.Operation) -> None:
        row = OPS[op.name]
        tiles = [operand for operand in op.operands if type_of(operand).shape]
        if not tiles and not any(type_of(result).shape for result in op.results):
            return
        is_plain = not row.effect and row not in ACROSS_ELEMENTS and row is not tile.FORMAT
        if is_plain and self.loose.issuperset(tiles) and not entangled_bits(op):
            self.loose.add(op.result)
            return
        holder = op.result if op.results else op
        self.tied.append(holder)
        self._dependent += [(holder, bit) for bit in entangled_bits(op)]
        consumed = self._reduced if row is tile.REDUCE else self._dependent
        for operand, images in zip(op.operands, operand_images(op)):
            for bit, image in zip(index_bits(operand), () if operand in self.loose else images):
                if image:
                    self.join((operand, bit), (holder, image))
                else:
                    consumed.append((operand, bit))
        # One number for each row, such as a mean, is no reason to keep rows together.
        negligible = self._most_bytes / NEGLIGIBLE_ACCESS_RATIO
        if row not in ACCESSES or MemoryOp(op).type.bytes > negligible:
            self._distances += [((holder, bit), distance) for bit, distance in _distances(op)]

    def _visit_structure(self, op: ir.Operation) -> None:
        for operand, flow in zip(op.operands, receivers(op)):
            values = flow if operand in self.loose else [operand, *flow]
            self.tied += flow
            for value in values[1:]:
                for bit in index_bits(value):
                    self.join((values[0], bit), (value, bit))


def _distances(op: ir.Operation) -> Iterator[tuple[int, int]]:
    row, kind = OPS[op.name], type_of(domain(op))
    axes = by_axis(kind.shape, index_bits(domain(op)))
    if row in ACCESSES:
        bits = memory_order(kind.shape, MemoryOp(op).unit_axis)
        yield from ((bit, log2(kind.element.bytes) + k) for k, bit in enumerate(bits))
    elif row in MMAS:
        # A product is cheapest when square, so its rows count as no further apart than columns.
        nearest = log2(kind.element.bytes)
        yield from ((bit, nearest + k) for bits in axes[-2:] for k, bit in enumerate(bits))
