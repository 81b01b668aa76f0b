"""Streams the rows that are spread over a cluster through thread blocks that stay.

Such a row leaves few thread blocks on a multiprocessor, too few to cover one another's loads. So
each cluster loops over rows. What all rows load alike, such as a norm's gains, stays in registers,
or in shared memory if more thread blocks then fit. `copy-in-bulk` has the copy engine fetch the
next row's stretch meanwhile, and move a misaligned one in whole vectors.

    Before:  for %row { %t = load_view %x, %row, %rank; ...; store_view %y, %u, %row, %rank }
    After:   fetch_in_bulk %in, %x, 0, %rank
             for %row { %t = load_in_bulk %in, %x, %row, %rank
                        fetch_in_bulk %in, %x, %row + 1, %rank
                        ...; store_in_bulk %out, %y, %u, %row, %rank }
"""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory, lookahead, resources
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import (
    after,
    before,
    in_new_buffer,
    layout_of,
    move_all,
    replace,
    with_layout,
)
from tilery.compiler.ir.settings import Decisions, Options, target_of
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import ACCESSES, VIEW_ACCESSES, Allocation, MemoryOp, operand
from tilery.compiler.layouts import shared
from tilery.compiler.passes.schedule.map_blocks import costs
from tilery.compiler.passes.schedule.map_blocks.order import PART, grid_axes
from tilery.compiler.target import GROUP_WARPS, REGISTER_FILE, VECTOR_BYTES, WARP_THREADS, tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import Attributes, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import effects, find_all, ops_in, producer, terminator

_SPARE_BYTES = 2 * VECTOR_BYTES
"""Of a buffer: room for the stretch to lie as misaligned as it does in memory, and an mbarrier."""


@dataclass(frozen=True)
class Stream:
    """How a kernel's clusters loop over rows."""

    kernel: Kernel
    held: list[ir.Operation]
    """The long loads that are the same for every row."""
    warps: int
    resident: int
    holds_in_shared: bool

    def ctas(self, blocks: Expr) -> Expr:
        """Settles the size of a thread block, and returns how many to launch."""
        decided = Decisions(self.kernel)
        decided.compute_warps, decided.residency = self.warps, self.resident
        if self.holds_in_shared:
            decided.holds_in_shared = True
        text = f"each cluster loops over rows, with {self.warps} warps in a thread block"
        notes.record(self.kernel.op, "cluster", text)
        return costs.ctas_that_stay(blocks, self.resident, decided.fixed_cluster)

    def set_up(self, loop: ir.Operation) -> None:
        """Moves out of the loop over rows what a thread block does only once."""
        body = ForLoop(loop).body
        steps = find_all(body, block_ops.OPEN_MAILBOX, block_ops.ENTER_CLUSTER) + self.held
        inputs = backward_slice(value for op in steps for value in op.operands)
        once = {*steps, *map(producer, inputs)}
        move_all([op for op in ops_in(body) if op in once], loop)
        for load in self.held:
            notes.record(load, "hoist", "loaded once, for all of a cluster's rows")
        for reduction in find_all(body, block_ops.CLUSTER_REDUCE):
            set_attribute(reduction, "first", False)
            Allocation(operand(reduction, "buffer").owner).slots = 2
        with before(loop):
            block_ops.AWAIT_CLUSTER()
        with before(terminator(body)):
            block_ops.BARRIER()


