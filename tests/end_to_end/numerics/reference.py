"""What results should be, from NumPy and from exact fractions. Nothing here imports Tilery."""

import math
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

SIGNED = ("i8", "i16", "i32", "i64")
INTEGERS = (*SIGNED, "u8", "u16", "u32", "u64")
FLOATS = ("f16", "bf16", "f32", "f64")
NARROW_FLOATS = ("f8e4m3fn", "f8e5m2", "f8e8m0fnu", "f4e2m1fn")
if hasattr(ml_dtypes, "float8_e5m3fnu"):  # since 0.7
    NARROW_FLOATS += ("f8e5m3fnu",)
ALL_FLOATS = (*FLOATS, "tf32", *NARROW_FLOATS)
ALL_INTEGERS = (*INTEGERS, "i4", "bool")
TYPES = (*ALL_FLOATS, *ALL_INTEGERS)

DTYPES = {
    **{
        name: np.dtype(f"{name[0]}{int(name[1:]) // 8}")
        for name in (*INTEGERS, "f16", "f32", "f64")
    },
    "bool": np.dtype(bool),
    "i4": np.dtype(np.int8),
    "tf32": np.dtype(np.float32),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{name: np.dtype(getattr(ml_dtypes, f"float{name[1]}_{name[2:]}")) for name in NARROW_FLOATS},
}
MODES = {
    "NearestEven": round,
    "Zero": math.trunc,
    "PositiveInf": math.ceil,
    "NegativeInf": math.floor,
}
CONVERSION_MODES = {
    **MODES,
    "NearestAway": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
}


def width(name):
    return {"bool": 1, "i4": 4, "f4e2m1fn": 4}.get(name, 8 * DTYPES[name].itemsize)


def limits(name):
    bits = width(name)
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if name[0] == "i" else (0, 2**bits - 1)


@cache
def float_format(name):
    """Mantissa bits, the least normal exponent, and the largest value."""
    if name == "tf32":
        return 10, -126, (2 - 2**-10) * 2.0**127
    info = ml_dtypes.finfo(DTYPES[name])
    return info.nmant, info.minexp, float(info.max)


def wrapped(numbers, name):
    low, high = limits(name)
    return np.array([(int(n) - low) % (high - low + 1) + low for n in numbers], DTYPES[name])


def rounded(true, name, mode="NearestEven"):
    """An int, a float or a fraction, as the float type holds it."""
    mantissa, least, largest = float_format(name)
    if true != true:
        return largest if name == "f4e2m1fn" else math.nan
    if name == "f8e8m0fnu":
        true = max(abs(true), 2.0**least)
    if name == "f8e5m3fnu":
        true = abs(true)
    if true == 0 or (abs(true) == math.inf and name not in NARROW_FLOATS):
        return float(true)
    sign, size = (1 if true > 0 else -1), Fraction(min(abs(true), 2**1025))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    step = Fraction(2) ** (max(exponent, least) - mantissa)
    size = abs(CONVERSION_MODES[mode](sign * size / step)) * step
    if size <= largest:
        return math.copysign(size, sign)
    outward = ("NearestEven", "NearestAway", "PositiveInf" if sign > 0 else "NegativeInf")
    return sign * (math.inf if mode in outward and name not in NARROW_FLOATS else largest)


def saturated(number, name, mode="Zero"):
    low, high = limits(name)
    return 0 if number != number else MODES[mode](min(max(number, low), high))


def numbers(array):
    return (array if array.dtype.kind in "iub" else array.astype(np.float64)).tolist()


def converted(array, source, result, mode=None):
    if result in ALL_FLOATS:
        return np.array([rounded(n, result, mode or "NearestEven") for n in numbers(array)])
    if source in ALL_FLOATS:
        return wrapped([saturated(n, result, mode or "Zero") for n in numbers(array)], result)
    return wrapped(numbers(array), result)


def flushed(array):
    return np.where(np.abs(array) < 2.0**-126, np.copysign(0, array), array)


def _root(square):
    """Not the root, but between the same two floats as it."""
    scaled = square * 4**1200
    whole = math.isqrt(int(scaled))
    return Fraction(2 * whole + (whole * whole != scaled), 2**1201)


_EXACT = {
    "addf": (np.add, lambda a, b: a + b),
    "subf": (np.subtract, lambda a, b: a - b),
    "mulf": (np.multiply, lambda a, b: a * b),
    "divf": (np.divide, lambda a, b: a / b if b else None),
    "sqrt": (np.sqrt, lambda a: _root(a) if a >= 0 else None),
    "fma": (
        lambda a, b, c: np.where(np.isfinite(a) & np.isfinite(b) & np.isinf(c), c, a * b + c),
        lambda a, b, c: a * b + c,
    ),
}


def correctly_rounded(op, name, mode, *arrays):
    """NumPy decides the infinities, NaNs and zeros; fractions decide the rest."""
    with_numpy, with_fractions = _EXACT[op]
    arrays = [array.astype(np.float64) for array in arrays]
    if mode == "NearestEven" and op != "fma":
        return with_numpy(*arrays).astype(DTYPES[name])
    if mode == "NegativeInf" and op in ("addf", "subf", "fma"):  # Here alone x - x is -0.
        negated = [array if op == "fma" and k == 0 else -array for k, array in enumerate(arrays)]
        return -correctly_rounded(op, name, "PositiveInf", *negated)
    results = with_numpy(*arrays)
    for lane, operands in enumerate(zip(*(array.tolist() for array in arrays))):
        if all(map(math.isfinite, operands)) and (true := with_fractions(*map(Fraction, operands))):
            results[lane] = rounded(true, name, mode)
    return results


