"""Lets two neighbouring thread blocks of a cluster load once the tiles that both need.

The two take turns to fill a slot of both their rings, so each slot is free only when both have
released it. That holds them in step, which is possible only if all blocks run the same loops.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.control_flow import ancestors, controls, loops_around
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import Allocation
from tilery.compiler.passes.schedule.map_blocks.order import PART, Order, grid_axes
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.kernel import Kernel

Ids = dict[int, ir.Value]


@dataclass(frozen=True)
class Multicast:
    """A ring whose tiles depend only on the ids along these axes."""

    ring: Allocation
    axes: set[int]


def find_multicasts(kernel: Kernel, order: Order) -> list[Multicast]:
    """The rings that neighbours in this order are likely to fill alike."""
    has_parts = Decisions(kernel).split > 1
    # A band that is one block high has its neighbours along the sweep.
    neighbouring = {PART} if has_parts else set(order.axes[: 2 if order.band else 1])
    found = []
    for ring in (ring for ring in producer_rings(kernel) if ring.ring == "tma"):
        fills = [fill.op for fill in ring.fills]
        steering = grid_axes(v for op in fills for outer in ancestors(op) for v in controls(outer))
        is_in_step = PART not in steering if has_parts else not steering
        axes = grid_axes(value for op in fills for value in op.operands)
        if is_in_step and neighbouring - axes and all(map(loops_around, fills)):
            found.append(Multicast(ring, axes))
    return found


def pair_up(
    multicasts: list[Multicast],
    is_paired: ir.Value,
    place: ir.Value,
    ids_at: Callable[[ir.Value], Ids],
) -> None:
    """Builds what starts the block at this place in the order."""
    block_ops.PAIR_UP(is_paired)

    def compare() -> list[ir.Value]:
        own, other = ids_at(place), ids_at(tile.XORI(place, i32(1)))
        same = {axis: tile.CMPI(own[axis], other[axis], predicate="equal") for axis in own}
        needed = ([same[axis] for axis in same if axis in each.axes] for each in multicasts)
        return [reduce(tile.ANDI, tests, is_paired) for tests in needed]

    apart = [is_paired] * len(multicasts)
    alike = builder.if_else(is_paired, [each.type for each in apart], compare, lambda: apart)
    for each, condition in zip(multicasts, alike):
        each.ring.paired = True
        block_ops.MULTICAST(each.ring.result, condition)