def plan_stream(kernel: Kernel, facts: Facts) -> Stream | None:
    """None unless rows are spread over clusters, and would gain."""
    decided, options = Decisions(kernel), Options(kernel)
    stretches = _stretches(kernel.body, facts)
    if not stretches or not decided.split == decided.fixed_cluster > 1:
        return None
    loads = [each for each in stretches if not each.writes]
    held = [each.op for each in loads if grid_axes(each.op.operands) <= {PART}]
    narrow = [each for each in stretches if describe(each, facts).width_bytes < VECTOR_BYTES]
    # Any other row is 4 to 10% quicker in thread blocks that come and go.
    if not held and all(each.type.element.bytes >= 4 for each in narrow):
        return None
    memory = Memory(kernel, facts)
    if len(held) == len(loads) or not all(_may_run_early(each.op, memory) for each in loads):
        return None
    warps = options.warps or max(1, loads[0].type.size // (WARP_THREADS * tuning.STREAMED_ELEMENTS))
    fetched = [each for each in loads if each.op not in held]
    stored = [each for each in narrow if each.writes]
    peak = resources.peak_words(kernel, resources.fused_words)
    resident = _residency(kernel, warps, peak, in_registers=loads, in_shared=fetched + stored)
    with_shared = _residency(kernel, warps, peak, in_registers=fetched, in_shared=loads + stored)
    if not resident:
        why = "its stretches would not fit in registers and shared memory"
        notes.refuse(kernel.op, "cluster", "each cluster does one row", why)
        return None
    # Aligned rows keep up with memory as they are, and would only lose by the extra reads.
    if narrow and resident < with_shared and not options.resident_ctas:
        # The registers that this frees go to longer stretches, with fewer warps to wait for.
        fewer = options.warps or max(warps // 2, min(warps, GROUP_WARPS))
        return Stream(kernel, held, fewer, with_shared, holds_in_shared=True)
    return Stream(kernel, held, warps, options.resident_ctas or resident, holds_in_shared=False)


def _residency(
    kernel: Kernel, warps: int, peak: int, in_registers: list[MemoryOp], in_shared: list[MemoryOp]
) -> int:
    """How many thread blocks fit on a multiprocessor, with these accesses' tiles in each place."""
    words = max(peak, sum(resources.working_words(each.result) for each in in_registers))
    resident = REGISTER_FILE // (WARP_THREADS * warps * resources.thread_registers(words, warps))
    needed = sum(each.type.bytes for each in in_shared)
    needed += tuning.BOOKKEEPING_BYTES + Decisions(kernel).shared_shortfall
    while resident and needed > target_of(kernel).shared_capacity(resident):
        resident -= 1
    return resident


def _stretches(block: ir.Block, facts: Facts) -> list[MemoryOp]:
    """The block's own long accesses to one run of memory."""
    found = []
    for each in MemoryOp.all_in(block, *VIEW_ACCESSES):
        if each.op.block == block and each.type.bytes >= tuning.SMALLEST_BULK_STORE_BYTES:
            access = describe(each, facts)
            is_one_run = access.contiguous and access.shape[access.axis] == each.type.size
            if is_one_run and access.element.bytes <= 4:
                found.append(each)
    return found


def _may_run_early(load: ir.Operation, memory: Memory) -> bool:
    return memory.may_move(load) and not any(map(effects, lookahead.address_ops([load])))


def copy_in_bulk(kernel: Kernel) -> None:
    """Stages in shared memory the stretches of a cluster that loops over rows."""
    if not (entries := find_all(kernel.body, block_ops.AWAIT_CLUSTER)):
        return
    memory, accesses = Memory(kernel), find_all(kernel.body, *ACCESSES)
    ops = ops_in(kernel.body)
    loop = next(filter(None, map(ForLoop.of, ops[ops.index(entries[0]) :])))
    stretches = _stretches(loop.body, memory.facts)
    loads = [each for each in stretches if not each.writes]
    loads = [each for each in loads if not lookahead.obstacle(each.op, memory)]
    stores = [
        each
        for each in stretches
        if each.writes and describe(each, memory.facts).width_bytes < VECTOR_BYTES
        if not any(memory.conflict(each.op, other) for other in accesses if other != each.op)
    ]
    for access in (*loads, *stores):
        notes.retract(access.op, "access")
        notes.record(access.op, "access", "copied in bulk, through shared memory")
        kind = access.type
        with before(ops[0]), access.op.location:
            buffer = block_ops.ALLOCATE(
                result=kind.with_layout(shared.row_major(kind.size)),
                live_bytes=kind.bytes + _SPARE_BYTES,
            )
        how: Attributes = {"vector_axis": access.vector_axis, "vector_width": access.vector_width}
        if access.writes:
            with before(access.op):
                block_ops.STORE_IN_BULK(buffer, *access.op.operands, **how)
            access.op.erase()
        else:
            _fetch_ahead(loop, access, buffer, how)
    if loads:
        # A fetch is the barrier that the mailboxes need.
        for barrier in find_all(loop.body, block_ops.BARRIER):
            barrier.erase()
    if stores:
        with before(terminator(kernel.body)):
            block_ops.FINISH_STORES()
    if Decisions(kernel).holds_in_shared:
        for held in _stretches(kernel.body, memory.facts):
            _hold_in_shared(held)


def _hold_in_shared(load: MemoryOp) -> None:
    """Each use reads the tile back, in whole vectors."""
    layout = layout_of(load.result)
    users = [(use.owner.operation, use.operand_number) for use in load.result.uses]
    with after(load.op):
        order = shared.for_conversion(layout, layout, load.type.element.bytes)
        buffer = in_new_buffer(load.result, order)
    for user, position in users:
        with before(user):
            user.operands[position] = block_ops.LOAD_SHARED(buffer, result=load.type)
    notes.record(load.op, "hoist", "kept in shared memory, so that more thread blocks fit")


def _fetch_ahead(loop: ForLoop, load: MemoryOp, buffer: ir.Value, how: Attributes) -> None:
    def fetch(origin: ir.Value, trips: int) -> None:
        at, exists = lookahead.later_trip(loop, origin, i32(trips))
        view, first, *rest = lookahead.operands_at(load.op, at)
        # An index out of range touches no memory.
        first = tile.SELECT(exists, first, i32(-1))
        block_ops.FETCH_IN_BULK(buffer, view, first, *rest, first=not trips, **how)

    (entry,) = find_all(loop.op.block, block_ops.AWAIT_CLUSTER)
    with before(entry), load.op.location:
        fetch(loop.start, 0)
    with after(load.op):
        loaded = block_ops.LOAD_IN_BULK(buffer, *load.op.operands, padding=load.padding, **how)
        fetch(loop.index, 1)
    replace(load.op, with_layout(loaded, layout_of(load.result)))
