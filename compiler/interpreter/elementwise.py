"""What each elementwise op computes. Constant folding uses this too, so the two cannot differ."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilery.compiler.interpreter import rounding
from tilery.compiler.interpreter.arrays import (
    Array,
    array_of,
    bits_of,
    dtype_of,
    integer_values,
    low_bits,
)
from tilery.compiler.interpreter.custom import run_custom
from tilery.dialect.definition import OpDef
from tilery.dialect.elements import BOOL, F32, F64, TF32, Element
from tilery.dialect.types import TileType


class Instance(NamedTuple):
    """One use of an op."""

    attributes: Mapping[str, Any]
    source: Element
    """Of the last operand."""
    result: Element

    @property
    def rounding(self) -> str:
        mode: str = self.attributes.get("rounding", "nearest_even")
        return mode if mode in rounding.TO_INTEGER else "nearest_even"

    def integers(self, array: Array) -> Array:
        return integer_values(array, self.source, self.attributes.get("unsigned", False))


Function = Callable[..., Array]
"""Takes an `Instance` and the operands. The caller silences NumPy's warnings."""


def evaluate(
    row: OpDef,
    attributes: Mapping[str, Any],
    operand_types: Sequence[TileType],
    result_type: TileType,
    arrays: Sequence[Array],
) -> Array:
    """An elementwise op on arrays of `dtype_of(element)`, which broadcast against each other."""
    defaults = {name: spec.default for name, spec in row.attributes.items()}
    instance = Instance({**defaults, **attributes}, operand_types[-1].element, result_type.element)
    with np.errstate(all="ignore"):
        result = FUNCTIONS[row.name](instance, *map(np.atleast_1d, arrays))
    return result if any(array.ndim for array in arrays) else result.reshape(())


def combiner(name: str, attributes: Mapping[str, Any], element: Element) -> Callable[..., Array]:
    """An op whose operands and result share an element type, as a function of the operands."""
    return partial(FUNCTIONS[name], Instance(attributes, element, element))


def is_exact(row: OpDef, attributes: Mapping[str, Any]) -> bool:
    """Whether every device gives the same bits, but for those of a NaN."""
    if row.name == "custom":
        return False
    return row.name not in _APPROXIMATED and attributes.get("rounding") not in ("approx", "full")


def fold(
    row: OpDef,
    attributes: Mapping[str, Any],
    operand_types: Sequence[TileType],
    result_type: TileType,
    numbers: Sequence[float],
) -> float | None:
    """The op on the values of constants, or None if no constant equals what every device gives."""
    if not is_exact(row, attributes) or result_type.element.kind == "handle":
        return None
    arrays = [array_of(number, kind.element) for number, kind in zip(numbers, operand_types)]
    result = evaluate(row, attributes, operand_types, result_type, arrays)[0]
    if not result_type.element.is_float:
        return int(result)
    number = float(result)
    if number != number:  # A constant does not keep the sign or the payload of a NaN.
        return None if row.name in ("bitcast", "negf") else float("nan")
    return number if result_type.element.fit(number) == number else None


# Floats


def flush(values: Array) -> Array:
    """Subnormal numbers become zero of the same sign."""
    return np.where(np.abs(values) < 2.0**-126, np.copysign(0, values), values)


def _float(compute: Function) -> Function:
    """Widens 16-bit operands to `float32`, rounds the result, and applies `ftz` on both sides."""

    def function(op: Instance, *operands: Array) -> Array:
        if op.attributes.get("ftz"):
            return flush(rounding.round_float(compute(op, *map(flush, operands)), F32))
        if op.source.bits == 16:
            operands = tuple(operand.astype(np.float32) for operand in operands)
        return rounding.round_float(compute(op, *operands), op.result)

    return function


def _scaling(function: Function) -> Function:
    """For a product, a quotient or `fma`, whose result may round up to the least normal number.

    Under `ftz` a GPU first rounds to a full 24 bits, and flushes what is then too small. Twice
    the result is in the normal range, so it shows which way that goes.
    """

    def flushing(op: Instance, lhs: Array, rhs: Array, *addend: Array) -> Array:
        result = function(op, lhs, rhs, *addend)
        if not op.attributes.get("ftz") or not (np.abs(result) == 2.0**-126).any():
            return result
        twice = function(op, flush(lhs) * 2, rhs, *(flush(term) * 2 for term in addend))
        return np.where(np.abs(twice) < 2.0**-125, np.copysign(0, result), result)

    return flushing


