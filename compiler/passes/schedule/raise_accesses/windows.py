"""`raise-windows`: let the copy engine fetch a box of pointers that may start outside its tensor.

Before:  ring_gather %ring, (%x + (%y + %rows) * %n + %columns), (%y + %rows <u %m)
After:   %v = make_tensor_view %x, %m, N, %n, 1
         ring_fill %ring, %v, %y, 0 in_elements

That is how a strided view reads a convolution's halo. A view cannot say it, since its tiles start
at multiples of their shape, so `raise-accesses` has left it to be gathered.
"""

from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory, boxes
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.multiplies import producer_rings
from tilery.compiler.ir.addressing import both, less, resized, splat
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import Allocation, MemoryOp
from tilery.compiler.layouts.algebra import Shape
from tilery.compiler.passes.schedule.raise_accesses.ramps import Ramps, view_strides
from tilery.compiler.passes.simplify import simplify
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import boolean, i32
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import conjuncts
from tilery.dialect.types import type_of


class _Range(NamedTuple):
    """Along one axis, the mask holds where `0 <= start + index < extent`. Both are `i64`."""

    start: ir.Value
    extent: ir.Value


class _Limits(NamedTuple):
    """A mask, as a range along each of some axes, and scalar conditions."""

    ranges: dict[int, _Range]
    conditions: list[ir.Value]


class _Window(NamedTuple):
    gather: MemoryOp
    view: ir.Value
    corner: list[ir.Value]
    anchor: str


def raise_windows(kernel: Kernel) -> None:
    """Applies to each ring of gathers whose every tile is such a box."""
    rings = [ring for ring in producer_rings(kernel) if ring.ring == "gather"]
    rings = [ring for ring in rings if all(fill.view is None for fill in ring.fills)]
    if not rings:
        return
    memory = Memory(kernel)
    # All are found first, since the facts do not outlive an erased op.
    windows: dict[Allocation, list[_Window | None]] = {ring: [] for ring in rings}
    for ring in rings:
        for fill in ring.fills:
            with before(fill.op):
                windows[ring].append(_window(memory, fill))
    for ring, found in windows.items():
        if all(found):
            ring.ring = "tma"
            for window in filter(None, found):
                _rewrite(window)
    if any(ring.ring == "tma" for ring in rings):
        simplify(kernel)
    else:
        remove_dead_code(kernel)


def _rewrite(window: _Window) -> None:
    gather, view, corner, anchor = window
    with before(gather.op):
        block_ops.RING_FILL(gather.ring, view, *corner, anchor=anchor, in_elements=True)
    for topic in ("access", "pipeline"):
        notes.retract(gather.op, topic)
    notes.record(gather.op, "pipeline", "fetched ahead by TMA, as a window of its tensor")
    gather.op.erase()


def _window(memory: Memory, gather: MemoryOp) -> _Window | None:
    facts, kind = memory.facts, gather.type.with_layout(None)
    ramps = Ramps(facts, kind.element.bytes)
    pointers, limits = ramps[gather.pointers], _limits(facts, ramps, gather.mask)
    if pointers is None or pointers.widened or limits is None:
        return None
    if (strides := view_strides(facts, pointers, kind.shape)) is None:
        return None
    base, extents = pointers.origin, list(map(i32, kind.shape))
    for axis, (start, extent) in limits.ranges.items():
        back = tile.NEGI(tile.MULI(start, pointers.axes[axis]))
        base = tile.OFFSET(base, back, scale=kind.element.bytes)
        extents[axis] = resized(extent, I32)
    view = tile.MAKE_TENSOR_VIEW(base, *extents, *strides)
    # A load tells what the copy engine can do, and is dropped since it is unused.
    probe = tile.LOAD_VIEW(view, *[i32(0)] * len(extents), result=kind)
    access = describe(MemoryOp(probe.owner), facts)
    # The base may be the tensor's own only by terms that cancel, which later passes could hide.
    route = boxes.route(memory, view, access, must_float=True)
    suits_the_ring = boxes.load_boxes(access) and access.axis == describe(gather, facts).axis
    if route.obstacle or not suits_the_ring:
        return None
    if (row := limits.ranges.get(access.axis)) and facts.divisor(row.start) < access.width:
        return None
    return _Window(gather, view, _corner(kind.shape, limits), route.anchor)


def _corner(shape: Shape, limits: _Limits) -> list[ir.Value]:
    """Just outside the tensor if the mask is all false, since a start might not fit in `i32`."""
    starts = [i32(0)] * len(shape)
    meets = reduce(tile.ANDI, limits.conditions, boolean(True))
    for axis, (start, extent) in limits.ranges.items():
        meets = both(meets, both(less(start, extent), less(splat(-shape[axis], start), start)))
        starts[axis] = resized(start, I32)
    return [tile.SELECT(meets, start, i32(-size)) for start, size in zip(starts, shape)]


def _limits(facts: Facts, ramps: Ramps, mask: ir.Value) -> _Limits | None:
    ranges, conditions = limits = _Limits({}, [])
    for term in conjuncts(mask):
        if (uniform := ramps[term]) and not uniform.axes:
            conditions.append(uniform.origin)
            continue
        how = attributes_of(term.owner) if tile.CMPI.defines(term) else {}
        if how.get("predicate") != "less_than" or not how["unsigned"]:
            return None
        index, extent = (ramps[side] for side in term.owner.operands)
        if index is None or extent is None or index.widened or extent.axes:
            return None
        axis = ramps.counting_axis(index)
        if axis is None or axis in ranges or type_of(index.origin).element is not I64:
            return None
        low, high = facts.range(extent.origin)
        if low <= 0 or high > I32.limits[1] or facts.launch_expression(extent.origin) is None:
            return None
        ranges[axis] = _Range(index.origin, extent.origin)
    return limits