def correctly_rounded_and_flushed(op, mode, *arrays):
    """A result is flushed if, rounded as though exponents had no limit, it is below normal."""
    arrays = [flushed(array) for array in arrays]
    results = flushed(correctly_rounded(op, "f32", mode, *arrays))
    for lane in np.flatnonzero(np.abs(results) == 2.0**-126):
        true = _EXACT[op][1](*(Fraction(array[lane].item()) for array in arrays))
        results[lane] *= abs(rounded(true * 2**126, "f32", mode)) >= 1
    return results


def extreme(pick, a, b, propagate_nan=False):
    """`pick` is Python's `max` or `min`."""

    def lane(*both):
        ordered = [x for x in both if x == x]
        if len(ordered) < (2 if propagate_nan else 1):
            return math.nan
        return pick(ordered, key=lambda x: (x, math.copysign(1, x)))

    return np.array([lane(*both) for both in zip(numbers(a), numbers(b))])


def edges(name):
    """The values of a type where mistakes live."""
    if name in ALL_INTEGERS:
        low, high = limits(name)
        values = [0, 1, 2, 3, 7, -1, -2, -7, low, low + 1, high, high - 1, high // 2, high // 2 + 1]
        return np.unique(wrapped([*values, width(name) - 1, width(name), width(name) + 1], name))
    mantissa, least, largest = float_format(name)
    tiny, ulp = 2.0**least, 2.0**-mantissa
    signed = [0.0, math.inf, largest, tiny, tiny * ulp, 1.0]
    values = [*signed, *(-x for x in signed), math.nan, tiny * (1 - ulp), tiny * (1 + ulp)]
    values += [1 + ulp, 1 - ulp, 1 - ulp / 2]
    return np.array([rounded(x, name) for x in (*values, 0.5, 3.0, -2.5)]).astype(DTYPES[name])


def random(name, count, rng):
    """Half are any bits, and half are of everyday size."""
    if name in ALL_INTEGERS:
        return wrapped(rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count), name)
    _, least, largest = float_format(name)
    wide = rng.uniform(1, 2, count) * 2.0 ** rng.integers(least - 2, math.frexp(largest)[1], count)
    values = np.where(np.arange(count) % 2, wide, rng.exponential(2, count))
    values *= rng.choice([-1, 1], count)
    return np.array([rounded(x, name) for x in values.tolist()]).astype(DTYPES[name])


def operands(name, count, rng):
    """Three arrays. The first two hold every pair of edge values; then come random ones."""
    special = edges(name)
    a, b = (grid.reshape(-1) for grid in np.meshgrid(special, special))
    sides = (a, b, rng.choice(special, len(a)))
    return [np.concatenate([side, random(name, count - len(a), rng)]) for side in sides]


def conversion_operands(name, count, rng):
    """Every value of a byte or less; else the edges and ties of all the types, and beside them."""
    if width(name) <= 8:
        codes = (np.arange(count) % 2 ** width(name)).astype(np.uint8)
        return codes.view(DTYPES[name]) if name in ALL_FLOATS else wrapped(codes, name)
    marks = [0.5, 1.5, 2.5, *(2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64))]
    for other in ALL_FLOATS[:3] + ALL_FLOATS[4:]:
        mantissa, least, largest = float_format(other)
        half_ulp, top = 2.0 ** (-mantissa - 1), 2.0 ** (math.frexp(largest)[1] - 1)
        marks += [largest + top * half_ulp, 2.0**least * half_ulp, 2.0**least * (1 + half_ulp)]
        marks += [2.0 ** (width(name) - 2) * (1 + half_ulp)] if name in INTEGERS else []
        marks += [1 + half_ulp, 1 + 3 * half_ulp] if name in ALL_FLOATS else []
    if name in INTEGERS:
        values = [int(x) + offset for x in marks if 1 < x <= 2**64 for offset in (-1, 0, 1)]
        near = wrapped([*values, *(-x for x in values)], name)
    else:
        nudge = Fraction(1, 2**80)
        sides = ((0, "NearestEven"), (-nudge, "Zero"), (nudge, "PositiveInf"))
        values = [rounded(Fraction(x) * (1 + by), name, mode) for x in marks for by, mode in sides]
        near = np.array([*values, *(-x for x in values)]).astype(DTYPES[name])
    return np.concatenate([edges(name), near, random(name, count, rng)])[:count]


def wrong_lanes(found, wanted, name, ulps=0):
    """Floats must match in NaNs and in the sign of zero, and lie within `ulps` of `wanted`
    once that is rounded."""
    if name not in ALL_FLOATS:
        return found != wanted
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    is_same = (found == wanted) & (np.signbit(found) == np.signbit(wanted))
    is_right = is_same | (np.isnan(found) & np.isnan(wanted))
    if ulps:
        mantissa, least, largest = float_format(name)
        # An infinity stands for everything past the largest value.
        near, true = (np.clip(values, -largest, largest) for values in (found, wanted))
        ulp = np.ldexp(1.0, np.maximum(np.frexp(true)[1] - 1, least) - mantissa)
        may_differ = np.isfinite(wanted) & (wanted != 0)
        is_right |= may_differ & (np.abs(near - np.rint(true / ulp) * ulp) <= ulps * ulp)
    return ~is_right
