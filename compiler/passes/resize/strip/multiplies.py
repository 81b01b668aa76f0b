"""`shorten-multiplies`: loop along K where a multiply's operands would not fit in shared memory.

Before:  %a = load_view %x, %i, %k : tile<128x512xf16>
         %c = mmaf %a, %b, %acc
After:   %c = for %step in 0..8 { mmaf (load_view %x, %i, %k * 8 + %step), (a slice of %b), ... }

Each slice is computed afresh from its own loads, which `pipeline-loads` then fetches ahead. An
operand that cannot be recomputed has to stay in registers while its slices are extracted. That is
a last resort, so it is left to a second run, `shorten-held-multiplies`.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.index_bits import MMAS, operand_bits
from tilery.compiler.analysis.resources import operand_room
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.rebuild import like
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import LOADS, RELABELS
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.passes.resize.strip.pieces import Cut, Cutter, piece_shape
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target import Target
from tilery.dialect import builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, producer
from tilery.dialect.types import type_of

_SLICES_THAT_FIT = 3
"""Enough for a ring, and for whatever else needs shared memory."""
_SHORTEST_BYTES = 64
_RECOMPUTED = (*RELABELS, tile.BROADCAST, tile.CONSTANT, tile.IOTA)


def shorten_multiplies(kernel: Kernel, target: Target, may_hold: bool) -> None:
    multiplies, changed = find_all(kernel.body, *MMAS), False
    # Several multiplies need room to pass results from one to the next.
    room = operand_room(kernel, target, has_producer=False)
    room = room * 3 // 4 if len(multiplies) > 1 else room
    for op in multiplies:
        count = _count_slices(op, target, room)
        if count > 1:
            slicer = _Slicer(kernel, op, count)
            if may_hold or all(slicer.recomputes):
                notes.record(op, "multiply", f"in {count} steps along K, to fit in shared memory")
                slicer.apply()
                changed = True
    if changed:
        simplify(kernel)


def _count_slices(op: ir.Operation, target: Target, room: int) -> int:
    lhs, rhs = type_of(op.operands[0]), type_of(op.operands[1])
    is_widened = lhs.element.is_float and lhs.element.bits == 8 and not target.has_fp8
    each = 2 if is_widened else lhs.element.bytes
    size = (lhs.size + rhs.size) * each
    if size <= room:
        return 1
    enough = 2 << log2(size * _SLICES_THAT_FIT // target.shared_bytes)
    return min(enough, lhs.shape[-1] * each // _SHORTEST_BYTES)


class _Slicer:
    def __init__(self, kernel: Kernel, op: ir.Operation, count: int) -> None:
        self._op, self._count = op, count
        self._memory, self._cutter = Memory(kernel), Cutter(kernel, Facts(kernel))
        self._cutter.values.update((value, value) for value in backward_slice(op.operands[:2]))
        self.recomputes = [self._can_recompute(side) for side in (0, 1)]

    def apply(self) -> None:
        op = self._op

        def multiply(step: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            slices = [self._slice(side, step) for side in (0, 1)]
            return [like(op, [*slices, *carried], type_of(op.result).shape)]

        with before(op):
            sums = builder.for_loop(i32(0), i32(self._count), i32(1), [op.operands[2]], multiply)
        replace(op, *sums)

    def _cut(self, side: int, step: ir.Value) -> Cut:
        """Fixes the highest bits of K."""
        bits = operand_bits(self._op)[side]
        fixed = [place for place, bit in enumerate(bits) if bit is None][-log2(self._count) :]
        return tuple((step, fixed.index(k)) if k in fixed else None for k in range(len(bits)))

    def _slice(self, side: int, step: ir.Value) -> ir.Value:
        operand, cut = self._op.operands[side], self._cut(side, step)
        if self.recomputes[side]:
            return self._cutter.piece(operand, cut)
        kind = type_of(operand).with_shape(piece_shape(operand, cut))
        indices = [i32(0)] * len(kind.shape)
        indices[-1 - side] = step
        return tile.EXTRACT(operand, *indices, result=kind)

    def _can_recompute(self, side: int) -> bool:
        operand = self._op.operands[side]
        # Only which bits are fixed matters here, so any value can stand for the step.
        pending, seen = {(operand, self._cut(side, operand))}, set()
        while pending:
            seen.add(piece := pending.pop())
            source = producer(piece[0])
            if source is None or not self._can_repeat(source):
                return False
            needs = self._cutter.operand_pieces(source, piece[1])
            pending.update(need for need in needs if any(need[1]) and need not in seen)
        return True

    def _can_repeat(self, source: ir.Operation) -> bool:
        """Whether the op gives the same result if it runs where the multiply is."""
        row = OPS.get(source.name)
        if row not in LOADS:
            return row is not None and (row.elementwise or row in _RECOMPUTED)
        ops = ops_in(self._op.block)
        if source not in ops:
            return self._memory.may_move(source)
        between = ops[ops.index(source) : ops.index(self._op)]
        return self._memory.may_move(source, self._memory.changed_by(between))
