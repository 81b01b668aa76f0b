"""`combine-across-warps`: leave every reduction and scan with an axis that lies within a warp.

A reduction first combines what each warp has. The few partial results are converted to a layout
in which each warp has all of them, and are combined in turn. A scan likewise scans each warp's
stretches, scans their totals, and applies those.
"""

import math
from itertools import groupby

from mlir import ir

from tilery.compiler.ir.editing import before, convert, layout_of, replace, reshaped, with_layout
from tilery.compiler.ir.parts import Part, take
from tilery.compiler.ir.views import source_of
from tilery.compiler.layouts import algebra
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import Attributes, attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all
from tilery.dialect.types import TileType, type_of


def combine_across_warps(kernel: Kernel) -> None:
    """Rewrites those whose axis has a warp bit."""
    for op in find_all(kernel.body, tile.REDUCE, tile.SCAN):
        source, how = source_of(op), attributes_of(op)
        shape, layout, axis = type_of(source).shape, layout_of(source), how.pop("axis")
        if not set(algebra.axis_bits(shape, axis)) & set(layout.warps):
            continue
        flat = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        with before(op):
            combined = (_scan if "reverse" in how else _reduce)(reshaped(source, flat, layout), how)
            if type_of(op.result).shape:
                combined = convert(combined, layout_of(op.result))
            result = reshaped(combined, type_of(op.result).shape, layout_of(combined))
        replace(op, result)


def _runs(value: ir.Value) -> list[tuple[bool, int]]:
    """Axis 1 from its low bits up, as stretches: whether each is across warps, and its length."""
    bits, warps = algebra.axis_bits(type_of(value).shape, 1), layout_of(value).warps
    return [(across, 1 << len(list(run))) for across, run in groupby(bits, warps.__contains__)]


def _reduce_axis(value: ir.Value, axis: int, how: Attributes) -> ir.Value:
    dropped = sum(algebra.axis_bits(type_of(value).shape, axis))
    how = {name: setting for name, setting in how.items() if name != "reverse"}
    total = tile.REDUCE(value, axis=axis, **how)
    return with_layout(total, algebra.without(layout_of(value), dropped))


def _gathered(value: ir.Value) -> ir.Value:
    """The tile with axis 1 inside each warp: in lanes that held replicas, then in registers."""
    layout, bits = layout_of(value), algebra.axis_bits(type_of(value).shape, 1)
    homeless = [bit for bit in bits if bit not in layout.lanes]
    # A few partial results are quicker to read as one vector than to shuffle.
    homeless = homeless[2:] if len(homeless) <= 2 else homeless
    lanes = [basis or (homeless.pop(0) if homeless else 0) for basis in layout.lanes]
    warps = [0 if basis in bits else basis for basis in layout.warps]
    return convert(value, algebra.spread(type_of(value).size, lanes, warps))


def _reduce(value: ir.Value, how: Attributes) -> ir.Value:
    outer, _, inner = type_of(value).shape
    runs = _runs(value)
    # A custom combiner need not commute, so it can only start on the lowest stretch.
    early = [i for i, (across, _) in enumerate(runs) if not across and (how["combiner"] or i == 0)]
    layout = layout_of(value)
    value = reshaped(value, (outer, *(length for _, length in reversed(runs)), inner), layout)
    in_lanes = [i for i in early if _has_lanes(value, len(runs) - i)]
    axes = list(reversed(range(len(runs))))
    for i in sorted(early, key=in_lanes.__contains__):
        value = _reduce_axis(value, 1 + axes.index(i), how)
        axes.remove(i)
    left = type_of(value).size // (outer * inner)
    return _reduce_axis(_gathered(reshaped(value, (outer, left, inner), layout_of(value))), 1, how)


def _has_lanes(value: ir.Value, axis: int) -> bool:
    return bool(set(algebra.axis_bits(type_of(value).shape, axis)) & set(layout_of(value).lanes))


def _scan(value: ir.Value, how: Attributes) -> ir.Value:
    (outer, length, inner), layout = type_of(value).shape, layout_of(value)
    across, stretch = _runs(value)[0]
    count = length if across else length // stretch
    stretches = reshaped(value, (outer, count, length // count, inner), layout)
    local = with_layout(tile.SCAN(stretches, axis=2, **how), layout)
    totals = _total_of(stretches, how)
    small = layout_of(totals)
    gathered = _gathered(totals)
    earlier = with_layout(block_ops.SCAN_BEFORE(gathered, axis=1, **how), layout_of(gathered))

    def stretched(source: ir.Value) -> ir.Value:
        column = reshaped(source, (outer, count, 1, inner), small)
        return with_layout(builder.broadcast(column, type_of(local).shape), layout)

    combiner = {name: how[name] for name in block_ops.COMBINE.attributes}
    joined = block_ops.COMBINE(stretched(convert(earlier, small)), local, **combiner)
    is_first = stretched(_is_at(totals, count - 1 if how["reverse"] else 0))
    return tile.SELECT(is_first, local, joined)


def _total_of(stretches: ir.Value, how: Attributes) -> ir.Value:
    if how["combiner"] or not how["reverse"]:
        return _reduce_axis(stretches, 2, how)
    # Only a scan combines from the last element to the first: take its result at position 0.
    layout, shape = layout_of(stretches), type_of(stretches).shape
    dropped = sum(algebra.axis_bits(shape, 2))
    scanned = convert(tile.SCAN(stretches, axis=2, **how), algebra.in_registers(layout, dropped))
    first = take(scanned, Part(dropped))
    totals = reshaped(first, (*shape[:2], shape[3]), layout_of(first))
    return convert(totals, algebra.without(layout, dropped))


def _is_at(like: ir.Value, position: int) -> ir.Value:
    """Whether each element of a rank-3 tile lies at this position along axis 1."""
    shape, layout = type_of(like).shape, layout_of(like)
    axis = algebra.without(layout, type_of(like).size - 1 & ~sum(algebra.axis_bits(shape, 1)))
    kind = TileType((shape[1],), I32, axis)
    found = tile.CMPI(tile.IOTA(result=kind), builder.constant(position, kind), predicate="equal")
    return with_layout(builder.broadcast(reshaped(found, (1, shape[1], 1), axis), shape), layout)
