"""The grid, scalars and ranges"""

import math
from typing import Any

from tilery.dialect import composites, tile
from tilery.dialect.definition import OPS
from tilery.dialect.elements import U64, by_name
from tilery.frontend.builtins.table import Call, builtin, lanewise
from tilery.frontend.emission.arithmetic import binary, check, convert, select, unary
from tilery.frontend.emission.grid import block_count, block_id, grid_rank
from tilery.frontend.emission.values import Span, Tile, apply, constant

_OPERATORS = {"div_ceil": "ceil_div", "wrapping_add": "+", "wrapping_sub": "-", "wrapping_mul": "*"}
_OP_NAMES = {"ln": "log", "ln_1p": "log1p", "powf": "pow", "mul_add": "fma"}
_ROUNDINGS = {"round": "nearest_away", "round_ties_even": "nearest_even", "trunc": "zero"}


@builtin("get_tile_block_id", "() -> (i32, i32, i32)", "This block's place in the grid.")
def _block_ids(_: Call) -> Any:
    return tuple(map(block_id, range(3)))


@builtin("get_num_tile_blocks", "() -> (i32, i32, i32)", "The size of the grid.")
def _block_counts(_: Call) -> Any:
    return tuple(map(block_count, range(3)))


@builtin("program_id", "(axis: i32) -> i32", "This block's place along one axis of the outputs.")
def _program_id(call: Call, axis: Tile) -> Tile:
    return block_id(call.axis(axis, 0, grid_rank()))


@builtin("num_programs", "(axis: i32) -> i32", "The size of the grid along one axis.")
def _num_programs(call: Call, axis: Tile) -> Tile:
    return block_count(call.axis(axis, 0, grid_rank()))


@lanewise("min +.min", "<E: Ordered>(a: E, b: E) -> E", "The smaller; a number beats NaN.")
@lanewise("max +.max", "<E: Ordered>(a: E, b: E) -> E", "The larger; a number beats NaN.")
@lanewise("ceil_div", "<E: Integer>(a: E, b: E) -> E", "The quotient, rounded up.")
def _named_operator(call: Call, a: Tile, b: Tile) -> Tile:
    return binary(call.callee.name, a, b)


@lanewise("+.div_ceil", "<E: Integer>(a: E, b: E) -> E", "As `ceil_div`.")
@lanewise(
    "+.wrapping_add +.wrapping_sub +.wrapping_mul", "<E: Integer>(a: E, b: E) -> E", "As `+ - *`."
)
def _operator_as_method(call: Call, a: Tile, b: Tile) -> Tile:
    return binary(_OPERATORS[call.callee.name], a, b)


@lanewise("+.abs", "<E: Signed>(x: E) -> E", "The magnitude; `MIN` stays.")
def _abs(_: Call, x: Tile) -> Tile:
    return apply(tile.ABSF, x) if x.element.is_float else binary("max", x, unary("-", x))


@lanewise(
    "+.clamp",
    "<E: Number>(x: E, low: E, high: E) -> E",
    "`x` moved into the range. NaN stays, and `high` wins if the range is empty.",
)
def _clamp(_: Call, x: Tile, low: Tile, high: Tile) -> Tile:
    raised = select(binary("<", x, low), low, x)
    return select(binary(">", raised, high), high, raised)


@lanewise("+.is_nan", "<E: Float>(x: E) -> bool", "Whether it is NaN.")
def _is_nan(_: Call, x: Tile) -> Tile:
    return binary("!=", x, x)


@lanewise("+.is_infinite", "<E: Float>(x: E) -> bool", "Whether it is plus or minus infinity.")
@lanewise("+.is_finite", "<E: Float>(x: E) -> bool", "Whether it is neither NaN nor infinite.")
def _is_finite(call: Call, x: Tile) -> Tile:
    symbol = "<" if call.callee.name == "is_finite" else "=="
    return binary(symbol, apply(tile.ABSF, x), constant(math.inf, x.element))


@lanewise(".likely", "<const LIKELY: bool>(x: bool) -> bool", "`x`. The hint is not used.")
def _likely(_: Call, x: Tile) -> Tile:
    return x


