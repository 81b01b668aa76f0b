"""Turns work on tiles too large for the registers into loops over chunks.

A large tile is never built. Each *sink* (a store, an atomic, an assert, or a reduction to a small
tile) becomes a loop that recomputes one chunk of its operand at a time, back to the loads.

    Before:  %t = load_view %x, 0                : tile<65536xf32>
             %s = reduce %t addf
    After:   %a = for %i in 0..8, %sum = -0.0:
                    %t = load_view %x, %i        : tile<8192xf32>
                    yield addf %sum, %t
             %s = reduce %a addf
"""

from functools import partial, reduce
from itertools import groupby

from mlir import ir

from tilery.compiler.analysis.bit_classes import BitClasses
from tilery.compiler.analysis.index_bits import (
    ACROSS_ELEMENTS,
    MMAS,
    bits_along,
    domain,
    entangled_bits,
    index_bits,
)
from tilery.compiler.ir import addressing
from tilery.compiler.ir.control_flow import LOOPS, Branch
from tilery.compiler.ir.rebuild import CannotRebuild
from tilery.compiler.ir.views import FREE_OPS, LOADS, VIEW_ACCESSES, MemoryOp, indices_of, source_of
from tilery.compiler.layouts.algebra import Bases, Shape, axis_bits, log2
from tilery.compiler.notes import record
from tilery.compiler.passes.resize.strip.loops import ChunkLoop
from tilery.compiler.passes.resize.strip.order import Hazards
from tilery.compiler.passes.resize.strip.pieces import (
    Cut,
    Piece,
    PieceBuilder,
    axis_cuts,
    coordinates,
    fixing,
    piece_shape,
    whole,
)
from tilery.compiler.target.tuning import FEW_PIECES, MOST_RECOMPUTATIONS
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import BOOL
from tilery.dialect.traversal import (
    blocks_of,
    is_elementwise,
    is_unused,
    producer,
    terminator,
    view_parts,
    walk,
)
from tilery.dialect.types import to_mlir, type_of


