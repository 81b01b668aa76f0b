"""`check-stores`: on a bare target, assert that a view which a loop stores to is one-to-one.

Only then may the thread blocks of a cluster each store their own part of every trip's tile, at
their own pace. Elsewhere the launch finds that out.

    Before:  %v = make_tensor_view %p, %m, %n, %s, 1
    After:   assert <each axis steps over all that the shorter strides reach>
             %v = make_tensor_view %p, %m, %n, %s, 1 one_to_one
"""

from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Memory
from tilery.compiler.analysis.multiplies import hinted_parts
from tilery.compiler.ir.addressing import less, resized, splat
from tilery.compiler.ir.control_flow import nearest_loop
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.settings import target_of
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.dialect import tile
from tilery.dialect.elements import I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import view_parts


def check_stores(kernel: Kernel) -> None:
    """Only where the host has left multiprocessors for the parts, which would otherwise idle."""
    has_parts = target_of(kernel).is_bare and hinted_parts(kernel) > 1
    if not has_parts or not Multiply.all_in(kernel.body):
        return
    stores, memory = MemoryOp.all_in(kernel.body, tile.STORE_VIEW), Memory(kernel)
    views = dict.fromkeys(store.address for store in stores if nearest_loop(store.op))
    for view in list(filter(memory.overlaps_itself, views)):
        op = view.owner.operation
        notes.record(op, "check", "the kernel stops if the view's axes overlap")
        with before(op):
            message = "with `num_ctas`, a loop may not store to a view whose axes overlap"
            tile.ASSERT(_are_nested(*view_parts(view)[1:]), message=message)
            replace(op, tile.MAKE_TENSOR_VIEW(*op.operands, one_to_one=True))


def _are_nested(extents: list[ir.Value], strides: list[ir.Value]) -> ir.Value:
    """Whether each axis steps over all that those with no longer strides reach together."""
    steps = [tile.ABSI(resized(stride, I64)) for stride in strides]
    zero = splat(0, steps[0])
    lasts = [tile.MAXI(tile.SUBI(resized(each, I64), splat(1, zero)), zero) for each in extents]
    verdicts = []
    for axis, step in enumerate(steps):
        reach = zero
        for other in set(range(len(steps))) - {axis}:
            span = tile.MULI(lasts[other], steps[other])
            reach = tile.ADDI(reach, tile.SELECT(less(step, steps[other]), zero, span))
        verdicts.append(tile.ORI(less(reach, step), less(lasts[axis], splat(1, zero))))
    is_empty = (less(extent, splat(1, extent)) for extent in extents)
    return reduce(tile.ORI, is_empty, reduce(tile.ANDI, verdicts))
