"""`specialize-warps`: add a producer that runs ahead of the other warps and fills their rings.

Before:  for %k { ring_fill ...; ring_acquire; mma; ring_release }
After:   if is_producer { if elect { for %k { ring_fill ... } } }
         else { for %k { ring_acquire; mma; ring_release } }

The producer is a slice of the same program: the fills, the control flow around them, and the
scalars that they need. It hands its registers to the warps that compute.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import consumer_block, producer_rings
from tilery.compiler.analysis.resources import launch_registers
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import clone_all
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import ProgramSlice
from tilery.compiler.ir.views import Allocation, operand
from tilery.compiler.target import GROUP_WARPS, REGISTER_STEP, Target, tuning
from tilery.dialect import block_ops, builder
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import ops_in, terminator, walk


def specialize_warps(kernel: Kernel, target: Target) -> None:
    rings, decided = [ring.op for ring in producer_rings(kernel)], Decisions(kernel)
    if not rings:
        return
    # Registers are handed over by whole warpgroups.
    producers = decided.producer_warps = GROUP_WARPS if decided.compute_warps >= GROUP_WARPS else 1
    kept, at_launch = tuning.PRODUCER_REGISTERS, launch_registers(kernel)
    spare = (at_launch - kept) * producers // decided.compute_warps
    claimed = min(tuning.MOST_CONSUMER_REGISTERS, at_launch + spare - spare % REGISTER_STEP)
    trades = target.trades_registers and producers == GROUP_WARPS and claimed > at_launch
    *work, end = (op for op in ops_in(kernel.body) if op not in rings)
    copies: list[ir.Operation] = []

    def produce() -> None:
        if trades:
            block_ops.SET_REGISTERS(count=kept)
        builder.if_else(block_ops.ELECT(), [], lambda: copies.extend(clone_all(work, {})))

    def consume() -> None:
        if trades:
            block_ops.SET_REGISTERS(count=claimed, grow=True)

    with ir.InsertionPoint(end), kernel.op.location:
        for ring in rings:
            block_ops.RING_INIT(ring.result)
        builder.if_else(block_ops.IS_PRODUCER(), [], produce, consume)
    producer, consumer = copies[0].block, consumer_block(kernel)
    ProgramSlice(filter(_is_producers, walk(producer))).erase_rest(producer, _is_producers)
    for op in work:
        op.move_before(terminator(consumer))
    for fill in list(filter(_is_producers, walk(consumer))):
        fill.erase()
    remove_dead_code(kernel)
    text = f"{producers} more warps produce" + f"; the others get {claimed} registers" * trades
    notes.record(kernel.op, "warps", text)


def _is_producers(op: ir.Operation) -> bool:
    is_fill = OPS.get(op.name) is block_ops.RING_FILL
    return is_fill and Allocation(operand(op, "ring").owner).has_producer
