"""Lowers the ops that divide a thread block into a producer and warpgroups that take turns."""

from mlir import ir

from tilery.compiler.ir.views import Allocation
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.clusters import meet_cluster
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.shared import barrier
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import GROUP_WARPS
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of

_START_BARRIER = 1
_FIRST_TURN_BARRIER = 2
_TWO_GROUPS = 2 * 32 * GROUP_WARPS


def await_previous_kernel(low: Lowering) -> None:
    """All before this point can overlap the end of the previous kernel in the stream.

    The kernel never lets its own dependents start early: one that read before its wait, as some
    libraries' do, would see what this one has yet to write.
    """
    if low.emit.target.has_dependent_launch:
        low.emit.ptx(ptx.AWAIT_PREVIOUS_KERNEL)


@rule(block_ops.IS_PRODUCER)
def lower_is_producer(low: Lowering, op: ir.Operation) -> Registers:
    low.emit.ptx(ptx.MBARRIER_FENCE)
    threads = 32 * (low.warps + low.decided.producer_warps)
    barrier(low, low.number(_START_BARRIER), threads)
    if any(ring.paired for ring in Allocation.all_in(low.kernel.body)):
        # A neighbour's barriers must be set up before anything arrives at them.
        meet_cluster(low, op)
    await_previous_kernel(low)
    return [low.warp.compare("uge", low.warps)]


@rule(block_ops.ELECT)
def lower_elect(low: Lowering, op: ir.Operation) -> Registers:
    attributes = attributes_of(op)
    if attributes["whole"]:
        return [low.warp.compare("eq", attributes["warp"])]
    return [elect(low, attributes["warp"])]


def elect(low: Lowering, warp: int) -> ir.Value:
    """True in one thread of this warp."""
    elected = low.emit.create("nvvm.elect.sync", ["i1"], []).result
    return low.emit.op("llvm.and", "i1", elected, low.warp.compare("eq", warp))


@rule(block_ops.SET_REGISTERS)
def lower_set_registers(low: Lowering, op: ir.Operation) -> None:
    attributes = attributes_of(op)
    action = f"#nvvm<action {'increase' if attributes['grow'] else 'decrease'}>"
    count = f"{attributes['count']} : i32"
    low.emit.create("nvvm.setmaxregister", [], [], action=action, regCount=count)


def _group(low: Lowering) -> Int:
    return low.warp >> 2


@rule(block_ops.TAKE_TURN)
def lower_take_turn(low: Lowering, _: ir.Operation) -> None:
    barrier(low, _group(low) + _FIRST_TURN_BARRIER, _TWO_GROUPS)


@rule(block_ops.PASS_TURN)
def lower_pass_turn(low: Lowering, op: ir.Operation) -> None:
    last = low.warps // GROUP_WARPS - 1
    following = (_group(low) + 1 & last) + _FIRST_TURN_BARRIER
    mask = _group(low).compare("eq", last) if attributes_of(op)["opening"] else None
    low.emit.ptx(ptx.BARRIER_ARRIVE, mask=mask, barrier=following.value, threads=_TWO_GROUPS)
