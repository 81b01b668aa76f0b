"""Lets the thread blocks of a cluster share one block's loop along K.

Before:  %c = for %k in 0..%n { mma }; store %c
After:   %part = for %k in this thread block's share of 0..%n { mma }
         %c = if %parts > 1 { cluster_sum %part } else { %part }
         if %is_first { store %c }

That changes the order of the sum, so the loop must do nothing but accumulate products.
"""

from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.memory import writes
from tilery.compiler.analysis.multiplies import accumulating_multiplies, matrix_loops, release_of
from tilery.compiler.ir.addressing import less, together
from tilery.compiler.ir.control_flow import ForLoop, anchor, ops_after, ops_before
from tilery.compiler.ir.editing import after, before, move_all, move_here
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Allocation, Multiply
from tilery.compiler.passes.schedule.map_blocks.workload import count_trips
from tilery.compiler.target import VECTOR_BYTES, WARP_THREADS
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, users, walk_op
from tilery.dialect.types import type_of

_LARGEST_STEP = 1 << 24
"""Times the size of a cluster, it must not overflow."""


@dataclass(frozen=True)
class SharedSum:
    """A loop whose trips can be dealt out."""

    loop: ForLoop
    ring: Allocation
    """One that is empty after the last block's loop, and so has room for the exchange."""

    @property
    def sum_bytes(self) -> int:
        """Of all its accumulators."""
        return sum(type_of(result).bytes for result in self.loop.results)

    def share(self, part: ir.Value, parts: ir.Value) -> None:
        """Leaves this thread block the trips of one `part`, and the rest of the work if it is 0."""
        loop = self.loop
        *rest, end = ops_after(loop.op)
        with before(loop.op):
            is_first = less(part, i32(1))
            is_shared, bounds = less(i32(1), parts), [loop.start, loop.stop]
            # In a branch, so that other blocks do not wait for its division.
            types, narrowed = [each.type for each in bounds], partial(_bounds_of, loop, part, parts)
            start, stop = builder.if_else(is_shared, types, narrowed, lambda: bounds)
            # Stated in terms of the old bounds, so that all that was known of the index still is.
            loop.start, loop.stop = tile.MAXI(start, loop.start), tile.MINI(stop, loop.stop)
            for place, initial in enumerate(loop.initial):
                if constant_value(initial) != 0:
                    zero = builder.constant(0, type_of(initial))
                    loop.set_initial(place, tile.SELECT(*together(is_first, initial, zero)))
        sums = loop.results
        uses = [[(use.owner, use.operand_number) for use in each.uses] for each in sums]
        with after(loop.op):
            totals = builder.if_else(
                is_shared,
                [each.type for each in sums],
                lambda: [block_ops.CLUSTER_SUM(self.ring.result, each) for each in sums],
                lambda: sums,
            )
        for total, places in zip(totals, uses):
            for user, position in places:
                user.operands[position] = total
        # Every part has acquired the operands that were loaded ahead of the loop.
        acquired = (op.result for op in ops_before(loop.op) if block_ops.RING_ACQUIRE.matches(op))
        releases = [op for op in map(release_of, acquired) if op is not None and op in rest]
        with before(end):
            builder.if_else(is_first, [], partial(move_here, *rest))
        move_all(releases, end)


def find_shared_sum(kernel: Kernel, facts: Facts) -> SharedSum | str | None:
    """The kernel's loop, or why it cannot be shared. None if it is no plain sum of products."""
    loops = list(map(ForLoop, matrix_loops(kernel)))
    if len(loops) != 1 or not loops[0].results:
        return None
    (loop,) = loops
    chains = [accumulating_multiplies(loop, place) for place in range(len(loop.results))]
    if not all(chains) or sum(map(len, chains)) < len(Multiply.all_in(kernel.body)):
        return None
    if loop.op.block != kernel.body:
        return "the loop lies within a branch or another loop"
    if any(writes(inner) for op in (*ops_before(loop.op), loop.op) for inner in walk_op(op)):
        return "memory is written before the loop ends"
    if any(type_of(result).element.bits < 32 for result in loop.results):
        return "partial sums would be rounded to 16 bits"
    if count_trips(loop, facts) is None:
        return "the launch cannot tell how long the loop is"
    if facts.range(loop.start)[0] < 0 or facts.range(loop.step)[1] > _LARGEST_STEP:
        return "the loop's bounds could overflow"
    if (ring := _ring_to_borrow(kernel, loop)) is None:
        return "the loop has no ring with room for the partial sums"
    return SharedSum(loop, ring)


def _ring_to_borrow(kernel: Kernel, loop: ForLoop) -> Allocation | None:
    least = VECTOR_BYTES * WARP_THREADS * max(1, Decisions(kernel).compute_warps)
    rings = [
        ring
        for ring in Allocation.all_in(kernel.body)
        if ring.has_producer and ring.slots * ring.slot_bytes >= least
        if all(anchor(user, kernel.body) == loop.op for user in users(ring.result))
    ]
    return max(rings, key=lambda ring: ring.slot_bytes, default=None)


def _bounds_of(loop: ForLoop, part: ir.Value, parts: ir.Value) -> list[ir.Value]:
    start, stop, step = loop.start, loop.stop, loop.step
    length = tile.SUBI(tile.MAXI(stop, start), start)
    each = tile.DIVI(length, tile.MULI(step, parts), rounding="positive_inf", unsigned=True)
    share = tile.MULI(each, step)
    skipped = tile.MULI(share, part)
    has_work = less(skipped, length, unsigned=True)
    first = tile.SELECT(has_work, tile.ADDI(start, skipped), start)
    taken = tile.MINI(share, tile.SUBI(length, skipped), unsigned=True)
    return [first, tile.SELECT(has_work, tile.ADDI(first, taken), start)]
