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
from tilery.compiler.analysis.index_bits import MMAS, consumed, operand_images
from tilery.compiler.analysis.resources import operand_room
from tilery.compiler.ir.addressing import slice_along
from tilery.compiler.ir.control_flow import ops_after
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.rebuild import like
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import FREE_OPS, LOADS, Multiply
from tilery.compiler.layouts.algebra import bits_of, log2
from tilery.compiler.passes.resize.strip.pieces import Cut, PieceBuilder, fixing
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target import Target, tuning
from tilery.dialect import builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, producer
from tilery.dialect.types import type_of

_RECOMPUTED = (*FREE_OPS, tile.IOTA)


def shorten_multiplies(kernel: Kernel, target: Target, may_hold: bool) -> None:
    """With `may_hold`, also where an operand must stay whole in registers."""
    multiplies, changed = find_all(kernel.body, *MMAS), False
    # Several multiplies need room to pass results from one to the next.
    room = operand_room(kernel, target, has_producer=False)
    room = room * 3 // 4 if len(multiplies) > 1 else room
    for op in multiplies:
        count = _count_steps(op, target, room)
        if count > 1:
            steps = _StepBuilder(kernel, op, count)
            if may_hold or all(steps.recomputes):
                notes.record(op, "multiply", f"in {count} steps along K, to fit in shared memory")
                steps.replace_multiply()
                changed = True
    if changed:
        simplify(kernel)


def _count_steps(op: ir.Operation, target: Target, room: int) -> int:
    lhs, rhs = map(type_of, Multiply(op).factors)
    is_widened = lhs.element.is_float and lhs.element.bits == 8 and not target.has_fp8
    each = 2 if is_widened else lhs.element.bytes
    size = (lhs.size + rhs.size) * each
    if size <= room:
        return 1
    enough = 2 << log2(size * tuning.STEPS_THAT_FIT // target.shared_bytes)
    return min(enough, lhs.shape[-1] * each // tuning.SHORTEST_STEP_BYTES)


class _StepBuilder(PieceBuilder):
    """Takes the operands of one multiply in `count` pieces along K."""

    def __init__(self, kernel: Kernel, op: ir.Operation, count: int) -> None:
        super().__init__(kernel, Facts(kernel))
        self._op, self._count, self._factors = op, count, Multiply(op).factors
        self._memory = Memory(kernel, self.facts)
        self.values.update((value, value) for value in backward_slice(self._factors))
        self.recomputes = [self._can_recompute(side) for side in (0, 1)]

    def replace_multiply(self) -> None:
        op = self._op

        def multiply(step: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            pieces = [self._piece_at(side, step) for side in (0, 1)]
            return [like(op, [*pieces, *carried], type_of(op.result).shape)]

        with before(op):
            sums = builder.for_loop(i32(0), i32(self._count), i32(1), [Multiply(op).acc], multiply)
        replace(op, *sums)

    def _cut(self, side: int, step: ir.Value) -> Cut:
        """Fixes the highest bits of K."""
        depth = bits_of(consumed(operand_images(self._op)[side]))
        return fixing(self._factors[side], depth[-log2(self._count) :], step)

    def _piece_at(self, side: int, step: ir.Value) -> ir.Value:
        if self.recomputes[side]:
            return self.piece(self._factors[side], self._cut(side, step))
        return slice_along(self._factors[side], -1 - side, self._count, step)

    def _can_recompute(self, side: int) -> bool:
        operand = self._factors[side]
        # Only which bits are fixed matters here, so any value can stand for the step.
        pending, seen = {(operand, self._cut(side, operand))}, set()
        while pending:
            seen.add(piece := pending.pop())
            source = producer(piece[0])
            if source is None or not self._can_repeat(source):
                return False
            needs = self.operand_pieces(source, piece[1])
            pending.update(need for need in needs if any(need[1]) and need not in seen)
        return True

    def _can_repeat(self, source: ir.Operation) -> bool:
        """Whether the op gives the same result if it runs where the multiply is."""
        row = OPS.get(source.name)
        if row not in LOADS:
            return row is not None and (row.elementwise or row in _RECOMPUTED)
        if source.block != self._op.block:
            return self._memory.may_move(source)
        between = ops_after(source, until=self._op)
        return self._memory.may_move(source, self._memory.changed_by(between))
