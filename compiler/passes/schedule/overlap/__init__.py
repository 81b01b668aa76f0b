"""`overlap-multiplies`: keep the tensor cores busy, by starting a `wgmma` sooner and waiting later.

Within any block of code, each multiply starts as early, and is waited for as late, as dependences
and registers allow (`in_flight`). A loop can do more. One that only accumulates leaves its
multiplies in flight from trip to trip (`deferral`), and one whose products feed further multiplies
runs those a trip late, under the next trip's arithmetic (`rotation`). One that works on a product
of its own takes several trips at a time (`unrolling`) or, if the product comes in parts, has the
warpgroups take `turns`.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import consumer_block, matrix_loops
from tilery.compiler.ir.control_flow import ForLoop, nearest_loop
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.overlap import deferral, rotation, turns, unrolling
from tilery.compiler.passes.schedule.overlap.in_flight import Scheduler, count_pending
from tilery.compiler.target import GROUP_WARPS
from tilery.dialect import block_ops
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in


def overlap_multiplies(kernel: Kernel) -> None:
    """Schedules each block of code that starts a `wgmma`."""
    multiplies = [each for each in Multiply.all_in(kernel.body) if each.instruction.is_asynchronous]
    if not multiplies:
        return
    scheduler, takes_turns = Scheduler(kernel), Decisions(kernel).compute_warps > GROUP_WARPS
    blocks = list(dict.fromkeys(each.op.block for each in multiplies))
    is_alone = len(matrix_loops(kernel)) == 1
    # Inner blocks first, since a rotation copies what its loop holds.
    rotated = [_overlap(block, scheduler, takes_turns, is_alone) for block in reversed(blocks)]
    if any(rotated):
        if find_all(kernel.body, block_ops.TAKE_TURN):
            with before(ops_in(consumer_block(kernel))[0]):
                block_ops.PASS_TURN(opening=True)
        remove_dead_code(kernel)


def _overlap(block: ir.Block, scheduler: Scheduler, takes_turns: bool, is_alone: bool) -> bool:
    """Whether the block's loop was rotated, or has turns."""
    loop, first = ForLoop.of(block.owner), Multiply.all_in(block)[0].op
    no_deferral = "it does not run on every trip of a `for` loop"
    if loop is not None:
        if (found := deferral.obstacle(loop)) is None:
            notes.record(first, "overlap", "stays in flight into the next trip")
            deferral.defer(loop)
            return False
        no_deferral = found
        if unrolling.suits(loop, scheduler):
            notes.record(first, "overlap", "unrolled, to run under the last trip's arithmetic")
            unrolling.unroll(loop, scheduler)
            return False
    scheduler.start_early(block)
    plan = rotation.plan(loop, scheduler.registers, takes_turns, is_alone) if loop else None
    if isinstance(plan, rotation.Plan):
        for second in plan.seconds:
            notes.record(second.op, "overlap", "runs under the next trip's arithmetic")
        rotation.rotate(plan)
        return True
    scheduler.wait_late(block)
    count_pending(block)
    if loop is not None and takes_turns and turns.suit(loop):
        notes.record(first, "overlap", "runs under another warpgroup's arithmetic")
        turns.take(loop)
        return True
    if nearest_loop(first) is not None:
        notes.refuse(first, "overlap", "waited for within its trip", plan or no_deferral)
    return False
