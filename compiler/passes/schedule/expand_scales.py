"""`expand-scales`: spell `mmaf_scaled` with products that the tensor cores have.

Before:  %c = mmaf_scaled %a, %b, %acc, %sa, %sb
After:   %p = mmaf (first run of %a), (first run of %b), %zero
         %c = fma (mulf %p, %sa), %sb, %acc
         ... and so for each run ...

Where scales are so narrow that a scaled element is exact in `bf16`, the operands are scaled instead
and multiplied once. Either way nothing overflows on the way unless the result does.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.ir.addressing import slice_along, splat, together
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.views import operand
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target.matrix import PROMOTION_DEPTH, STEP_BYTES
from tilery.dialect import block_ops, builder, rules, tile
from tilery.dialect.composites import ftof
from tilery.dialect.elements import BF16, F8E4M3FN, F8E8M0FNU, F16, F32, F64, Element
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import before_broadcast, find_all
from tilery.dialect.types import type_of

_NAMES = {Side.LEFT: "lhs", Side.RIGHT: "rhs"}

# A run's sum lies between 2^-32 and about 2^40, unless it is 0. Times a scale between these two
# it is a normal `f32`. A scale beyond either is split into a part within them, and the rest.
_LEAST_SCALE, _SMALL_REST = 2.0**-94, 2.0**-54
_MOST_SCALE, _LARGE_REST = 2.0**80, 2.0**48


def expand_scales(kernel: Kernel) -> None:
    """Replaces every `mmaf_scaled`."""
    products = find_all(kernel.body, tile.MMAF_SCALED)
    for op in products:
        scales = type_of(_scales(op, Side.LEFT))
        depth = type_of(operand(op, "lhs")).shape[-1] // scales.shape[-1]
        with before(op):
            if depth < PROMOTION_DEPTH and _are_narrow(op):
                how, total = "the operands are scaled, in bf16", _scale_operands(op, BF16)
            elif depth * F16.bytes < STEP_BYTES:
                how, total = "the operands are scaled, in f64", _scale_operands(op, F64)
            else:
                how = f"each run of {depth} is multiplied, then scaled"
                total = _scale_runs(op, depth)
        notes.record(op, "multiply", how)
        replace(op, total)
    if products:
        simplify(kernel)


def _scales(op: ir.Operation, side: Side) -> ir.Value:
    return operand(op, f"{_NAMES[side]}_scales")


def _are_narrow(op: ir.Operation) -> bool:
    """Whether the scales, like the elements, have at most 4 significant bits and a small range."""
    elements = (type_of(_scales(op, side)).element for side in Side)
    return all(element.bits <= 8 and element is not F8E8M0FNU for element in elements)


def _scale_operands(op: ir.Operation, element: Element) -> ir.Value:
    def scaled(side: Side) -> ir.Value:
        value, scales = operand(op, _NAMES[side]), ftof(_scales(op, side), element)
        shape, given = type_of(value).shape, type_of(scales).shape
        axis = len(shape) + side.depth_axis
        outer, inner = given[: axis + 1], given[axis + 1 :]
        runs = builder.reshape(scales, (*outer, 1, *inner))
        spread = builder.broadcast(runs, (*outer, shape[axis] // given[axis], *inner))
        return tile.MULF(ftof(value, element), builder.reshape(spread, shape))

    acc = ftof(operand(op, "acc"), F64 if element is F64 else F32)
    return ftof(tile.MMAF(scaled(Side.LEFT), scaled(Side.RIGHT), acc), F32)


def _scale_runs(op: ir.Operation, depth: int) -> ir.Value:
    element, acc = type_of(operand(op, "lhs")).element, operand(op, "acc")
    if depth < STEP_BYTES:
        element = F16
    elif element not in rules.ACCUMULATORS:
        element = F8E4M3FN
    factors = {side: ftof(operand(op, _NAMES[side]), element) for side in Side}
    count = type_of(_scales(op, Side.LEFT)).shape[-1]
    for run in map(builder.i32, range(count)):
        lhs, rhs = (slice_along(factors[side], side.depth_axis, count, run) for side in Side)
        rows, columns = (_run_scales(op, side, run, count) for side in Side)
        acc = _add_scaled(acc, tile.MMAF(lhs, rhs, splat(0.0, acc)), rows, columns)
    return acc


def _run_scales(op: ir.Operation, side: Side, run: ir.Value, count: int) -> ir.Value:
    """One run's scales as `f32`, with no more elements than can differ."""
    scales = before_broadcast(_scales(op, side))
    shape = type_of(scales).shape
    if shape and shape[side.depth_axis] > 1:
        scales = slice_along(scales, side.depth_axis, count, run)
    return ftof(scales, F32)


def _add_scaled(acc: ir.Value, product: ir.Value, rows: ir.Value, columns: ir.Value) -> ir.Value:
    """`acc + product * rows * columns`, in an order in which only the result can overflow."""
    if type_of(together(rows, columns)[0]).size < type_of(acc).size:
        return block_ops.ADD_SCALED(*together(product, rows, columns, acc))
    size, one = tile.ABSF(rows), splat(1.0, rows)
    is_small = _compare(size, "less_than", _LEAST_SCALE)
    is_large = _compare(size, "greater_than", _MOST_SCALE)

    def by_size(if_small: float, if_large: float) -> ir.Value:
        otherwise = tile.SELECT(is_large, splat(if_large, one), one)
        return tile.SELECT(is_small, splat(if_small, one), otherwise)

    moderate = tile.MULF(rows, by_size(1 / _SMALL_REST, 1 / _LARGE_REST))
    for factor in (moderate, columns):
        product = tile.MULF(*together(product, factor))
    return tile.FMA(*together(product, by_size(_SMALL_REST, _LARGE_REST), acc))


def _compare(value: ir.Value, predicate: str, number: float) -> ir.Value:
    return tile.CMPF(value, splat(number, value), predicate=predicate)
