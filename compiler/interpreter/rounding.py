"""Correctly rounded float arithmetic in every rounding mode, from NumPy's one.

An exact result is held as an `Exact`: the nearest `float64`, and on which side of it the true
value lies. That is enough to round in any direction. 1 + 2^-60 is `Exact(1.0, +)`, which rounds
up to the successor of 1 in any format, and down to 1.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tilery.compiler.interpreter.arrays import Array, dtype_of
from tilery.dialect.elements import BF16, F16, F32, F64, Element, FloatFormat


def _nearest_away(values: Array) -> Array:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "nearest_even": np.rint,
    "nearest_away": _nearest_away,
    "zero": np.trunc,
    "positive_inf": np.ceil,
    "negative_inf": np.floor,
}


class Exact(NamedTuple):
    """A real number, closely enough to round it in any mode."""

    nearest: Array
    error: Array
    """Has the sign of the true value less `nearest`. NaN counts as zero."""


def round_float(values: Array, element: Element, mode: str = "nearest_even") -> Array:
    """Floats of any type as `element`, rounded once."""
    # ml_dtypes goes through float32, so it would round a float64 twice.
    is_native = element in (F16, F32) or (element is BF16 and values.dtype != np.float64)
    if element is not F64 and not (is_native and mode == "nearest_even"):
        assert element.format is not None
        values = _round_to_format(values.astype(np.float64), element.format, mode)
    return values.astype(dtype_of(element), copy=False)


def round_exact(exact: Exact, element: Element, mode: str) -> Array:
    """Rounds once, in the given mode."""
    if element is not F64:
        return round_float(_to_odd(exact), element, mode)
    nearest, error = exact
    if mode == "nearest_even":
        return nearest
    if mode == "zero":
        return np.where(np.sign(error) * np.sign(nearest) < 0, np.nextafter(nearest, 0), nearest)
    direction = math.inf if mode == "positive_inf" else -math.inf
    return np.where(error * direction > 0, np.nextafter(nearest, direction), nearest)


def exact_sum(lhs: Array, rhs: Array) -> Exact:
    """Knuth's two-sum, whose error is exact unless the sum overflows."""
    total = lhs + rhs
    from_rhs = total - lhs
    return Exact(total, (lhs - (total - from_rhs)) + (rhs - from_rhs))


def fma(lhs: Array, rhs: Array, addend: Array, element: Element, mode: str) -> Array:
    """`lhs * rhs + addend`, rounded once. The operands are `float64` that `element` holds."""
    if mode == "negative_inf":  # Only in this mode does x - x give -0.
        return -fma(-lhs, rhs, -addend, element, "positive_inf")
    exact = _wide_fma(lhs, rhs, addend) if element is F64 else exact_sum(lhs * rhs, addend)
    return round_exact(exact, element, mode)


def divide(lhs: Array, rhs: Array, element: Element, mode: str) -> Array:
    """The quotient, rounded once, in the given mode."""
    quotient = lhs / rhs
    if element is not F64:  # An inexact quotient is too far from any narrow float to round to it.
        return round_float(quotient, element, mode)
    error = _sign(_wide_fma(-quotient, rhs, lhs)) * np.sign(rhs)
    return round_exact(Exact(quotient, error), element, mode)


def square_root(source: Array, element: Element, mode: str) -> Array:
    """The root, rounded once, in the given mode."""
    root = np.sqrt(source)
    if element is not F64:
        return round_float(root, element, mode)
    return round_exact(Exact(root, _sign(_wide_fma(-root, root, source))), element, mode)


def _round_to_format(values: Array, form: FloatFormat, mode: str) -> Array:
    if not form.has_sign:
        values = np.maximum(np.abs(values), form.smallest)
    step = np.maximum(np.frexp(values)[1] - 1, form.min_exponent) - form.mantissa_bits
    rounded: Array = np.ldexp(TO_INTEGER[mode](np.ldexp(values, -step)), step)
    reaches_up = not form.saturates and mode not in ("zero", "negative_inf")
    reaches_down = not form.saturates and mode not in ("zero", "positive_inf")
    rounded = np.where(rounded > form.largest, np.inf if reaches_up else form.largest, rounded)
    rounded = np.where(rounded < -form.largest, -np.inf if reaches_down else -form.largest, rounded)
    if not form.saturates:
        rounded = np.where(np.isinf(values), values, rounded)
    return rounded if form.has_nan else np.where(np.isnan(values), form.largest, rounded)


def _to_odd(exact: Exact) -> Array:
    """The neighbour with an odd last bit, if inexact: it rounds again as the true value would."""
    nearest, error = exact
    is_inexact = np.abs(error) > 0
    overshot = is_inexact & ((error < 0) != (nearest < 0))
    odd: Array = (nearest.view(np.int64) - overshot) | is_inexact
    return odd.view(np.float64)


def _sign(exact: Exact) -> Array:
    sign: Array = np.sign(np.where(exact.nearest == 0, exact.error, exact.nearest))
    return sign


def _wide_fma(lhs: Array, rhs: Array, addend: Array) -> Exact:
    """Boldo and Melquiond's emulation; fractions where its steps could overflow or underflow."""
    lhs, rhs, addend = np.broadcast_arrays(lhs, rhs, addend)
    product = lhs * rhs
    (a, b), (c, d) = _halves(lhs), _halves(rhs)
    total, lost = exact_sum(addend, product)
    rest = _to_odd(exact_sum(lost, ((a * c - product) + a * d + b * c) + b * d))
    nearest, error = exact_sum(total, rest)

    has_product = np.isfinite(lhs) & np.isfinite(rhs) & (lhs != 0) & (rhs != 0)
    is_general = has_product & np.isfinite(addend)
    nearest = np.where(is_general, nearest, np.where(has_product, addend, product + addend))
    error = np.where(is_general, error, 0.0)
    is_extreme = is_general & ((np.abs(product) < 2.0**-900) | ~np.isfinite(error))
    for at in zip(*np.nonzero(is_extreme)):
        true = Fraction(lhs[at]) * Fraction(rhs[at]) + Fraction(addend[at])
        nearest[at], error[at] = _round_fraction(true)
    return Exact(nearest, error)


def _halves(values: Array) -> tuple[Array, Array]:
    """Veltkamp's split into two floats of 26 bits, whose products are exact."""
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _round_fraction(true: Fraction) -> tuple[float, float]:
    try:
        nearest = float(true)
    except OverflowError:
        nearest = math.inf if true > 0 else -math.inf
    return nearest, (true > nearest) - (true < nearest)
