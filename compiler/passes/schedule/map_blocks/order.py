"""In which order logical blocks run, and how a place in that order gives a block's ids.

Neighbouring thread blocks run at the same time, so their order decides what hits in L2. Plain
kernels walk along the output's rows. Matrix kernels walk in *bands*: a few ids of one axis vary
fastest, while a second axis sweeps back and forth. For a GEMM, that makes the blocks in flight a
near square. For attention, the sweep is over the queries that share a head's keys.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from mlir import ir

from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.multiplies import matrix_loops
from tilery.compiler.ir.addressing import at_launch, both, less
from tilery.compiler.ir.control_flow import ForLoop, loops_around, sources
from tilery.compiler.ir.graphs import closure
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.target import tuning
from tilery.dialect import tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, operands_within, producer

PART = 3
"""Stands beside the grid's axes for the parts of a split block, which vary fastest."""


@dataclass(frozen=True)
class Order:
    """An order of the logical blocks."""

    axes: tuple[int, ...]
    """Fastest first. With a band, the first is banded and the second sweeps."""
    band: Expr = 0
    out_and_back: bool = False
    """Whether every other round is dealt in reverse, which evens out work that grows steadily."""
    shortest_band: int = 1
    may_persist: bool = True
    """Whether each thread block can be given its share of the order beforehand."""

    def __str__(self) -> str:
        names = ", then ".join("xyz"[axis] for axis in self.axes)
        return f"bands along {names}" if self.band else names

    def decode(self, linear: ir.Value, counts: list[Expr]) -> dict[int, ir.Value]:
        """The ids, by axis, of the block at this place."""
        ids, axes = {}, list(self.axes)
        if self.band:
            banded, swept, *axes = axes
            within = linear
            if axes:
                linear, within = divide(linear, ("mul", counts[banded], counts[swept]))
            ids[banded], ids[swept] = self._in_bands(within, counts[banded], counts[swept])
        for axis in axes[:-1]:
            linear, ids[axis] = divide(linear, counts[axis])
        return ids | dict.fromkeys(axes[-1:], linear)

    def _in_bands(self, linear: ir.Value, rows: Expr, columns: Expr) -> tuple[ir.Value, ir.Value]:
        """A row and a column. The last band sweeps backward, and so ends on the lightest blocks."""
        band = self.band
        full_bands = ("div", ("max", 0, ("sub", rows, self.shortest_band)), band)
        last, band_blocks = at_launch(full_bands), ("mul", ("min", band, rows), columns)
        number, within = divide(linear, band_blocks)
        if self.shortest_band > 1:
            number = tile.MINI(number, last)
            within = tile.SUBI(linear, tile.MULI(number, at_launch(band_blocks)))
        is_full, last_height = less(number, last), ("sub", rows, ("mul", full_bands, band))
        choices = zip(divide(within, band), divide(within, last_height))
        column, row = (tile.SELECT(is_full, full, other) for full, other in choices)
        if self.shortest_band > 1:
            # Down one column and up the next, so that a pair across two still shares its row.
            upward = tile.SUBI(at_launch(("sub", last_height, 1)), row)
            turns = both(tile.CMPI(number, last, predicate="equal"), is_odd(column))
            row = tile.SELECT(turns, upward, row)
        mirrored = tile.SUBI(at_launch(("sub", columns, 1)), column)
        column = tile.SELECT(is_odd(tile.SUBI(last, number)), column, mirrored)
        return tile.ADDI(tile.MULI(number, at_launch(band)), row), column


