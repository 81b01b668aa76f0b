"""What one block's matrix loop asks of a multiprocessor, for the cost model."""

import math

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.settings import Decisions, Options
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import FILLS, MemoryOp, Multiply
from tilery.compiler.passes.schedule.map_blocks.costs import Workload
from tilery.compiler.target import LINE_BYTES, SECTOR_BYTES, tuning
from tilery.dialect.contract.conditions import any_of
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, is_elementwise, view_parts, walk
from tilery.dialect.types import type_of


def count_trips(loop: ForLoop, facts: Facts) -> Expr | None:
    """None if the host cannot tell. It may be negative."""
    start, stop = map(facts.launch_expression, (loop.start, loop.stop))
    step = constant_value(loop.step)
    if start is None or stop is None or step is None:
        return None
    length = stop if start == 0 else ("sub", stop, start)
    return length if step == 1 else ("ceil_div", length, int(step))


def workload_of(kernel: Kernel, facts: Facts, loop: ForLoop, blocks: Expr, trips: Expr) -> Workload:
    """Of a launch whose blocks each run so many trips of the loop."""
    multiplies, fills = Multiply.all_in(loop.body), MemoryOp.all_in(loop.body, *FILLS)
    multiplied = sum(type_of(each.lhs).bytes * type_of(each.rhs).shape[-1] for each in multiplies)
    # Addresses are the producer's work, and lie outside this slice.
    summed = backward_slice(loop.yielded)
    maps = (op for op in walk(loop.body) if is_elementwise(op))
    tiles = (type_of(op.result) for op in maps if op.result in summed)
    computed = sum(kind.size for kind in tiles if kind.shape)
    share = Decisions(kernel).made_share
    # Narrowing leaves the same part of the right operand unloaded.
    unloaded = sum(type_of(each.rhs).bytes for each in multiplies) * (1 - share)
    busy = float(multiplied * share / tuning.MULTIPLIED_BYTES_PER_NANOSECOND)
    if computed:
        busy += tuning.COMPUTING_TRIP_NANOSECONDS + computed / tuning.COMPUTED_PER_NANOSECOND
    # No variant knows that rows are whole lines, so the code for that is left out unless asked for.
    unit = LINE_BYTES if Options(kernel).multicast else SECTOR_BYTES
    return Workload(
        blocks,
        Decisions(kernel).resident_ctas,
        trips,
        math.ceil(busy),
        sum(fill.type.bytes * fill.parts for fill in fills) - int(unloaded),
        computes=bool(computed),
        is_misaligned=_is_misaligned(fills, facts, unit),
    )


def _is_misaligned(fills: list[MemoryOp], facts: Facts, unit: int) -> Expr:
    tests: dict[Expr, None] = {}
    for fill in (fill for fill in fills if fill.view is not None):
        elements = unit // fill.type.element.bytes
        for stride, extent in zip(view_parts(fill.view)[2], fill.type.shape):
            known = facts.launch_expression(stride)
            if extent > 1 and known not in (None, 1) and facts.divisor(stride) < elements:
                tests["ne", ("rem", known, elements), 0] = None
    return any_of(list(tests))