def _doubles(operands: Sequence[Array]) -> list[Array]:
    return [operand.astype(np.float64, copy=False) for operand in operands]


def _rounded(nearest: Function, directed: Function) -> Function:
    """`float32` has bits enough that rounding its result again to 16 bits does no harm."""

    def compute(op: Instance, *operands: Array) -> Array:
        if op.rounding == "nearest_even":
            return nearest(*operands)
        return directed(*_doubles(operands), op.result, op.rounding)

    return _float(compute)


def _directed_sum(lhs: Array, rhs: Array, element: Element, mode: str) -> Array:
    return rounding.fma(lhs, np.ones(1), rhs, element, mode)


def _directed_difference(lhs: Array, rhs: Array, element: Element, mode: str) -> Array:
    return _directed_sum(lhs, -rhs, element, mode)


def _directed_product(lhs: Array, rhs: Array, element: Element, mode: str) -> Array:
    neutral_zero = np.array([0.0 if mode == "negative_inf" else -0.0])
    return rounding.fma(lhs, rhs, neutral_zero, element, mode)


def _fma(op: Instance, *operands: Array) -> Array:
    lhs, rhs, addend = _doubles(operands)
    return rounding.fma(lhs, rhs, addend, op.result, op.rounding)


def _extreme(is_max: bool) -> Function:
    def compute(op: Instance, lhs: Array, rhs: Array) -> Array:
        best: Array = np.maximum(lhs, rhs) if is_max else np.minimum(lhs, rhs)
        if np.all(np.abs(best) > 0):
            return best
        lhs_wins = (lhs > rhs) if is_max else (lhs < rhs)
        lhs_wins |= (lhs == rhs) & np.signbit(rhs if is_max else lhs)
        lhs_wins |= np.isnan(lhs if op.attributes.get("propagate_nan") else rhs)
        return np.where(lhs_wins, lhs, rhs)

    return _float(compute)


def _in_doubles(function: Function) -> Function:
    return _float(lambda _, *operands: function(*_doubles(operands)))


def _power(base: Array, exponent: Array) -> Array:
    # NumPy takes a shortcut for a repeated exponent of 0.5, which is wrong for -0 and -inf.
    base, exponent = (np.array(operand) for operand in np.broadcast_arrays(base, exponent))
    result: Array = np.power(base, exponent)
    return np.where((exponent == 0.5) & ((base == 0) | np.isinf(base)), np.abs(base), result)


_COMPARISONS: dict[str, Function] = {
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less_than": np.less,
    "less_than_or_equal": np.less_equal,
    "greater_than": np.greater,
    "greater_than_or_equal": np.greater_equal,
}


def _cmpf(op: Instance, lhs: Array, rhs: Array) -> Array:
    predicate, unordered = op.attributes["predicate"], op.attributes["unordered"]
    holds = _COMPARISONS[predicate](lhs, rhs)
    if unordered == (predicate == "not_equal"):
        return holds
    return np.where(np.isnan(lhs) | np.isnan(rhs), unordered, holds)


_APPROXIMATED: dict[str, Function] = {
    "rsqrt": lambda source: 1 / np.sqrt(source),
    "pow": _power,
    "atan2": np.arctan2,
    **{
        name: getattr(np, name)
        for name in ("exp", "exp2", "log", "log2", "log1p", "sin", "cos", "tan", "sinh", "cosh")
    },
    "tanh": np.tanh,
    # NumPy has neither.
    "erf": np.vectorize(math.erf, [np.float64]),
    "erfc": np.vectorize(math.erfc, [np.float64]),
}

# Integers


def _integer(compute: Function) -> Function:
    """Reads the operands by the op's signedness, and keeps the low bits of the result."""
    return lambda op, *operands: low_bits(compute(op, *map(op.integers, operands)), op.result)


def _divi(op: Instance, lhs: Array, rhs: Array) -> Array:
    # NumPy's floor already gives 0 for `x // 0`, and `MIN` for `MIN // -1`.
    floor, remainder = np.divmod(lhs, rhs)
    rounds_up = {"negative_inf": False, "positive_inf": True, "zero": floor < 0}[op.rounding]
    quotient: Array = floor + ((remainder != 0) & rounds_up)
    return quotient


def _remi(_: Instance, lhs: Array, rhs: Array) -> Array:
    return np.where(rhs == 0, lhs, np.fmod(lhs, rhs))