@lanewise(
    "+.round +.round_ties_even +.trunc",
    "<E: Float>(x: E) -> E",
    "To a whole number: with ties away from zero, with ties to even, or toward zero.",
)
def _round(call: Call, x: Tile) -> Tile:
    return apply(tile.ROUND, x, rounding=_ROUNDINGS[call.callee.name])


@lanewise("+.powi", "<E: Float>(x: E, n: i32) -> E", "As `fpowi`.")
def _integer_power(_: Call, x: Tile, n: Tile) -> Tile:
    return x.like(composites.powi(x.ir, n.ir))


@lanewise("+.recip", "<E: Float>(x: E) -> E", "One over it.")
def _reciprocal(_: Call, x: Tile) -> Tile:
    return binary("/", constant(1.0, x.element), x)


@lanewise("+.mul_add", "<E: Float>(a: E, b: E, c: E) -> E", "As `fma`.")
@lanewise("+.powf +.atan2", "<E: Float>(a: E, b: E) -> E", "As `pow` and `atan2`.")
@lanewise(
    "+.sqrt +.rsqrt +.floor +.ceil +.exp +.exp2 +.ln +.ln_1p +.log1p +.log2 +.erf +.erfc"
    " +.sin +.cos +.tan +.sinh +.cosh +.tanh",
    "<E: Float>(x: E) -> E",
    "As the functions, rounded to nearest and with no `ftz`. `.ln` is `log`.",
)
def _float_method(call: Call, *operands: Tile) -> Tile:
    name = call.callee.name
    return apply(OPS[f"tile.{_OP_NAMES.get(name, name)}"], *operands)


@builtin("scalar_to_tile", "<E: ElementType>(x: E) -> Tile<E, {[]}>", "A tile of rank 0.")
@builtin("tile_to_scalar", "<E: ElementType>(x: Tile<E, {[]}>) -> E", "Its one element.")
@builtin("Dim::new Dim::from .into_dim", "(size: i32) -> Dim", "A count that a `for` can walk.")
@builtin(".into_dim", "(size: Dim) -> Dim", "The same `Dim`.")
@builtin(".value", "(size: Dim) -> i32", "The count that a `Dim` holds.")
def _unchanged(_: Call, value: Any) -> Any:
    return value


@builtin("Some Option::Some", "<T>(value: T) -> Option<T>", "An optional argument, present.")
def _gather_fields(_: Call, *values: Any) -> Any:
    return values


@builtin("+.len", "<T>(slice: &[T]) -> usize", "The length of a slice.")
@builtin("+.len", "<T, N>(array: [T; N]) -> usize", "The length of an array.")
def _length(call: Call, array: tuple[Any, ...]) -> Tile:
    return constant(len(array), call.element)


@builtin(
    ".step_by",
    "<I>(range: Range<I>, step: usize) -> Range<I>",
    "Every `step`th value. Unless the step is a positive `I`, the launch fails.",
)
def _step_by(call: Call, span: Span, step: Tile) -> Span:
    element = span.start.element
    narrow = convert(step, element)
    # A step that was widened from the counter's own type is judged there.
    is_valid = binary(">", narrow, 0)
    if not tile.EXTI.defines(step.ir) or step.ir.owner.operands[0] != narrow.value:
        is_valid = binary("&", is_valid, binary("<=", convert(step, U64), element.limits[1]))
    if is_valid.constant == 0:
        raise call.place_of(1).error("E0303", f"the step must be a positive `{element}`")
    check(is_valid, "the step of a loop must be positive")
    narrow = binary("max", narrow, 1)
    return span._replace(step=narrow if span.step.constant == 1 else binary("*", narrow, span.step))


@builtin("+.rev", "<I>(range: Range<I>) -> Range<I>", "The same values, last first.")
def _reversed(_: Call, span: Span) -> Span:
    """The counter still rises, so the loop keeps the form that the compiler optimises."""
    element = span.start.element
    last = binary("-", span.stop, int(not span.inclusive))
    if span.step.constant != 1:
        unsigned = by_name(f"u{element.bits}")
        length, step = (convert(x, unsigned) for x in (binary("-", last, span.start), span.step))
        last = binary("-", last, convert(binary("%", length, step), element))
    base = binary("+", last, span.start)
    if span.base is not None:
        base = binary("-" if span.descends else "+", span.base, base)
    return span._replace(base=base, descends=not span.descends)
