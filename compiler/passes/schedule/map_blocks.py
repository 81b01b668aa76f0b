"""`map-blocks`: launch a linear grid, and work out each logical block's ids from it.

Neighbouring thread blocks run at the same time, so their order decides what hits in L2. Plain
kernels walk along the output's rows. Matrix kernels walk in bands: a few ids of one axis vary
fastest, while a second axis sweeps back and forth. For a GEMM, that makes the blocks in flight a
near square. For attention, the sweep is over the queries that share a head's keys.

A kernel with a producer is persistent: each thread block loops over many logical ones, so the next
one's loads overlap this one's epilogue. Where work grows along the sweep, rounds are dealt out
and back, as `0 1 2 2 1 0`, which evens it out, and the last sweep ends on the lightest blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.multiplies import matrix_loops, producer_rings
from tilery.compiler.ir.addressing import at_launch, less
from tilery.compiler.ir.control_flow import ForLoop, loops_around
from tilery.compiler.ir.editing import replace
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, producer, terminator

_AXIS_NAMES = "xyz"


@dataclass(frozen=True)
class Order:
    axes: tuple[int, ...]
    """Fastest first. With a band, the first is banded and the second sweeps."""
    band: Expr = 0
    uneven: bool = False
    """Whether the work of a block depends on its place in the sweep."""


def map_blocks(kernel: Kernel) -> None:
    decided = Decisions(kernel)
    pack, split = decided.packed, decided.split
    counts: list[Expr] = [
        ("grid", axis) if n == 1 else ("ceil_div", ("grid", axis), n) for axis, n in enumerate(pack)
    ]
    order = _choose_order(kernel, counts)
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
            ctas = ("min", total, _width(kernel))
            linear = _loop_over_blocks(total, ctas, work[:-1], order.uneven)
            decided.persistent = True
        else:
            linear = block_ops.CTA_ID()
    with ir.InsertionPoint.after(linear.owner), kernel.op.location:
        linear, part = _divide(linear, split)
        ids = _decode(linear, order, counts)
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
    notes.record(kernel.op, "grid", _describe(order, persistent))


def _describe(order: Order, persistent: bool) -> str:
    names = [_AXIS_NAMES[axis] for axis in order.axes]
    if order.band:
        names[0] = f"bands along {names[0]}"
    return f"blocks run in the order {', then '.join(names)}" + "; persistent" * persistent


def _width(kernel: Kernel) -> Expr:
    """How many persistent thread blocks the GPU holds."""
    return ("mul", ("processors",), Decisions(kernel).resident_ctas)


def _choose_order(kernel: Kernel, counts: list[Expr]) -> Order:
    outputs = [parameter for parameter in kernel.signature.parameters if parameter.is_output]
    rank = min(3, max((1 if output.map else len(output.shape) for output in outputs), default=3))
    if not outputs or communication(kernel):
        return Order(tuple(range(rank)))
    axes = sorted(range(rank), key=lambda axis: (axis not in outputs[0].unit_axes, -axis))
    loops = set(matrix_loops(kernel))
    loads = find_all(kernel.body, tile.LOAD_VIEW, block_ops.RING_FILL)
    needs = [_axes_behind(op.operands) for op in loads if loops & set(loops_around(op))]
    needs = [need for need in needs if need]
    sharing = [axis for axis in axes if any(axis not in need for need in needs)]
    asked = _axes_behind([op.result for op in find_all(kernel.body, tile.GET_TILE_BLOCK_ID)])
    # An axis that the kernel never asks about is almost surely one block long.
    sharing = [axis for axis in sharing if axis in asked and not _is_whole(kernel, axis)]
    others = [axis for axis in axes if axis not in sharing]
    if len(sharing) > 1:
        return Order((sharing[1], sharing[0], *sharing[2:], *others), tuning.SQUARE_BAND)
    bounds = _axes_behind([end for loop in map(ForLoop, loops) for end in (loop.start, loop.stop)])
    private = [axis for axis in others if all(axis in need for need in needs)]
    if sharing and private and sharing[0] in bounds:
        rest = (axis for axis in others if axis != private[0])
        # A band lasts two rounds, out and back. Shorter ones would deal the heavy blocks unevenly.
        sweep = counts[sharing[0]]
        band = ("div", ("add", ("mul", 2, _width(kernel)), ("div", sweep, 2)), sweep)
        return Order((private[0], sharing[0], *rest), ("max", 1, band), uneven=True)
    return Order((*sharing, *others))


def _is_whole(kernel: Kernel, axis: int) -> bool:
    """Whether some input is declared exactly as long on this axis as the output's tile."""
    tensors = [p for p in kernel.signature.parameters if len(p.shape) > axis]
    tiles = {(len(p.shape), p.tile[axis]) for p in tensors if p.tile}
    return any((len(p.shape), p.shape[axis]) in tiles for p in tensors)


