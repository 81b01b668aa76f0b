"""`map-blocks`: launch a linear grid, and work out each logical block's ids from it.

A kernel with a producer is persistent: each thread block loops over many logical ones, so the next
one's loads overlap this one's epilogue. Where work grows along the sweep, rounds are dealt out
and back, as `0 1 2 2 1 0`, which evens it out.
"""

from collections.abc import Callable
from fractions import Fraction

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.addressing import at_launch
from tilery.compiler.ir.editing import replace
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.passes.schedule.map_blocks import rounds
from tilery.compiler.passes.schedule.map_blocks.clusters import plan_clusters
from tilery.compiler.passes.schedule.map_blocks.order import (
    PART,
    Order,
    choose_order,
    divide,
)
from tilery.compiler.passes.schedule.map_blocks.streams import plan_stream
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.conditions import product
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, producer, terminator, work_in


def map_blocks(kernel: Kernel) -> None:
    """Replaces every query of the logical grid."""
    decided, facts = Decisions(kernel), Facts(kernel)
    split, counts = decided.split, list(map(_count_ids, range(3), decided.blocks_per_id))
    if decided.stored_extent is not None:
        # The grid's last tile may reach far past the results.
        axis, columns, _ = decided.narrowed
        counts[axis] = ("min", counts[axis], ("ceil_div", decided.stored_extent, columns))
    width = ("mul", ("processors",), decided.resident_ctas)
    order = choose_order(kernel, counts, width)
    blocks = product([counts[axis] for axis in order.axes] + [split] * (split > 1))
    queries = find_all(kernel.body, tile.GET_TILE_BLOCK_ID, tile.GET_NUM_TILE_BLOCKS, tile.GET_PART)
    ranges = [facts.range(op.result) for op in queries]

    def ids_at(place: ir.Value) -> dict[int, ir.Value]:
        block, part = divide(place, split)
        if split == decided.fixed_cluster > 1:
            # What depends on the part alone is then plainly the same for every block.
            part = block_ops.CLUSTER_RANK()
        return order.decode(block, counts) | {PART: part}

    with kernel.op.location:
        work, stream = _work_of_one_block(kernel), plan_stream(kernel, facts)
        with ir.InsertionPoint(work[0] if work else terminator(kernel.body)):
            if stream:
                decided.ctas, decided.persistent = (ctas := stream.ctas(blocks)), True
                place = rounds.deal(work, blocks, ctas, out_and_back=False)
            else:
                place = _find_place(kernel, facts, work, order, blocks, width, ids_at)
        with ir.InsertionPoint.after(place.owner):
            ids = ids_at(place)
            answers = [
                tile.ASSUME(_answer(op, ids), lower=lowest, upper=highest)
                for op, (lowest, highest) in zip(queries, ranges)
            ]
    for op, answer in zip(queries, answers):
        replace(op, answer)
    if stream:
        stream.set_up(place.owner.parent)
    text = f"blocks run in the order {order}" + "; persistent" * decided.persistent
    notes.record(kernel.op, "grid", text)


def _count_ids(axis: int, blocks_per_id: Fraction) -> Expr:
    blocks, ids = blocks_per_id.as_integer_ratio()
    scaled = ("grid", axis) if ids == 1 else ("mul", ("grid", axis), ids)
    return scaled if blocks == 1 else ("ceil_div", scaled, blocks)


def _work_of_one_block(kernel: Kernel) -> list[ir.Operation]:
    """All but what a thread block does only once."""
    rings = [ring.op for ring in producer_rings(kernel)]
    counters = find_all(kernel.body, block_ops.CLEAR_COUNTERS, block_ops.FLUSH_COUNTERS)
    set_up = backward_slice(operand for op in counters for operand in op.operands)
    once = {*rings, *counters, *map(producer, set_up)}
    return [op for op in work_in(kernel.body) if op not in once]


def _find_place(
    kernel: Kernel,
    facts: Facts,
    work: list[ir.Operation],
    order: Order,
    blocks: Expr,
    width: Expr,
    ids_at: Callable[[ir.Value], dict[int, ir.Value]],
) -> ir.Value:
    """Where in the order the block lies that the work is done for."""
    decided, has_counters = Decisions(kernel), bool(find_all(kernel.body, block_ops.CLEAR_COUNTERS))
    gains = producer_rings(kernel) and order.may_persist and not communication(kernel)
    if not (has_counters or gains):
        decided.ctas = blocks
        return block_ops.CTA_ID()
    decided.ctas = ctas = ("min", blocks, width)
    decided.persistent = True
    if not has_counters and (plan := plan_clusters(kernel, facts, order, blocks)):
        return plan.loop_over_blocks(work, ids_at)
    return rounds.deal(work, blocks, ctas, order.out_and_back)


def _answer(query: ir.Operation, ids: dict[int, ir.Value]) -> ir.Value:
    axis = attributes_of(query).get("axis", PART)
    if tile.GET_NUM_TILE_BLOCKS.defines(query.result):
        return at_launch(("grid", axis))
    return ids[axis] if axis in ids else i32(0)
