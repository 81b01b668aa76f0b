"""`specialize-warps`: add a producer that runs ahead of the other warps and fills the TMA rings.

Before:  for %k { ring_fill ...; ring_acquire; mma; ring_release }
After:   if is_producer { if elect { for %k { ring_fill ... } } }
         else { for %k { ring_acquire; mma; ring_release } }

The producer is a slice of the same program: the fills, the control flow around them, and the
scalars that they need. It hands its registers to the warps that compute.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import tma_rings
from tilery.compiler.ir.slicing import Slice
from tilery.compiler.layouts.matrix import GROUP_WARPS
from tilery.compiler.passes.distribute.allocate_shared import capacity, slot_bytes
from tilery.compiler.passes.schedule.choose_warps import accumulator_words, words_of
from tilery.compiler.target import Target, registers_at_launch
from tilery.dialect import block_ops, builder
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, terminator

_PRODUCER_REGISTERS = 40
_MOST_REGISTERS = 232
_SLOTS_WORTH_KEEPING = 3
_OTHER_SHARED_BYTES = 8192


def choose_residency(kernel: Kernel, target: Target) -> None:
    """Fit two thread blocks on a multiprocessor if one has a single warpgroup to keep it busy."""
    rings = tma_rings(kernel)
    if not rings or kernel.get("resident_ctas"):
        return
    multiplies = find_all(kernel.body, block_ops.MMA_START)
    depth = kernel.get("stages", _SLOTS_WORTH_KEEPING)
    staged = [op for op in find_all(kernel.body, block_ops.ALLOCATE) if op not in rings]
    needed = sum(
        slot_bytes(op) * (depth if attributes_of(op)["slots"] > 1 else 1) for op in rings + staged
    )
    # Half of the registers at launch must hold a whole instruction, and later all accumulators.
    is_light = accumulator_words(multiplies) <= 128 * 128 and kernel.get("warps") <= GROUP_WARPS
    is_light &= all(words_of(op.result) <= 64 * 128 for op in multiplies)
    fits = needed + _OTHER_SHARED_BYTES <= capacity(target, resident=2)
    kernel.set("resident_ctas", 2 if is_light and fits else 1)


def specialize_warps(kernel: Kernel) -> None:
    rings = tma_rings(kernel)
    if not rings:
        return
    warps, resident = kernel.get("warps"), kernel.get("resident_ctas", 1)
    # Registers are handed over by whole warpgroups.
    producers = GROUP_WARPS if warps >= GROUP_WARPS else 1
    at_launch = registers_at_launch(warps + producers, resident)
    spare = (at_launch - _PRODUCER_REGISTERS) * producers // warps
    claimed = min(_MOST_REGISTERS, (at_launch + spare) // 8 * 8)
    trades = producers == GROUP_WARPS and claimed > at_launch
    fills = find_all(kernel.body, block_ops.RING_FILL)
    fills = [op for op in fills if op.operands[0].owner.operation in rings]
    needed = Slice(fills)
    *work, end = (op for op in ops_in(kernel.body) if op not in rings)

    def produce() -> None:
        if trades:
            block_ops.SET_REGISTERS(count=_PRODUCER_REGISTERS)
        builder.if_else(block_ops.ELECT(), [], lambda: needed.copy(work, {}))

    def consume() -> None:
        if trades:
            block_ops.SET_REGISTERS(count=claimed, grow=True)

    with ir.InsertionPoint(end), kernel.op.location:
        for ring in rings:
            block_ops.RING_INIT(ring.result)
        builder.if_else(block_ops.IS_PRODUCER(), [], produce, consume)
    consumer_end = terminator(consumer_block(kernel))
    for op in work:
        op.move_before(consumer_end)
    for fill in fills:
        fill.erase()
    kernel.set("producer_warps", producers)
    remove_dead_code(kernel)
    text = f"{producers} more warps produce" + f"; the others get {claimed} registers" * trades
    notes.record(kernel.op, "warps", text)


def consumer_block(kernel: Kernel) -> ir.Block:
    """The code of the warps that compute."""
    for op in ops_in(kernel.body):
        if op.name == "scf.if" and block_ops.IS_PRODUCER.defines(op.operands[0]):
            return builder.body_of(op, 1)
    return kernel.body
