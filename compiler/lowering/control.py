"""Lowers control flow, in which a tile becomes as many values as it has registers, and waits."""

from contextlib import nullcontext
from functools import partial

from mlir import ir

from tilery.compiler.ir.control_flow import Branch, ForLoop
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.dialect import block_ops
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.traversal import ops_in

_I32_MIN, _I32_MAX = I32.limits
_WAITS = {
    block_ops.RING_COMMIT: [ptx.COPY_COMMIT],
    block_ops.FINISH_FILLS: [ptx.COPY_WAIT_ALL],
    block_ops.FINISH_STORES: [ptx.TMA_WAIT_READ],
    block_ops.MMA_DRAIN: [ptx.WGMMA_WAIT],
    block_ops.KEEP_ORDER: [ptx.KEEP_ORDER],
    block_ops.ENTER_CLUSTER: [ptx.MBARRIER_FENCE, ptx.CLUSTER_ARRIVE_RELAXED],
    block_ops.AWAIT_CLUSTER: [ptx.CLUSTER_WAIT],
}
"""The instructions of the ops that only wait for work, or mark what a later wait covers."""


@rule(*_WAITS)
def lower_wait(low: Lowering, op: ir.Operation) -> None:
    for instruction in _WAITS[OPS[op.name]]:
        low.emit.ptx(instruction, pending=attributes_of(op).get("pending", 0))


def _enter(low: Lowering, block: ir.Block, registers: Registers) -> Registers:
    low.bind(block.arguments, registers)
    return low.lower_block(block)


def _result_types(low: Lowering, op: ir.Operation) -> list[ir.Type]:
    return [kind for result in op.results for kind in low.carried_types(result)]


@rule("scf.if")
def lower_if(low: Lowering, op: ir.Operation) -> None:
    condition = Branch(op).condition

    def arm(region: ir.Region) -> Registers:
        is_producer = block_ops.IS_PRODUCER.defines(condition) and region == op.regions[0]
        with low.as_producer() if is_producer else nullcontext():
            return low.lower_block(region.blocks[0]) if len(region.blocks) else []

    arms = (partial(arm, region) for region in op.regions)
    low.bind(op.results, low.emit.branch(low.values[condition][0], _result_types(low, op), *arms))


@rule("scf.for")
def lower_for(low: Lowering, op: ir.Operation) -> None:
    loop = ForLoop(op)
    start, stop, step = map(low.scalar, (loop.start, loop.stop, loop.step))
    last = low.facts.range(loop.stop)[1] - 1
    first, end, stride = start, stop, step
    may_wrap = step.known != 1 and last + low.facts.range(loop.step)[1] > _I32_MAX
    if may_wrap:
        # Count the trips instead, since the index would overflow on its way past the end.
        # The counter is signed, so it starts at the bottom if there may be 2^31 trips or more.
        most_trips = (last - low.facts.range(loop.start)[0]) // (step.known or 1) + 1
        first, stride = low.number(_I32_MIN if most_trips > _I32_MAX else 0), low.number(1)
        trips = (stop - start - 1).binary("udiv", step) + 1
        end = first.unless(start.compare("slt", stop), first + trips)

    def body(counter: ir.Value, carried: Registers) -> Registers:
        index = (start + (Int(low.emit, counter) - first) * step).value if may_wrap else counter
        return _enter(low, loop.body, [index, *carried])

    initial = low.flatten(loop.initial)
    # Copies of a trip would pass products that are in flight from register to register.
    rolled = any(block_ops.MMA_DRAIN.matches(inner) for inner in ops_in(loop.body))
    results = low.emit.loop(first.value, end.value, stride.value, initial, body, rolled)
    low.bind(op.results, results)


@rule("scf.while")
def lower_while(low: Lowering, op: ir.Operation) -> None:
    before, after = (partial(_enter, low, body_of(op, region)) for region in (0, 1))
    results = low.emit.repeat(low.flatten(op.operands), _result_types(low, op), before, after)
    low.bind(op.results, results)