def _mulhii(op: Instance, lhs: Array, rhs: Array) -> Array:
    a, b = bits_of(lhs).astype(np.uint64), bits_of(rhs).astype(np.uint64)
    if op.result.bits < 64:
        return low_bits(a * b >> op.result.bits, op.result)
    mask = 0xFFFFFFFF
    lower = (a >> 32) * (b & mask) + ((a & mask) * (b & mask) >> 32)
    middle = (a & mask) * (b >> 32) + (lower & mask)
    return low_bits((a >> 32) * (b >> 32) + (lower >> 32) + (middle >> 32), op.result)


def _offset(op: Instance, pointers: Array, counts: Array) -> Array:
    moved: Array = pointers + op.integers(counts).astype(np.int64) * op.attributes["scale"]
    return moved


# Conversions


def _ftof(op: Instance, source: Array) -> Array:
    if op.source is op.result or (op.source is TF32 and op.result is F32):
        return source
    widened = source if op.source is F64 else source.astype(np.float32, copy=False)
    return rounding.round_float(widened, op.result, op.rounding)


def _itof(op: Instance, source: Array) -> Array:
    values = op.integers(source)
    if op.source.bits < 64:
        return rounding.round_float(values.astype(np.float64), op.result, op.rounding)
    exact = rounding.exact_sum((values >> 32) * 2.0**32, (values & 0xFFFFFFFF) * 1.0)
    return rounding.round_exact(exact, op.result, op.rounding)


def _ftoi(op: Instance, source: Array) -> Array:
    dtype = np.dtype(f"{'u' if op.attributes['unsigned'] else 'i'}{op.result.bytes}")
    limits = np.iinfo(dtype)
    whole = rounding.TO_INTEGER[op.rounding](source.astype(np.float64))
    is_high = whole >= float(limits.max + 1)
    inside = np.where(is_high | np.isnan(whole), 0, np.maximum(whole, float(limits.min)))
    return np.where(is_high, dtype.type(limits.max), inside.astype(dtype)).view(dtype_of(op.result))


def _bitcast(op: Instance, source: Array) -> Array:
    return source if op.result is BOOL else low_bits(bits_of(source), op.result)


def _plain(function: Function) -> Function:
    return lambda _, *operands: function(*operands)


def _same(_: Instance, source: Array) -> Array:
    return source


FUNCTIONS: dict[str, Function] = {
    "addf": _rounded(np.add, _directed_sum),
    "subf": _rounded(np.subtract, _directed_difference),
    "mulf": _scaling(_rounded(np.multiply, _directed_product)),
    "divf": _scaling(_rounded(np.divide, rounding.divide)),
    "sqrt": _rounded(np.sqrt, rounding.square_root),
    "fma": _scaling(_float(_fma)),
    "maxf": _extreme(is_max=True),
    "minf": _extreme(is_max=False),
    "remf": _in_doubles(np.fmod),
    "negf": _plain(np.negative),
    "absf": _plain(np.abs),
    "ceil": _float(_plain(np.ceil)),
    "floor": _float(_plain(np.floor)),
    "round": _float(lambda op, source: rounding.TO_INTEGER[op.rounding](source)),
    **{name: _in_doubles(function) for name, function in _APPROXIMATED.items()},
    "addi": _plain(np.add),
    "subi": _plain(np.subtract),
    "muli": _plain(np.multiply),
    "mulhii": _mulhii,
    "custom": lambda op, *operands: run_custom(op.attributes, operands),
    "divi": _integer(_divi),
    "remi": _integer(_remi),
    "negi": _plain(np.negative),
    "absi": _plain(np.abs),
    "shli": _integer(lambda op, lhs, rhs: lhs << (rhs & op.result.bits - 1)),
    "shri": _integer(lambda op, lhs, rhs: lhs >> (rhs & op.result.bits - 1)),
    "maxi": _integer(_plain(np.maximum)),
    "mini": _integer(_plain(np.minimum)),
    "andi": _plain(np.bitwise_and),
    "ori": _plain(np.bitwise_or),
    "xori": _plain(np.bitwise_xor),
    "cmpi": lambda op, *sides: _COMPARISONS[op.attributes["predicate"]](*map(op.integers, sides)),
    "cmpf": _cmpf,
    "select": _plain(np.where),
    "ftof": _ftof,
    "itof": _itof,
    "ftoi": _ftoi,
    "exti": _integer(_same),
    "trunci": _integer(_same),
    "bitcast": _bitcast,
    "int_to_ptr": _same,
    "ptr_to_int": _same,
    "offset": _offset,
    "assume": _same,
}
