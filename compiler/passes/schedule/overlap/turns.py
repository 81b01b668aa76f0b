"""Makes warpgroups take turns to multiply, in a loop that scales the parts of a product.

Before:  for { start; wait; scale; add; ... }
After:   for { take_turn; start; pass_turn; wait; scale; add; ... }

Left alone, the warpgroups' instructions interleave, so they all finish together and then all add
while the tensor cores idle. In turns, the adds of one run under the multiply of the next.
That gains 7% for block-scaled fp8 at 256x128. With one part, or with only adds, it loses up to 3%.
"""

from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import after, before, in_registers
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.overlap.in_flight import starts_in, wait_of
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.traversal import users


def suit(loop: ForLoop) -> bool:
    """Whether the loop makes several products afresh from shared memory, and scales each."""
    starts = starts_in(loop.body)
    if len(starts) < max(2, len(Multiply.all_in(loop.body))):
        return False
    is_afresh = all(start.starts_at_zero and not in_registers(start.lhs) for start in starts)
    uses = (user for start in starts for user in users(wait_of(start).result))
    scalings = (tile.MULF, block_ops.ADD_SCALED)
    return is_afresh and all(OPS.get(user.name) in scalings for user in uses)


def take(loop: ForLoop) -> None:
    """Puts each multiply's start in a turn of its own."""
    for start in starts_in(loop.body):
        with before(start.op):
            block_ops.TAKE_TURN()
        with after(start.op):
            block_ops.PASS_TURN()
