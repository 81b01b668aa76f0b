"""`skip-rescales`: leave an online softmax's accumulator alone while its rows' maxima stand.

Before:  %scaled = mulf %acc, (broadcast (exp2 (subf %top, (maxf %top, %peak))))
After:   %scaled = rescale %acc, (broadcast ...)

After the first few trips, most rows see no new maximum and are multiplied by exactly 1. The result
is the same either way, so a factor that is seldom 1 costs only the test.
"""

from collections import defaultdict

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.resources import tile_registers
from tilery.compiler.ir.control_flow import nearest_loop
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import Multiply, source_of
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import F32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import row_of
from tilery.dialect.types import type_of


def skip_rescales(kernel: Kernel) -> None:
    """Replaces the product that each large `wgmma` in a loop adds to, where that is a rescaling."""
    loops: defaultdict[ir.Operation, list[ir.Value]] = defaultdict(list)
    for multiply in Multiply.all_in(kernel.body):
        is_rescaled = multiply.instruction.is_asynchronous and _is_rescaling(multiply.acc)
        if is_rescaled and (loop := nearest_loop(multiply.acc.owner.operation)):
            loops[loop].append(multiply.acc)
    for products in loops.values():
        sizes = {each: tile_registers(each) for each in products}
        if sum(sizes.values()) > tuning.RESCALE_TEST_REGISTERS:
            for product, size in sizes.items():
                if size >= tuning.RESCALE_TEST_REGISTERS:
                    _make_skippable(product.owner.operation)


def _make_skippable(op: ir.Operation) -> None:
    acc, factors = sorted(op.operands, key=_is_decay)
    notes.record(op, "rescale", "skipped by a warp whose factors are all 1")
    with before(op):
        rescaled = block_ops.RESCALE(acc, factors)
    replace(op, rescaled)


def _is_rescaling(value: ir.Value) -> bool:
    if not tile.MULF.defines(value) or type_of(value).element is not F32:
        return False
    # `rescale` rounds to nearest, and flushing would change a subnormal even by a factor of 1.
    how = attributes_of(value.owner)
    is_plain = how["rounding"] == "nearest_even" and not how["ftz"]
    return is_plain and any(map(_is_decay, value.owner.operands))


def _is_decay(value: ir.Value) -> bool:
    """Whether it is one factor for each row, from a maximum by way of an exponential."""
    if not tile.BROADCAST.defines(value) or type_of(source_of(value.owner)).shape[-1:] != (1,):
        return False
    block = value.owner.operation.block
    inputs = backward_slice([value], lambda op: op.block == block and not tile.REDUCE.matches(op))
    rows = set(map(row_of, inputs))
    return tile.MAXF in rows and not rows.isdisjoint((tile.EXP, tile.EXP2))
