"""`specialize-warps`: add a producer that runs ahead of the other warps and fills their rings.

Before:  for %k { ring_fill ...; ring_acquire; mma; ring_release }
After:   if is_producer { if elect { for %k { ring_fill ... } } }
         else { for %k { ring_acquire; mma; ring_release } }

The producer is a slice of the same program: the fills, the control flow around them, and all that
they are computed from. One thread runs it if it only steers the copy engine with scalars, and else
a whole warpgroup. It hands the registers that it can spare to the warps that compute.

Each fill is a long chain of dependent instructions. So where scalars steer them all and the gathers
are small, as with scales, the rings are dealt to the four warps, and each warp runs its own slice.
"""

from collections.abc import Callable
from functools import partial

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import resources
from tilery.compiler.analysis.multiplies import buffers_used, consumer_block, producer_rings
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, clone_all, in_registers, move_all, move_here
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import ProgramSlice
from tilery.compiler.ir.views import FILLS, Allocation, MemoryOp, Multiply
from tilery.compiler.target import (
    GROUP_WARPS,
    LEAST_TRADED_REGISTERS,
    REGISTER_STEP,
    VECTOR_BYTES,
    WARP_THREADS,
    Target,
    tuning,
)
from tilery.dialect import block_ops, builder
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import ops_in, terminator, walk, work_in
from tilery.dialect.types import type_of


def specialize_warps(kernel: Kernel, target: Target) -> None:
    """Decides `producer_warps`, and divides the kernel between the two roles."""
    rings, decided = producer_rings(kernel), Decisions(kernel)
    if not rings:
        return
    gathers = [ring for ring in rings if ring.ring == "gather"]
    needed = ProgramSlice(filter(_is_producers, walk(kernel.body)))
    tiles = (value for value in needed.values if Allocation.defining(value) is None)
    is_scalar = all(type_of(value).size == 1 for value in tiles)
    is_dealt = is_scalar and _deal(rings)
    is_alone = is_scalar and not gathers and not is_dealt
    # Registers are handed over by whole warpgroups.
    is_small = is_alone and decided.compute_warps < GROUP_WARPS
    decided.producer_warps = 1 if is_small else GROUP_WARPS
    is_light = is_alone or is_dealt
    shares = _share_registers(kernel, gathers, is_light) if target.trades_registers else None
    allocations = [ring.op for ring in rings]
    *work, end = (op for op in ops_in(kernel.body) if op not in allocations)

    def produce() -> None:
        if shares:
            block_ops.SET_REGISTERS(count=shares[0])
        if is_dealt:
            for warp, kind in {ring.warp: ring.ring for ring in rings}.items():
                chosen = block_ops.ELECT(warp=warp, whole=kind == "gather")
                builder.if_else(chosen, [], partial(_copy_slice, work, partial(_is_dealt_to, warp)))
        elif is_alone:
            builder.if_else(block_ops.ELECT(), [], partial(_copy_slice, work, _is_producers))
        else:
            _copy_slice(work, _is_producers, elect_each=True)
        if gathers:
            block_ops.FINISH_FILLS()

    def consume() -> None:
        if shares:
            block_ops.SET_REGISTERS(count=shares[1], grow=True)

    with ir.InsertionPoint(end), kernel.op.location:
        for ring in rings:
            block_ops.RING_INIT(ring.result)
        builder.if_else(block_ops.IS_PRODUCER(), [], produce, consume)
    consumer = consumer_block(kernel)
    move_all(work, terminator(consumer))
    for fill in list(filter(_is_producers, walk(consumer))):
        fill.erase()
    remove_dead_code(kernel)
    text = f"{decided.producer_warps} more warps produce"
    notes.record(
        kernel.op, "warps", f"{text}; the others get {shares[1]} registers" if shares else text
    )


def _is_producers(op: ir.Operation) -> bool:
    if block_ops.MULTICAST.matches(op):
        return True
    return OPS.get(op.name) in FILLS and Allocation(MemoryOp(op).ring.owner).has_producer


def _deal(rings: list[Allocation]) -> bool:
    """Gives each ring to one warp, if that pays. A warp has rings of one kind."""
    copied, gathered = ([ring for ring in rings if ring.ring == kind] for kind in ("tma", "gather"))
    if not gathered or max(ring.slot_bytes for ring in gathered) > tuning.MOST_WARP_GATHER_BYTES:
        return False
    gathering = min(len(gathered), GROUP_WARPS // 2)
    for number, ring in enumerate(copied):
        ring.warp = number % (GROUP_WARPS - gathering)
    for number, ring in enumerate(gathered):
        ring.warp = GROUP_WARPS - 1 - number % gathering
    return True


def _is_dealt_to(warp: int | None, op: ir.Operation) -> bool:
    return _is_producers(op) and all(ring.warp == warp for ring in buffers_used(op))


def _copy_slice(
    work: list[ir.Operation], is_wanted: Callable[[ir.Operation], bool], elect_each: bool = False
) -> None:
    """Builds the part of `work` that the wanted fills need."""
    always = builder.boolean(True)
    scaffold = builder.create_structured("scf.if", [], [always], [[], []])
    block = builder.body_of(scaffold)
    with ir.InsertionPoint(block):
        clone_all(work, {})
        builder.yield_(())
    fills = list(filter(is_wanted, walk(block)))
    ProgramSlice(fills).erase_rest(block, is_wanted)
    for fill in fills if elect_each else ():
        if MemoryOp.of(fill) and Allocation(MemoryOp(fill).ring.owner).ring == "tma":
            with before(fill):
                builder.if_else(block_ops.ELECT(), [], partial(move_here, fill))
    move_all(work_in(block), scaffold)
    scaffold.erase()


def _share_registers(
    kernel: Kernel, gathers: list[Allocation], is_light: bool
) -> tuple[int, int] | None:
    """The registers of each thread of the producer and of the others, if they should differ."""
    decided, at_launch = Decisions(kernel), resources.launch_registers(kernel)
    groups = decided.compute_warps // GROUP_WARPS
    if not groups:
        return None
    total = at_launch * (groups + 1)
    multiplies = Multiply.all_in(kernel.body)
    lefts = [resources.held_words(each.lhs) for each in multiplies if in_registers(each.lhs)]
    words = resources.accumulator_words(kernel, multiplies) + max(lefts, default=0)
    needed = resources.thread_registers(words, decided.compute_warps)
    kept = tuning.PRODUCER_REGISTERS
    if is_light and total - groups * needed < kept:
        kept = LEAST_TRADED_REGISTERS  # Its own spills are off the loop that matters.
    elif not is_light:
        pass_bytes = GROUP_WARPS * WARP_THREADS * VECTOR_BYTES
        copies = sum(ring.slot_bytes for ring in gathers) // pass_bytes
        wanted = kept + tuning.REGISTERS_PER_COPY * copies
        left = total - groups * (needed + tuning.CONSUMER_SLACK)
        kept = max(kept, min(wanted, left) // REGISTER_STEP * REGISTER_STEP)
    claimed = (total - kept) // groups // REGISTER_STEP * REGISTER_STEP
    claimed = min(tuning.MOST_CONSUMER_REGISTERS, claimed)
    return (kept, claimed) if kept < at_launch < claimed else None
