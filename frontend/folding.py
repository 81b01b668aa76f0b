"""Rust's scalar operators on constants. Each gives exactly what the kernel would compute."""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any

from tilery.dialect.contract.expressions import OPERATORS
from tilery.dialect.elements import BOOL, F64, Element

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
INTEGER_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "div", "%": "rem", "<<": "shl", ">>": "shr"},
    **{"&": "and", "|": "or", "^": "xor", "min": "min", "max": "max", "ceil_div": "ceil_div"},
}
"""The name of each in `dialect.expressions`."""


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _extreme(choose: Callable[..., float]) -> Callable[[float, float], float]:
    """A number beats NaN, and +0 is above -0."""
    return lambda a, b: choose(
        (x for x in (a, b) if x == x), key=lambda x: (x, math.copysign(1, x)), default=a
    )


# A double has more than twice the digits of any narrower float, so rounding twice is harmless.
_FLOAT_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: math.fmod(a, b) if b and math.isfinite(a) else math.nan,
    "min": _extreme(min),
    "max": _extreme(max),
}


def binary(symbol: str, a: Any, b: Any, element: Element) -> Any:
    if symbol in COMPARISONS:
        return int(COMPARISONS[symbol](a, b))
    if element.is_float:
        return element.fit(_FLOAT_OPERATORS[symbol](a, b))
    if symbol in ("<<", ">>"):
        b %= element.bits
    return element.fit(OPERATORS[INTEGER_OPERATORS[symbol]](a, b))


def unary(symbol: str, a: Any, element: Element) -> Any:
    return element.fit(-a if symbol == "-" else ~int(a))


def cast(value: Any, target: Element) -> Any:
    if target is BOOL:
        return int(value != 0)
    if target.format is not None:
        if target.format.saturates and math.isinf(value):
            value = math.copysign(target.format.largest, value)
        return target.fit(value) if isinstance(value, float) else rounded(str(int(value)), target)
    if isinstance(value, float):
        low, high = target.limits
        return 0 if math.isnan(value) else int(min(max(value, low), high))
    return target.fit(value)


def rounded(digits: str, element: Element) -> float:
    """A decimal number, rounded once to the element's precision."""
    double = float(digits)
    if element is F64 or not math.isfinite(double) or double == 0:
        return element.fit(double)
    below, above = (element.fit(math.nextafter(double, way)) for way in (-math.inf, math.inf))
    if below == above:
        return below
    from decimal import Decimal

    # The double may be a tie that the digits are not. Rounding it to odd keeps their side.
    exact = Decimal(digits)
    if exact != double and struct.pack("<d", double)[0] % 2 == 0:
        return above if exact > double else below
    return element.fit(double)


def element_constants(element: Element) -> dict[str, float]:
    """What `T::NAME` stands for."""
    form = element.format
    if form is None:
        low, high = element.limits
        return {"ZERO": 0, "ONE": 1, "MIN": low, "MAX": high}
    lowest = -form.largest if form.has_sign else form.smallest
    named = {"ZERO": 0.0, "ONE": 1.0, "MIN": lowest, "MAX": form.largest}
    named |= {"EPSILON": 2.0**-form.mantissa_bits, "MIN_POSITIVE": 2.0**form.min_exponent}
    named |= {"E": math.e, "PI": math.pi, "TAU": math.tau, "SQRT_2": math.sqrt(2)}
    named |= {"LN_2": math.log(2), "LOG2_E": math.log2(math.e), "FRAC_1_SQRT_2": math.sqrt(0.5)}
    if form.has_infinity:
        named |= {"INFINITY": math.inf, "NEG_INFINITY": -math.inf}
    if form.has_nan:
        named["NAN"] = math.nan
    return {name: element.fit(value) for name, value in named.items()}
