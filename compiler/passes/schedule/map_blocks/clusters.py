"""A persistent kernel's loop over blocks, when its thread blocks may come in clusters.

The code serves every size of cluster, 1 included, and reads the size from the hardware. Whole
rounds give each thread block a logical block, and neighbours multicast. If few enough blocks are
left for the last round, each goes to a whole cluster, which shares its sum.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.multiplies import matrix_loops
from tilery.compiler.ir.addressing import at_launch, both, less
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.settings import Decisions, Options, target_of
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.compiler.passes.schedule.map_blocks import costs, multicast, rounds
from tilery.compiler.passes.schedule.map_blocks.multicast import Ids, Multicast
from tilery.compiler.passes.schedule.map_blocks.order import Order
from tilery.compiler.passes.schedule.map_blocks.shared_sums import SharedSum, find_shared_sum
from tilery.compiler.passes.schedule.map_blocks.workload import count_trips, workload_of
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import CLUSTER_SIZE
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import terminator, view_parts
from tilery.dialect.types import type_of


@dataclass(frozen=True)
class ClusterPlan:
    """What a kernel does with clusters, and how a launch picks their size."""

    kernel: Kernel
    blocks: Expr
    multicasts: list[Multicast]
    shared_sum: SharedSum | None
    size: Expr
    is_worth_sharing: Expr
    sharers_per_processor: int
    drifts: Expr = 0
    """Whether to launch a thread block for every block, in pairs."""

    def loop_over_blocks(
        self, work: list[ir.Operation], ids_at: Callable[[ir.Value], Ids]
    ) -> ir.Value:
        """Moves the work into a loop, and returns the place of each trip's block in the order."""
        decided = Decisions(self.kernel)
        decided.cluster_size, decided.cluster_ctas = self._launch_shape(decided.resident_ctas)
        own, width, size = block_ops.CTA_ID(), block_ops.CTA_COUNT(), block_ops.CLUSTER_SIZE()
        blocks, is_clustered = at_launch(self.blocks), less(i32(1), size)

        def in_clusters() -> list[ir.Value]:
            whole = tile.DIVI(blocks, width, unsigned=True)
            left = tile.SUBI(blocks, tile.MULI(whole, width))
            sharers = self._sharers(left, width, size)
            return [whole, left, sharers, tile.DIVI(own, sharers, unsigned=True)]

        def alone() -> list[ir.Value]:
            """The host has done the division, which would show in the time of a small launch."""
            whole, left = (at_launch((how, self.blocks, decided.ctas)) for how in ("div", "rem"))
            return [whole, left, i32(1), own]

        dealt = builder.if_else(is_clustered, [own.type] * 4, in_clusters, alone)
        whole_rounds, left, sharers, last_place = dealt
        loop = rounds.loop_around(work, whole_rounds, less(last_place, left))
        with before(work[0]):
            is_last = tile.CMPI(loop.index, whole_rounds, predicate="equal")
            parts = tile.SELECT(is_last, sharers, i32(1))
            place = tile.ADDI(tile.MULI(loop.index, width), tile.SELECT(is_last, last_place, own))
            if self.multicasts:
                has_partner = both(less(parts, i32(2)), less(tile.ORI(place, i32(1)), blocks))
                multicast.pair_up(self.multicasts, both(is_clustered, has_partner), place, ids_at)
            part = tile.ANDI(own, tile.SUBI(parts, i32(1)))
        if self.shared_sum:
            self.shared_sum.share(part, parts)
        if self.multicasts:
            with before(terminator(self.kernel.body)):
                block_ops.LEAVE_CLUSTER()
        return place

    def _launch_shape(self, resident: int) -> tuple[Expr, Expr]:
        """The size of a cluster, and how many thread blocks there are if that is above 1."""
        staying = costs.ctas_in_clusters(self.blocks, resident, CLUSTER_SIZE)
        if self.drifts == 0:
            return self.size, staying
        in_pairs = ("mul", ("ceil_div", self.blocks, 2), 2)
        return ("select", self.drifts, 2, self.size), ("select", self.drifts, in_pairs, staying)

    def _sharers(self, left: ir.Value, width: ir.Value, size: ir.Value) -> ir.Value:
        """How many thread blocks share each of the blocks that are left for the last round."""
        if self.shared_sum is None:
            return i32(1)
        if Decisions(self.kernel).resident_ctas > self.sharers_per_processor:
            width = tile.MINI(width, at_launch(("processors",)))
        fits = less(tile.MULI(left, size), tile.ADDI(width, i32(1)))
        is_worthwhile = less(i32(0), at_launch(self.is_worth_sharing))
        return tile.SELECT(both(fits, is_worthwhile), size, i32(1))


