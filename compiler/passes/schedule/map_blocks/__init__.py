"""`map-blocks`: launch a linear grid, and work out each logical block's ids from it.

A kernel with a producer is persistent: each thread block loops over many logical ones, so the next
one's loads overlap this one's epilogue. Where work grows along the sweep, rounds are dealt out
and back, as `0 1 2 2 1 0`, which evens it out.
"""

from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.addressing import at_launch, less
from tilery.compiler.ir.editing import replace
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.passes.schedule.map_blocks.order import choose_order, divide, is_odd
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, producer, terminator


def map_blocks(kernel: Kernel) -> None:
    decided = Decisions(kernel)
    pack, split = decided.packed, decided.split
    counts: list[Expr] = [
        ("grid", axis) if n == 1 else ("ceil_div", ("grid", axis), n) for axis, n in enumerate(pack)
    ]
    width = ("mul", ("processors",), decided.resident_ctas)
    order = choose_order(kernel, counts, width)
    total = ctas = _product([counts[axis] for axis in order.axes] + [split] * (split > 1))
    facts = Facts(kernel)
    queries = find_all(kernel.body, tile.GET_TILE_BLOCK_ID, tile.GET_NUM_TILE_BLOCKS, tile.GET_PART)
    ranges = {op: facts.range(op.result) for op in queries}
    rings = [ring.op for ring in producer_rings(kernel)]
    counters = find_all(kernel.body, block_ops.CLEAR_COUNTERS, block_ops.FLUSH_COUNTERS)
    set_up = backward_slice(operand for op in counters for operand in op.operands)
    once = {*rings, *counters, *map(producer, set_up)}
    work = [op for op in ops_in(kernel.body) if op not in once]
    persistent = bool(counters) or (bool(rings) and not communication(kernel))
    with ir.InsertionPoint(work[0]), kernel.op.location:
        if persistent:
            ctas = ("min", total, width)
            linear = _loop_over_blocks(total, ctas, work[:-1], order.out_and_back)
            decided.persistent = True
        else:
            linear = block_ops.CTA_ID()
    with ir.InsertionPoint.after(linear.owner), kernel.op.location:
        linear, part = divide(linear, split)
        ids = order.decode(linear, counts)
        answers = {}
        for op, (lowest, highest) in ranges.items():
            axis = attributes_of(op).get("axis")
            if axis is None:
                found = part
            elif tile.GET_NUM_TILE_BLOCKS.defines(op.result):
                found = at_launch(("grid", axis))
            else:
                found = ids[axis] if axis in ids else i32(0)
            answers[op] = tile.ASSUME(found, lower=lowest, upper=highest)
    for op, answer in answers.items():
        replace(op, answer)
    decided.ctas = ctas
    notes.record(
        kernel.op, "grid", f"blocks run in the order {order}" + "; persistent" * persistent
    )


def _product(factors: list[Expr]) -> Expr:
    return reduce(lambda a, b: ("mul", a, b), factors) if factors else 1


def _loop_over_blocks(total: Expr, ctas: Expr, work: list[ir.Operation], uneven: bool) -> ir.Value:
    """Moves the work into a loop, and returns the linear id of each trip's block."""
    outward, width = block_ops.CTA_ID(), at_launch(ctas)
    back = tile.SUBI(tile.SUBI(width, i32(1)), outward) if uneven else outward
    rounds = at_launch(("div", total, ctas))
    last_place = tile.SELECT(is_odd(rounds), back, outward)
    has_extra = less(last_place, at_launch(("rem", total, ctas)))
    trips = tile.SELECT(has_extra, tile.ADDI(rounds, i32(1)), rounds)
    linear = []

    def visit(trip: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        linear.append(tile.ADDI(tile.MULI(trip, width), tile.SELECT(is_odd(trip), back, outward)))
        return []

    builder.for_loop(i32(0), trips, i32(1), [], visit)
    end = terminator(linear[0].owner.operation.block)
    for op in work:
        op.move_before(end)
    return linear[0]