def _axes_behind(values: Sequence[ir.Value]) -> set[int]:
    ids = (value for value in backward_slice(values) if tile.GET_TILE_BLOCK_ID.defines(value))
    return {attributes_of(value.owner)["axis"] for value in ids}


def _product(factors: list[Expr]) -> Expr:
    return reduce(lambda a, b: ("mul", a, b), factors) if factors else 1


def _divide(value: ir.Value, divisor: Expr) -> tuple[ir.Value, ir.Value]:
    """Quotient and remainder of a number under 2^31, by a reciprocal that the host works out."""
    if divisor == 1:
        return value, i32(0)
    if isinstance(divisor, int):
        quotient = tile.DIVI(value, i32(divisor), unsigned=True)
    else:
        shift = ("bit_length", ("sub", divisor, 1))
        reciprocal = at_launch(("ceil_div", ("shl", 1 << 31, shift), divisor))
        scaled = tile.MULHII(tile.ADDI(value, value), reciprocal)
        quotient = tile.SHRI(scaled, at_launch(shift), unsigned=True)
    return quotient, tile.SUBI(value, tile.MULI(quotient, at_launch(divisor)))


def _decode(linear: ir.Value, order: Order, counts: list[Expr]) -> dict[int, ir.Value]:
    ids, axes = {}, list(order.axes)
    if order.band:
        banded, swept, *axes = axes
        within = linear
        if axes:
            linear, within = _divide(linear, ("mul", counts[banded], counts[swept]))
        ids[banded], ids[swept] = _in_bands(within, counts[banded], counts[swept], order.band)
    for axis in axes[:-1]:
        linear, ids[axis] = _divide(linear, counts[axis])
    return ids | dict.fromkeys(axes[-1:], linear)


def _in_bands(linear: ir.Value, rows: Expr, columns: Expr, band: Expr) -> tuple[ir.Value, ir.Value]:
    number, within = _divide(linear, ("mul", ("min", band, rows), columns))
    last = at_launch(("div", ("sub", rows, 1), band))
    is_full = less(number, last)
    last_height = ("add", ("rem", ("sub", rows, 1), band), 1)
    choices = zip(_divide(within, band), _divide(within, last_height))
    column, row = (tile.SELECT(is_full, full, short) for full, short in choices)
    mirrored = tile.SUBI(at_launch(("sub", columns, 1)), column)
    column = tile.SELECT(_is_odd(tile.SUBI(last, number)), column, mirrored)
    return tile.ADDI(tile.MULI(number, at_launch(band)), row), column


def _is_odd(value: ir.Value) -> ir.Value:
    return tile.CMPI(tile.ANDI(value, i32(1)), i32(0), predicate="not_equal")


def _loop_over_blocks(total: Expr, ctas: Expr, work: list[ir.Operation], uneven: bool) -> ir.Value:
    """Moves the work into a loop, and returns the linear id of each trip's block."""
    outward, width = block_ops.CTA_ID(), at_launch(ctas)
    back = tile.SUBI(tile.SUBI(width, i32(1)), outward) if uneven else outward
    rounds = at_launch(("div", total, ctas))
    last_place = tile.SELECT(_is_odd(rounds), back, outward)
    has_extra = less(last_place, at_launch(("rem", total, ctas)))
    trips = tile.SELECT(has_extra, tile.ADDI(rounds, i32(1)), rounds)
    linear = []

    def visit(trip: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        linear.append(tile.ADDI(tile.MULI(trip, width), tile.SELECT(_is_odd(trip), back, outward)))
        return []

    builder.for_loop(i32(0), trips, i32(1), [], visit)
    end = terminator(linear[0].owner.operation.block)
    for op in work:
        op.move_before(end)
    return linear[0]
