"""Leaves the multiplies of a loop that only accumulates in flight from one trip to the next.

Before:  for { acquire; start; wait; release }
After:   for { acquire; start; drain all but this trip's; release the last trip's }
         wait; release

A loop that `split-multiplies` has cut into steps drains as it goes. Only its last step stays in
flight, and the last trip's slots are free at the first drain.
"""

from mlir import ir

from tilery.compiler.analysis.multiplies import accumulating_multiplies, awaits_producer, slot_of
from tilery.compiler.analysis.operands import holders
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import Branch, ForLoop, ops_before
from tilery.compiler.ir.editing import after, before, in_registers, move_all, replace
from tilery.compiler.ir.views import Allocation, Multiply, operand
from tilery.compiler.passes.schedule.overlap.in_flight import (
    first_staying,
    releases_of,
    starts_in,
    wait_of,
)
from tilery.dialect import block_ops, builder
from tilery.dialect.traversal import constant_value, is_inside, ops_in, terminator


def overwrites_buffers(loop: ForLoop) -> bool:
    """Whether the next trip may write a buffer that a multiply reads, before it is released."""
    factors = (value for start in starts_in(loop.body) for value in start.factors)
    buffers = (value for value in factors if not in_registers(value))
    rings = (Allocation.behind(each) for each in buffers if is_inside(slot_of(each), loop.op))
    # Holding one slot while waiting for the next takes two.
    return not all(ring and ring.has_producer and ring.slots > 1 for ring in rings)


def obstacle(loop: ForLoop) -> str | None:
    """Why the loop's multiplies cannot stay in flight."""
    starts = starts_in(loop.body)
    if len(starts) < len(Multiply.all_in(loop.body)):
        return "the loop has multiplies that are not `wgmma`, or do not run on every trip"
    chains = (accumulating_multiplies(loop, place) for place in range(len(loop.results)))
    if sum(map(len, chains)) < len(starts):
        return "the loop uses the product"
    if not all(_is_left_alone(loop, start) for start in starts if in_registers(start.lhs)):
        return "the next trip overwrites its left operand"
    if overwrites_buffers(loop):
        return "the next trip overwrites its operands' buffers"
    return None


def _first_drain(loop: ForLoop) -> ir.Operation | None:
    drains = (op for op in ops_in(loop.body) if block_ops.MMA_DRAIN.matches(op))
    return next(drains, None)


def _is_left_alone(loop: ForLoop, start: Multiply) -> bool:
    """Whether the next trip writes the left operand's registers only after the multiply's end."""
    drain = _first_drain(loop)
    if drain is None:
        return False
    early = {result for op in ops_before(drain) for result in op.results}
    tiles = filter(in_registers, holders(start.lhs))
    return start.op != starts_in(loop.body)[-1].op or early.union(loop.carried).isdisjoint(tiles)


def defer(loop: ForLoop) -> None:
    """Rewrites a loop that has no `obstacle`."""
    places = [place for place in range(len(loop.results)) if accumulating_multiplies(loop, place)]
    if any(constant_value(loop.initial[place]) is None for place in places):
        _skip_if_empty(loop)
    starts = starts_in(loop.body)
    if in_registers(starts[0].lhs):
        _acquire_together(starts[0])
    releases = list(dict.fromkeys(op for start in starts for op in releases_of(loop.body, start)))
    rings = [operand(op, "ring") for op in releases]

    def release() -> None:
        for ring in rings:
            block_ops.RING_RELEASE(ring)

    for wait in dict.fromkeys(map(wait_of, starts)):
        replace(wait, operand(wait, "acc"))
    for op in releases:
        op.erase()
    drain = _first_drain(loop)
    with before(terminator(loop.body)), starts[0].op.location:
        block_ops.MMA_DRAIN(pending=len(starts) if drain is None else 1)
    with after(_first_drain(loop)):
        builder.if_else(less(loop.start, loop.index), [], release)
    with after(loop.op):
        for place in places:
            product = block_ops.MMA_WAIT(loop.results[place])
            loop.results[place].replace_all_uses_except(product, product.owner.operation)
        builder.if_else(less(loop.start, loop.stop), [], release)


def _acquire_together(start: Multiply) -> None:
    """Lets the rings share one wait, since the warps that compute an operand have no time to spare.

    A producer fills a trip's slots before any of the next trip's, so no release must come first.
    """
    acquires = list(filter(awaits_producer, ops_before(start.op)))
    rings = (Allocation(operand(op, "ring").owner) for op in acquires)
    if acquires and all(len(ring.acquires) == 1 for ring in rings):
        first, *others = acquires
        move_all(others, first_staying(first, others))


def _skip_if_empty(loop: ForLoop) -> None:
    """Keeps a loop of no trips from reaching the wait after it.

    `ptxas` would see the moves that set up a loaded accumulator as part of the multiplies' stage,
    and run every `wgmma` on its own. It allows constants.
    """
    results, initial = loop.results, loop.initial
    with after(loop.op):
        types, runs = [result.type for result in results], less(loop.start, loop.stop)
        guarded = builder.if_else(runs, types, lambda: results, lambda: initial)
    end = terminator(Branch(guarded[0].owner).then_block)
    for result, replacement in zip(results, guarded):
        result.replace_all_uses_except(replacement, end)
    loop.op.move_before(end)
