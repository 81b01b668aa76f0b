"""Groups the tiles that should share a layout, and chooses it.

Tiles tied by elementwise ops, reshapes and loop carries form a class. Classes are seeded by the
multiplies, then by the memory accesses from the largest down. Each seed floods through transposes,
and from big tiles to their reductions and broadcast sources.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise

from mlir import ir

from tilery.compiler.analysis import Facts, accesses
from tilery.compiler.analysis.accesses import Access
from tilery.compiler.analysis.index_bits import bits_along, narrowing, permuted
from tilery.compiler.analysis.operands import left_source
from tilery.compiler.ir.control_flow import loops_around, receivers
from tilery.compiler.ir.editing import in_registers
from tilery.compiler.ir.graphs import UnionFind
from tilery.compiler.ir.views import ACCESSES, MemoryOp, Multiply, operand, source_of
from tilery.compiler.layouts import algebra, matrix
from tilery.compiler.layouts.blocked import blocked, for_reduction, memory_order
from tilery.compiler.target import VECTOR_BYTES
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.traversal import blocks_of, walk
from tilery.dialect.types import Layout, SharedLayout, TileType, type_of


def _nearest_bits(buffer: ir.Value) -> algebra.Bases:
    """The bits of the index that make up the buffer's first 16 bytes."""
    kind = type_of(buffer)
    assert isinstance(kind.layout, SharedLayout)
    return kind.layout.offsets[: algebra.log2(VECTOR_BYTES // kind.element.bytes)]


def tiles_of(op: ir.Operation) -> list[ir.Value]:
    """The op's results and operands that are in registers."""
    return [value for value in (*op.results, *op.operands) if in_registers(value)]


class Classes(UnionFind[ir.Value]):
    """Decides each class's layout. It changes no IR."""

    def __init__(self, block: ir.Block, warps: int, cheap: set[ir.Value], facts: Facts) -> None:
        super().__init__()
        self._cheap, self.warps = cheap, warps
        self.ops = list(walk(block))
        self._multiplies = list(filter(None, map(Multiply.of, self.ops)))
        self._layouts: dict[ir.Value, Layout] = {}
        self._edges: dict[ir.Value, list[tuple[ir.Value, Callable[[Layout], Layout]]]]
        self._edges = defaultdict(list)
        self._kept: dict[ir.Value, algebra.Bases] = defaultdict(tuple)
        self._reduced: dict[ir.Value, int] = defaultdict(int)
        self._staged: dict[ir.Value, algebra.Bases] = {}
        self._reduced_in_loop: set[ir.Value] = set()
        for op in self.ops:
            for group in self._ties(op):
                for earlier, later in pairwise(value for value in group if value not in cheap):
                    self.join(later, earlier)
        for op in self.ops:
            if op.name in OPS:
                self._connect(op)
        # By `id`, because an op's hash changes with its types.
        self.accesses = {
            id(op): accesses.describe(MemoryOp(op), facts) for op in self.ops if MemoryOp.of(op)
        }
        self._seed()

    def __getitem__(self, value: ir.Value) -> Layout | None:
        return None if value in self._cheap else self._layouts[self.find(value)]

    def default(self, kind: TileType, keep: algebra.Bases = ()) -> Layout:
        vector = VECTOR_BYTES // max(4, kind.element.bytes)
        return blocked(kind.shape, len(kind.shape) - 1, vector, self.warps, keep)

    def for_multiply(self, op: ir.Operation) -> Layout:
        shape = type_of(op.result).shape
        layout = matrix.accumulator(shape, self.warps, Multiply(op).instruction, self._chained)
        return matrix.with_rows_from(self._source, shape, layout) if self._source else layout

    def for_left_operand(self, op: ir.Operation) -> Layout:
        lhs, acc = type_of(Multiply(op).lhs), type_of(op.result)
        return matrix.left_operand(lhs.shape, lhs.element.bytes, acc.shape, self.for_multiply(op))

    @cached_property
    def _source(self) -> matrix.Source | None:
        """Products may be added to one another, so their rows are reordered alike or not at all."""
        sources = {left_source(multiply) for multiply in self._multiplies}
        return sources.pop() if len(sources) == 1 else None

    @cached_property
    def _chained(self) -> bool:
        return any(in_registers(each.lhs) for each in self._multiplies)

    @staticmethod
    def _ties(op: ir.Operation) -> Iterator[list[ir.Value]]:
        row = OPS.get(op.name)
        if row is None:
            for value, flow in zip(op.operands, receivers(op) if op.operands else ()):
                if in_registers(value):
                    yield [value, *flow]
        elif row is block_ops.MMA_START:
            yield [op.result, Multiply(op).acc]
        elif row not in (tile.PERMUTE, block_ops.RING_GATHER) and narrowing(op) is None:
            yield tiles_of(op)

    def _connect(self, op: ir.Operation) -> None:
        def edge(source: ir.Value, to: ir.Value, follow: Callable[[Layout], Layout]) -> None:
            if in_registers(to) and not {source, to} & self._cheap:
                self._edges[self.find(source)].append((to, follow))

        if OPS[op.name] in (tile.REDUCE, tile.SCAN):
            source = self.find(source_of(op))
            self._reduced[source] |= sum(bits_along(op))
            if loops_around(op):
                self._reduced_in_loop.add(source)
        if block_ops.STORE_SHARED.matches(op):
            self._staged[self.find(operand(op, "value"))] = _nearest_bits(operand(op, "buffer"))
        if tile.PERMUTE.matches(op):
            edge(source_of(op), op.result, partial(permuted, op))
            edge(op.result, source_of(op), partial(permuted, op, backward=True))
        elif found := narrowing(op):
            for small in found.small:
                edge(found.big, small, partial(algebra.without, removed=found.dropped))
            if found.needs_registers:
                self._kept[self.find(found.big)] += algebra.bits_of(found.dropped)
            elif tile.CAT.matches(op) and found.big not in self._cheap:
                # With the seam across threads, each would compute both halves and drop one.
                inner = (bit for half in found.small for bit in self._kept[self.find(half)])
                lifted = tuple(bit if bit < found.dropped else 2 * bit for bit in inner)
                self._kept[self.find(found.big)] += (found.dropped, *lifted)

    def _flood(self, seed: ir.Value, layout: Layout) -> None:
        pending = [(seed, layout)]
        for value, found in pending:
            root = self.find(value)
            if value not in self._cheap and root not in self._layouts:
                self._layouts[root] = found
                pending += [(to, follow(found)) for to, follow in self._edges[root]]

    def _seed(self) -> None:
        multiplies = [op for op in self.ops if block_ops.MMA_START.matches(op)]
        for op in multiplies:
            self._flood(op.result, self.for_multiply(op))
        for op in (op for op in multiplies if in_registers(Multiply(op).lhs)):
            self._flood(Multiply(op).lhs, self.for_left_operand(op))
        seeds: list[tuple[tuple[int, ...], ir.Value, Callable[[], Layout]]] = []
        by_class: dict[ir.Value, list[Access]] = defaultdict(list)
        for op in (op for op in self.ops if OPS.get(op.name) in ACCESSES):
            access = self.accesses[id(op)]
            for value in [value for value in tiles_of(op) if value not in self._cheap][:1]:
                peers = by_class[self.find(value)]
                peers.append(access)
                along_reduction = bool(sum(access.run) & self._reduced[self.find(value)])
                size, width = type_of(value).size, access.element.bytes
                rank = (size, 2 + access.contiguous, along_reduction, width)
                seeds.append((rank, value, partial(self._for_class, value, access, peers)))
        for op in (op for op in self.ops if block_ops.STORE_SHARED.matches(op)):
            buffer, value = op.operands
            # Wider than what it is unpacked from, it would otherwise get the default layout.
            if set(self._kept[self.find(value)]) <= set(_nearest_bits(buffer)):
                order = (type_of(value).size, 0, 1)
                seeds.append((order, value, partial(self._for_buffer, value, buffer)))
        for op in self.ops:
            arguments = (value for block in blocks_of(op) for value in block.arguments)
            for value in filter(in_registers, (*op.results, *arguments)):
                kind, keep = type_of(value), self._kept[self.find(value)]
                if block_ops.LOAD_SHARED.matches(op):
                    as_read = partial(self._for_buffer, value, operand(op, "buffer"))
                    seeds.append(((kind.size, 1), value, as_read))
                seeds.append(((kind.size, 0), value, partial(self.default, kind, keep)))
        for _, value, choose in sorted(seeds, key=lambda seed: seed[0], reverse=True):
            if value not in self._cheap and self.find(value) not in self._layouts:
                self._flood(value, choose())

    def _for_class(self, value: ir.Value, access: Access, peers: list[Access]) -> Layout:
        """A vector that is too wide for one access scatters that access's lanes."""
        vector = min(peer.width for peer in peers if peer.run[:1] == access.run[:1])
        root, element_bytes = self.find(value), access.element.bytes
        reduced, kept = self._reduced[root], self._kept[root]
        if root in self._reduced_in_loop and not reduced & sum(access.run):
            # Lanes across the results need no shuffles, and each has fewer results to work on.
            vector = min(vector, max(1, 4 // element_bytes, access.shape[access.axis] // 32))
        if across := self._across_buffer(value, access.axis, vector):
            return across
        layout = blocked(access.shape, access.axis, vector, self.warps, kept)
        order = memory_order(access.shape, access.axis)
        return layout if kept else for_reduction(layout, order, reduced, element_bytes)

    def _for_buffer(self, value: ir.Value, buffer: ir.Value) -> Layout:
        shape, nearest = type_of(buffer).shape, _nearest_bits(buffer)
        along = (
            k for k in range(len(shape)) if set(nearest[:1]) & set(algebra.axis_bits(shape, k))
        )
        axis = next(along, 0)
        vector = 1 << len(nearest)
        return self._across_buffer(value, axis, vector) or blocked(shape, axis, vector, self.warps)

    def _across_buffer(self, value: ir.Value, axis: int, vector: int) -> Layout | None:
        """For a tile that is read along one axis and staged along another: read words, so that
        the lanes spread over the buffer's swizzle, and write whole vectors."""
        kind, staged = type_of(value), self._staged.get(self.find(value))
        if not staged or staged[0] in algebra.axis_bits(kind.shape, axis):
            return None
        word = min(vector, max(1, 4 // kind.element.bytes))
        return blocked(kind.shape, axis, word, self.warps, staged)
