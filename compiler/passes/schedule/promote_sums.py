"""`promote-sums`: keep the accumulator of an fp8 product out of tensor cores that would shorten it.

Before:  %c = mma_wait (mma_start %a, %b, %acc)
After:   %p = mma_wait (mma_start %a, %b, %zero)
         %c = addf %acc, %p

Such tensor cores drop whatever is under 2^-13 of a sum's largest term, so a long sum stops growing.
A product of more than 128 along K becomes several of these. `fast_acc` leaves a multiply as it is.
"""

from itertools import takewhile

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.ir.control_flow import ops_after
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.parts import Part, take
from tilery.compiler.ir.views import Multiply
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import Target
from tilery.compiler.target.matrix import PROMOTION_DEPTH
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import only_user
from tilery.dialect.types import type_of


def promote_sums(kernel: Kernel, target: Target) -> None:
    """Makes every short sum start from zero, and end within `PROMOTION_DEPTH` products."""
    changed = False
    for multiply in Multiply.all_in(kernel.body):
        lhs = type_of(multiply.lhs)
        if not multiply.instruction.has_short_sums(lhs.element, target):
            continue
        if multiply.fast_acc:
            notes.record(multiply.op, "multiply", "keeps 14 bits of the sum, as `fast_acc` allows")
        elif not multiply.starts_at_zero or lhs.shape[-1] > PROMOTION_DEPTH:
            depth = min(lhs.shape[-1], PROMOTION_DEPTH)
            notes.record(multiply.op, "multiply", f"added to an f32 sum every {depth} along K")
            _promote(multiply)
            changed = True
    if changed:
        remove_dead_code(kernel)


def _promote(multiply: Multiply) -> None:
    kind, wait = type_of(multiply.result), only_user(multiply.result)
    assert wait is not None
    total = None if multiply.starts_at_zero else multiply.acc
    with before(multiply.op):
        zero = builder.constant(0.0, kind)
        for number, (lhs, rhs) in enumerate(zip(*(_runs(multiply, side) for side in Side))):
            if number:
                block_ops.KEEP_ORDER()
            product = block_ops.MMA_WAIT(multiply.like(lhs, rhs, zero), result=kind)
            total = product if total is None else tile.ADDF(total, product, result=kind)
    # The slots that were free after the old wait need not outlast the adds.
    for release in takewhile(block_ops.RING_RELEASE.matches, ops_after(wait)):
        release.move_after(product.owner)
    replace(wait, total)
    multiply.op.erase()


def _runs(multiply: Multiply, side: Side) -> list[ir.Value]:
    value = multiply.factor(side)
    beyond = side.depth(type_of(value).shape)[log2(PROMOTION_DEPTH) :]
    return [take(value, part) for part in Part.each(beyond)]