def choose_order(kernel: Kernel, counts: list[Expr], width: Expr) -> Order:
    """For a grid of `counts` blocks, of which `width` run at once."""
    axes = _axes_in_memory_order(kernel)
    if communication(kernel):
        return Order(tuple(sorted(axes)))
    loops = [ForLoop(loop) for loop in matrix_loops(kernel)]
    loads = _loads_in(kernel, loops)
    operands = [load.op.operands for load in loads]
    needs = [need for need in map(grid_axes, operands) if need - {PART}]
    asked = grid_axes(op.result for op in find_all(kernel.body, tile.GET_TILE_BLOCK_ID))
    # An axis that the kernel never asks about is almost surely one block long.
    real = [axis for axis in axes if axis in asked and not _is_whole(kernel, axis)]
    sharing = [axis for axis in real if any(axis not in need for need in needs)]

    def order(*first: int, band: Expr = 0, out_and_back: bool = False, shortest: int = 1) -> Order:
        return Order(tuple(dict.fromkeys((*first, *axes))), band, out_and_back, shortest)

    if not sharing:
        return order()
    if len(sharing) > 1:
        # Neighbours in a band can multicast what they share, so let that be the larger operand.
        banded = max(sharing[1::-1], key=partial(_shared_bytes, loads))
        return order(banded, *sharing, band=tuning.SQUARE_BAND, shortest=tuning.SHORTEST_BAND)
    ends = [end for loop in loops for end in (loop.start, loop.stop)]
    (swept,), bounds = sharing, grid_axes(ends)
    private = [axis for axis in axes if axis != swept and all(axis in need for need in needs)]
    if swept in bounds and private:
        banded = min(private, key=bounds.__contains__)
        if any(map(MemoryOp.defining, backward_slice(ends))):
            widest = ("max", 1, ("div", width, tuning.RAGGED_SHARERS))
            if Decisions(kernel).resident_ctas > 1:
                # One covers another's start, so the hardware can deal the blocks as they finish.
                return replace(order(swept, banded, band=widest), may_persist=False)
            # Nothing is known of ragged work, but that the blocks of one band have the same.
            return order(banded, swept, band=widest)
        # A band lasts two rounds, out and back. Shorter ones would deal the heavy blocks unevenly.
        sweep = counts[swept]
        band = ("max", 1, ("div", ("add", ("mul", 2, width), ("div", sweep, 2)), sweep))
        return order(banded, swept, band=band, out_and_back=True)
    # Neighbours that look up what to load, such as their expert's weights, often find the same.
    direct = [grid_axes(values, through_loads=False) for values in operands]
    alike = [axis for axis in real if any(swept in need and axis not in need for need in direct)]
    if not alike:
        return order(swept)
    is_long = ("le", tuning.LEAST_SWEEP_FOR_BANDS, counts[swept])
    return order(alike[0], swept, band=("select", is_long, tuning.SQUARE_BAND, 1))


def _axes_in_memory_order(kernel: Kernel) -> list[int]:
    """The grid's axes, with the one first along which the results are contiguous, if it shows."""
    outputs = [parameter for parameter in kernel.signature.parameters if parameter.is_output]
    if not outputs:
        return [0, 1, 2]
    axes = range(kernel.signature.grid_axes())
    return sorted(axes, key=lambda axis: (axis not in outputs[0].unit_axes, -axis))


def _loads_in(kernel: Kernel, loops: list[ForLoop]) -> list[MemoryOp]:
    inside = {loop.op for loop in loops}
    loads = (access for access in MemoryOp.all_in(kernel.body) if not access.writes)
    return [load for load in loads if inside.intersection(loops_around(load.op))]


def _shared_bytes(loads: list[MemoryOp], axis: int) -> int:
    return sum(load.type.bytes for load in loads if axis not in grid_axes(load.op.operands))


def _is_whole(kernel: Kernel, axis: int) -> bool:
    """Whether some input is declared exactly as long on this axis as the output's tile."""
    tensors = [p for p in kernel.signature.parameters if len(p.shape) > axis]
    tiles = {(len(p.shape), p.tile[axis]) for p in tensors if p.tile and p.tile[axis] > 0}
    return any((len(p.shape), p.shape[axis]) in tiles for p in tensors)


def grid_axes(values: Iterable[ir.Value], through_loads: bool = True) -> set[int]:
    """The grid axes whose ids these values are computed from, round loops too."""

    def origins(value: ir.Value) -> list[ir.Value]:
        if (op := producer(value)) is None:
            return sources(value)
        return operands_within(op) if through_loads or not MemoryOp.of(op) else []

    found = closure(values, origins)
    ids = filter(tile.GET_TILE_BLOCK_ID.defines, found)
    parts = {PART} if any(map(tile.GET_PART.defines, found)) else set()
    return {attributes_of(value.owner)["axis"] for value in ids} | parts


def divide(value: ir.Value, divisor: Expr) -> tuple[ir.Value, ir.Value]:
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


def is_odd(value: ir.Value) -> ir.Value:
    """Of an `i32`."""
    return tile.CMPI(tile.ANDI(value, i32(1)), i32(0), predicate="not_equal")