class ChunkBuilder(PieceBuilder):
    """Tiles of more than `limit` elements are large, and are taken `chunk` elements at a time."""

    def __init__(self, hazards: Hazards, limit: int, chunk: int) -> None:
        super().__init__(hazards.kernel, hazards.facts)
        self.classes, self.hazards = BitClasses(self.kernel), hazards
        self.limit, self.chunk = limit, chunk
        self.exported: set[ir.Value] = set()
        """Small values made inside a branch, which yields them for its large results."""
        self.sinks: list[ir.Operation] = []
        """The ops whose operands are being recomputed, in program order."""
        self.sink_cut: Cut = ()
        self.loop: ChunkLoop | None = None
        self.loops_made = 0
        self.pieces_made: list[tuple[ir.Operation, Cut]] = []
        self._most_pieces = MOST_RECOMPUTATIONS * len(list(walk(self.kernel.body))) + FEW_PIECES

    def is_large(self, *values: ir.Value) -> bool:
        """Whether any of them is."""
        return any(type_of(value).size > self.limit for value in values)

    def cone(self, sink: ir.Operation) -> list[ir.Operation]:
        """The ops with large results that the sink draws on."""
        seen: dict[ir.Operation, None] = {}
        pending = list(sink.operands)
        while pending:
            value = pending.pop()
            op = producer(value)
            if op is not None and op not in seen and self.is_large(value):
                seen[op] = None
                pending += op.operands
                pending += [v for block in blocks_of(op) for v in terminator(block).operands]
        return list(seen)

    # Loops

    def emit_group(self, sinks: list[ir.Operation]) -> None:
        """Emits one loop for sinks that can share it."""
        reductions = [op for op in sinks if tile.REDUCE.matches(op)]
        source = consumed_by(sinks[0])
        self.sinks = list(sinks)
        with sinks[0].location:
            if reductions:
                kept = self._source_cut(reductions[0], whole(reductions[0].result))
                results = self._run_loop(sinks, kept, bits_along(reductions[0]))
            else:
                results = self._run_loop(sinks, whole(source), index_bits(source))
        self.values.update(zip((op.result for op in reductions), results))

    def _source_cut(self, reduction: ir.Operation, cut: Cut) -> Cut:
        return self.operand_pieces(reduction, cut)[0][1]

    def _run_loop(self, sinks: list[ir.Operation], cut: Cut, candidates: Bases) -> list[ir.Value]:
        """Runs the sinks on the piece `cut`, looping over as many of `candidates` as it must."""
        fixed = self._bits_to_fix(sinks, cut, candidates)
        outer, loop, mark = self.loop, ChunkLoop(len(fixed)), len(self.pieces_made)
        counted = fixing(consumed_by(sinks[0]), fixed, loop.counter)
        cut = tuple(new or old for new, old in zip(counted, cut))
        reductions = [op for op in sinks if tile.REDUCE.matches(op)]
        effects = [op for op in sinks if op not in reductions]
        self.loop, self.sink_cut = loop, cut if outer is None else self.sink_cut
        with loop.body, self.scope():
            for op in sinks:
                for operand in op.operands:
                    self.piece(operand, cut if type_of(operand).shape else ())
            for op in effects:
                if not all(map(is_unused, op.results)):
                    raise CannotRebuild(op, "the old values of a large atomic update are used")
                with op.location:
                    self.apply(op, cut)
            with loop.outside:
                trips, inside = self._trips(loop, sinks, cut, self.pieces_made[mark:])
            repeats = None
            if inside is not None:
                # The chunks past every view are all alike, so one stands for them all.
                rest = tile.SUBI(builder.i32(1 << len(fixed)), inside)
                repeats = tile.SELECT(addressing.less(loop.counter, inside), builder.i32(1), rest)
            places = []
            for op in reductions:
                with op.location:
                    places.append(loop.accumulate(op, self.piece(source_of(op), cut), repeats))
        self.loop = outer
        if loop.descending is None:
            # A pass that starts where the last one ended finds the most in the cache.
            loop.descending = self.loops_made % 2 == 1
        self.loops_made += 1
        carried = loop.finish(trips)
        shape = "x".join(map(str, piece_shape(consumed_by(sinks[0]), cut)))
        for op in sinks:
            record(op, "strip", f"loops over up to {1 << len(fixed)} chunks of {shape} elements")
        return [loop.conclude(op, carried[place]) for op, place in zip(reductions, places)]

    def _bits_to_fix(self, sinks: list[ir.Operation], cut: Cut, candidates: Bases) -> list[int]:
        """The bits that the counter spells, lowest first. A chunk keeps those nearest in memory."""
        source = consumed_by(sinks[0])
        cone = [op for sink in sinks for op in self.cone(sink)]
        budget = log2(self.chunk)
        # Leave room for the chunks of inner loops to extend along their own axes.
        inner = (len(bits_along(op)) for op in cone if tile.REDUCE.matches(op))
        budget -= min(max(inner, default=0), budget // 2)
        classes = self.classes
        ranked = sorted(candidates, key=lambda bit: classes.distance[classes.find((source, bit))])
        if any(attributes_of(op).get("function") for op in sinks):
            ranked = list(candidates)
        fixed = ranked[max(0, budget - cut.count(None) + len(candidates)) :]
        scans = filter(tile.SCAN.matches, cone)
        scanned = {classes.find((op.result, bit)) for op in scans for bit in entangled_bits(op)}
        return sorted(fixed, key=lambda bit: classes.find((source, bit)) not in scanned)

    def _trips(
        self,
        loop: ChunkLoop,
        sinks: list[ir.Operation],
        cut: Cut,
        made: list[tuple[ir.Operation, Cut]],
    ) -> tuple[ir.Value, ir.Value | None]:
        """How many chunks to visit; and for a reduction that skips some, how many are in view."""
        count = builder.i32(1 << loop.fixed_bits)
        reductions = [op for op in sinks if tile.REDUCE.matches(op)]
        sources = [(op, cut) for op in sinks if op not in reductions]
        if reductions:
            sources += [
                (op, bits)
                for op, bits in made
                if any(bit and bit[0] == loop.counter for bit in bits) and not _passes_through(op)
            ]
        reaches = [self._chunks_in_view(loop, *source) for source in sources]
        is_simple = bool(reaches) and all(reach is not None for reach in reaches)
        if loop.descending or not is_simple or not all(map(_can_repeat, reductions)):
            return count, None
        inside = tile.MINI(reduce(tile.MAXI, reaches), count)
        if not reductions:
            return inside, None
        return tile.MINI(tile.ADDI(inside, builder.i32(1)), count), inside

    def _chunks_in_view(self, loop: ChunkLoop, op: ir.Operation, cut: Cut) -> ir.Value | None:
        """From which chunk on a view access lies wholly outside its view, if that is simple."""
        if OPS.get(op.name) not in VIEW_ACCESSES or not loop.fixed_bits:
            return None
        counted = tuple((loop.counter, k) for k in range(loop.fixed_bits))
        axes = zip(axis_cuts(domain(op), cut), indices_of(op), view_parts(MemoryOp(op).view)[1])
        for bits, index, extent in axes:
            free = bits.count(None)
            if bits[free:] == counted:
                in_view = addressing.tile_count(self.values[extent], 1 << free)
                first = tile.MINI(self.first_piece(index, bits), in_view, unsigned=True)
                return tile.MINI(tile.SUBI(in_view, first), builder.i32(1 << len(counted)))
        return None

    # Pieces

    def _is_recomputed(self, value: ir.Value) -> bool:
        """Whether to make a piece from pieces of the operands, or take it from the whole tile."""
        op = producer(value)
        if op is None or value not in self.values:
            return op is not None
        row = OPS.get(op.name)
        if row is None or row in ACROSS_ELEMENTS or value in self.exported or entangled_bits(op):
            return False
        if row in LOADS:
            is_ordered = MemoryOp(op).is_ordered
            return not is_ordered and not self.hazards.writes_between(op, self.sinks[-1])
        return not row.effect and not self.is_large(*op.operands)

    def operand_pieces(self, op: ir.Operation, cut: Cut) -> list[Piece]:
        pieces = super().operand_pieces(op, cut)
        if not tile.EXTRACT.matches(op):
            return pieces
        source, bits = source_of(op), list(pieces[0][1])
        for axis, (extent, index) in enumerate(zip(type_of(op.result).shape, indices_of(op))):
            for k, bit in enumerate(axis_bits(type_of(source).shape, axis)[log2(extent) :]):
                bits[log2(bit)] = (self.values[index], k)
        return [(source, tuple(bits))]

    def needs(self, value: ir.Value, cut: Cut) -> list[Piece]:
        row = OPS.get(value.owner.name) if self._is_recomputed(value) else None
        return [] if row in (None, tile.REDUCE, *MMAS) else super().needs(value, cut)

    def make(self, value: ir.Value, cut: Cut) -> ir.Value:
        if not self._is_recomputed(value):
            self.pieces_made.append((self.kernel.op, cut))
            return _extract(self.values[value], cut, piece_shape(value, cut))
        op = value.owner.operation
        row = OPS.get(op.name)
        self.pieces_made.append((op, cut))
        if len(self.pieces_made) > self._most_pieces:
            raise CannotRebuild(op, "each chunk would repeat too much of the work before it")
        if branch := Branch.of(op):
            return self._branch_piece(branch, value, cut)
        if row is tile.REDUCE:
            return self._run_loop([op], self._source_cut(op, cut), bits_along(op))[0]
        if row in LOADS:
            self._check_reload(op, cut)
        elif row is None or row.effect or row in MMAS:
            raise CannotRebuild(op, why_not(op))
        operands = [self.piece(*piece) for piece in self.operand_pieces(op, cut)]
        if row is tile.EXTRACT:
            return operands[0]
        fixed = [cut[log2(bit)] for bit in entangled_bits(op) if cut[log2(bit)]]
        if not fixed:
            return self.apply(op, cut)
        if row is tile.CAT:
            in_first = addressing.less(coordinates(tuple(fixed)), builder.i32(1))
            return tile.SELECT(*addressing.together(in_first, *operands))
        here = ir.InsertionPoint.current.block
        if row is tile.SCAN and self.loop and here == self.loop.body.block:
            return self.loop.scan(op, cut, operands[0])
        raise CannotRebuild(op, f"the result of `{row}` is used in pieces that it cannot make")

    def _branch_piece(self, branch: Branch, value: ir.Value, cut: Cut) -> ir.Value:
        def run(yielded: ir.Value) -> list[ir.Value]:
            with self.scope():
                return [self.piece(yielded, cut)]

        kind = to_mlir(type_of(value).with_shape(piece_shape(value, cut)))
        arms = (partial(run, yielded) for yielded in branch.choices(value.result_number))
        return builder.if_else(self.values[branch.condition], [kind], *arms)[0]

    def _check_reload(self, load: ir.Operation, cut: Cut) -> None:
        """A chunk may be overwritten only by the step that loads it, and only once."""
        for write in self.hazards.writes_between(load, self.sinks[-1]):
            in_step = write in self.sinks and cut == self.sink_cut
            in_place = in_step and self.hazards.same_places(load, write)
            if not in_place or self.hazards.loops_between(load, write):
                raise CannotRebuild(write, "a write may change memory that is still to be read")


def consumed_by(sink: ir.Operation) -> ir.Value:
    """The large tile that a sink works through."""
    return source_of(sink) if tile.REDUCE.matches(sink) else domain(sink)


def _passes_through(op: ir.Operation) -> bool:
    """Whether a piece of the op's result is the same wherever its operands' pieces are."""
    return op.name == "scf.if" or is_elementwise(op) or OPS.get(op.name) in FREE_OPS


def _can_repeat(reduction: ir.Operation) -> bool:
    """Whether a run of equal chunks can be folded in at once."""
    combiner = attributes_of(reduction)["combiner"]
    return combiner[:3] in ("max", "min", "add") and type_of(reduction.result).element is not BOOL


def _extract(value: ir.Value, cut: Cut, shape: Shape) -> ir.Value:
    """A piece of a tile that is in registers."""
    runs = [tuple(run) for _, run in groupby(cut, bool)][::-1]
    source = builder.reshape(value, tuple(1 << len(run) for run in runs))
    result = type_of(value).with_shape(tuple(1 << run.count(None) for run in runs))
    indices = (coordinates(run) if run[0] else builder.i32(0) for run in runs)
    return builder.reshape(tile.EXTRACT(source, *indices, result=result), shape)


def why_not(op: ir.Operation) -> str:
    """Why the op cannot take part in a loop over chunks."""
    if op.name in LOOPS:
        return "a loop carries a large tile"
    return f"`{op.name.removeprefix('tile.')}` cannot be done in chunks"