def plan_clusters(kernel: Kernel, facts: Facts, order: Order, blocks: Expr) -> ClusterPlan | None:
    """None if the kernel would gain nothing from clusters."""
    asked, largest = Options(kernel).checked_cluster, target_of(kernel).largest_cluster
    if asked == 1 or largest == 1 or order.out_and_back:
        return None
    found = find_shared_sum(kernel, facts) if Options(kernel).split_k else None
    if isinstance(found, str):
        notes.refuse(kernel.op, "cluster", "no cluster shares a sum along K", found)
    shared_sum = found if isinstance(found, SharedSum) else None
    multicasts = multicast.find_multicasts(kernel, order)
    load = None if asked else _workload(kernel, facts, blocks, shared_sum)
    if not asked and not (load and load.may_gain_from_multicast):
        multicasts = []
    if load and multicasts and _is_crowded(kernel, facts, load):
        why = "beside multicast, its counters would not fit in registers"
        notes.refuse(kernel.op, "cluster", "no cluster shares a sum along K", why)
        shared_sum, load = None, replace(load, sum_bytes=0)
    plan = partial(ClusterPlan, kernel, blocks, multicasts, shared_sum)
    if asked and (shared_sum or multicasts):
        chosen = plan(min(asked, largest), 1, Decisions(kernel).resident_ctas)
    elif load and (shared_sum or multicasts):
        load = replace(load, multicasts=bool(multicasts))
        size = load.best_size(largest)
        chosen = plan(size, load.is_worth_sharing, load.sharers_per_processor, load.drifts)
    else:
        return None
    if shared_sum:
        text = "a cluster may share this loop, for the blocks of a last wave that is short"
        notes.record(shared_sum.loop.op, "cluster", text)
    for each in multicasts:
        notes.record(each.ring.op, "cluster", "multicast to a neighbour that needs the same tile")
    return chosen


def _is_crowded(kernel: Kernel, facts: Facts, load: costs.Workload) -> bool:
    """Whether the largest of accumulators shares the registers with arithmetic in the loop, or
    with the masks of a store whose rows may end within a vector."""

    def may_cut_vectors(store: MemoryOp) -> bool:
        access = describe(store, facts)
        return facts.divisor(view_parts(store.view)[1][access.axis]) < access.width

    if load.sum_bytes < 4 * tuning.TILE_WORDS:
        return False
    stores = MemoryOp.all_in(kernel.body, tile.STORE_VIEW)
    # `promote-sums` will add arithmetic to these.
    factors = (
        type_of(each.lhs).element for each in Multiply.all_in(kernel.body) if not each.fast_acc
    )
    is_promoted = any(element.is_float and element.bits == 8 for element in factors)
    return load.computes or is_promoted or any(map(may_cut_vectors, stores))


def _workload(
    kernel: Kernel, facts: Facts, blocks: Expr, shared_sum: SharedSum | None
) -> costs.Workload | None:
    """None unless one loop, whose length the host knows, is all the work of a block."""
    loops = list(map(ForLoop, matrix_loops(kernel)))
    if len(loops) != 1 or loops[0].op.block != kernel.body:
        return None
    if (trips := count_trips(loops[0], facts)) is None:
        return None
    load = workload_of(kernel, facts, loops[0], blocks, trips)
    return replace(load, sum_bytes=shared_sum.sum_bytes if shared_sum else 0)
