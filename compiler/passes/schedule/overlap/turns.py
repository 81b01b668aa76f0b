"""Makes warpgroups take turns to multiply, in a loop that adds each product to a sum itself.

Before:  for { start; wait; add }
After:   for { take_turn; start; pass_turn; wait; add }

Left alone, the warpgroups' instructions interleave, so they all finish together and then all add
while the tensor cores idle. In turns, the adds of one run under the multiply of the next.
"""

from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import after, before, in_registers
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.overlap.in_flight import starts_in
from tilery.dialect import block_ops


def suit(loop: ForLoop) -> bool:
    """Whether every multiply of the loop makes a product afresh, from shared memory alone."""
    starts = starts_in(loop.body)
    if len(starts) < len(Multiply.all_in(loop.body)):
        return False
    return all(start.starts_at_zero and not in_registers(start.lhs) for start in starts)


def take(loop: ForLoop) -> None:
    """Puts each multiply's start in a turn of its own."""
    for start in starts_in(loop.body):
        with before(start.op):
            block_ops.TAKE_TURN()
        with after(start.op):
            block_ops.PASS_TURN()
