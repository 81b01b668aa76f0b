"""How the bits of an element's index pass through ops.

Extents are powers of two, so a tile's row-major index is a string of bits, numbered from the
lowest. In a 4x8 tile, bits 0 to 2 are the column and bits 3 and 4 the row. A reshape keeps the
bits, a transpose reorders them, a broadcast adds some and a reduction consumes some.
"""

from collections import defaultdict
from collections.abc import Iterator

from mlir import ir

from tilery.compiler.analysis.integers.patterns import bits_by_axis
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.views import ACCESSES, VIEW_ACCESSES, MemoryOp
from tilery.compiler.layouts.algebra import log2
from tilery.dialect import tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of

Bit = tuple[ir.Value | ir.Operation, int]

MMAS = (tile.MMAF, tile.MMAI)
ACROSS_ELEMENTS = (tile.REDUCE, tile.SCAN, *MMAS)


def bit_count(value: ir.Value) -> int:
    return log2(type_of(value).size)


def domain(op: ir.Operation) -> ir.Value:
    """The tile whose elements the op works through: its result, or else what it consumes."""
    if op.results:
        return op.result
    return MemoryOp(op).tile if OPS[op.name] in ACCESSES else op.operands[0]


def operand_bits(op: ir.Operation) -> list[list[int | None]]:
    """For each bit of each operand, the bit of the op's domain that it is; None if consumed."""
    row, shapes = OPS[op.name], [type_of(operand).shape for operand in op.operands]
    result = bits_by_axis(type_of(domain(op)).shape)
    if row in (tile.PACK, tile.UNPACK):
        made = bit_count(op.result) - bit_count(op.operands[0])
        return [[k + made if k + made >= 0 else None for k in range(bit_count(op.operands[0]))]]
    aligned = [result] * len(shapes)
    if row is tile.PERMUTE:
        order = attributes_of(op)["permutation"]
        aligned = [[result[order.index(axis)] for axis in range(len(order))]]
    elif row is tile.REDUCE:
        axis = attributes_of(op)["axis"]
        aligned = [[*result[:axis], range(0), *result[axis:]]]
    elif row in MMAS:
        *batch, rows, columns = result
        aligned = [[*batch, rows, range(0)], [*batch, range(0), columns], result]
    elif row is tile.RESHAPE:
        aligned = [bits_by_axis(shapes[0])]
    return [
        [
            bits[k] if k < len(bits) else None
            for extent, bits in reversed(list(zip(shape, axes)))
            for k in range(log2(extent))
        ]
        for shape, axes in zip(shapes, aligned)
    ]


def entangled_bits(op: ir.Operation) -> range:
    """The result's bits along which the same op cannot make one piece from matching pieces."""
    row = OPS[op.name]
    if row in (tile.SCAN, tile.CAT):
        bits: range = bits_by_axis(type_of(op.result).shape)[attributes_of(op)["axis"]]
        return bits if row is tile.SCAN else bits[-1:]
    if row in (tile.PACK, tile.UNPACK):
        return range(bit_count(op.result) - bit_count(op.operands[0]))
    return range(0)


class BitClasses:
    """Joins the bits that ops tie together, across a whole kernel.

    Tiles made from scalars alone, such as index arithmetic, are `loose`. They tie nothing: any
    piece of them can be made where it is wanted.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.loose: set[ir.Value] = set()
        self._parents: dict[Bit, Bit] = {}
        self._dependent: list[Bit] = []
        self._distances: list[tuple[Bit, int]] = []
        self.tied: list[ir.Value | ir.Operation] = []
        """Every tile that is not loose, and every store and assert of a tile."""
        for op in walk(kernel.body):
            if op.name in OPS:
                self._visit(op)
            elif op.name != "func.return":
                self._visit_structure(op)
        self.distance: dict[Bit, int] = defaultdict(lambda: 64)
        """For each class, roughly how far apart in memory it sets elements, as log2 of bytes."""
        for bit, distance in self._distances:
            self.distance[self.find(bit)] = min(self.distance[self.find(bit)], distance)
        self.dependent = {self.find(bit) for bit in self._dependent}
        """The classes along which elements depend on each other."""
        for holder in self.tied:
            classes = self.of(holder)
            self.dependent.update(bit for bit in classes if classes.count(bit) > 1)

    def find(self, bit: Bit) -> Bit:
        while (parent := self._parents.get(bit)) is not None:
            self._parents[bit] = self._parents.get(parent, parent)
            bit = parent
        return bit

    def of(self, holder: ir.Value | ir.Operation) -> list[Bit]:
        """The class of each bit of a tied tile, or of a tile op's domain."""
        if isinstance(holder, ir.Value):
            return [self.find((holder, k)) for k in range(bit_count(holder))]
        if holder.results:
            return self.of(holder.result)
        return [self.find((holder, k)) for k in range(bit_count(domain(holder)))]

    def _join(self, a: Bit, b: Bit) -> None:
        a, b = self.find(a), self.find(b)
        if a != b:
            self._parents[b] = a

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
        self._dependent += [(holder, k) for k in entangled_bits(op)]
        for operand, bits in zip(op.operands, operand_bits(op)):
            for k, becomes in enumerate(() if operand in self.loose else bits):
                if becomes is None:
                    self._dependent.append((operand, k))
                else:
                    self._join((operand, k), (holder, becomes))
        self._distances += [((holder, k), distance) for k, distance in _distances(op)]

    def _visit_structure(self, op: ir.Operation) -> None:
        for operand, flow in zip(op.operands, receivers(op)):
            values = flow if operand in self.loose else [operand, *flow]
            self.tied += flow
            for value in values[1:]:
                for k in range(bit_count(value)):
                    self._join((values[0], k), (value, k))


def _distances(op: ir.Operation) -> Iterator[tuple[int, int]]:
    row, kind = OPS[op.name], type_of(domain(op))
    axes = bits_by_axis(kind.shape)
    if row in ACCESSES:
        unit = MemoryOp(op).unit_axis if row in VIEW_ACCESSES else None
        order = sorted(range(len(axes)), key=lambda axis: (axis != unit, -axis))
        bits = [bit for axis in order for bit in axes[axis]]
        yield from ((bit, log2(kind.element.bytes) + k) for k, bit in enumerate(bits))
    elif row in MMAS:
        # A product is cheapest when square, so its rows count as no further apart than columns.
        nearest = log2(kind.element.bytes)
        yield from ((bit, nearest + k) for bits in axes[-2:] for k, bit in enumerate(bits))
