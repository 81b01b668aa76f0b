"""Every builtin that computes or moves elements, for each type that it takes, with its reference.

An expression sees tiles `a`, `b` and `c`, which hold every pair of edge values, and `v`, which
holds the values that conversions get wrong. Its reference takes NumPy arrays of the same names.
"""

import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial

import numpy as np

from end_to_end.numerics import reference as ref
from end_to_end.numerics.reference import ALL_FLOATS, DTYPES, FLOATS, INTEGERS, MODES, TYPES

LANES = 256
"""In a tile, whose shape is `[LANES]`."""

ULPS = {
    # 16 bits, f32, f64: the farthest from the correctly rounded result, as docs/numerics.md says.
    "exp": (1, 2, 2),
    "exp2": (1, 2, 2),
    "log": (1, 5, 2),
    "log2": (1, 4, 2),
    "log1p": (1, 5, 2),
    "erf": (1, 2, 2),
    "erfc": (1, 4, 5),
    "rsqrt": (1, 2, 2),
    "tanh": (1, 2, 2),
    "sin": (1, 2, 2),
    "cos": (1, 2, 2),
    "tan": (1, 3, 3),
    "sinh": (1, 3, 3),
    "cosh": (1, 2, 2),
    "pow": (1, 4, 3),
    "atan2": (1, 3, 3),
    "divf": (1, 2, 0),
    "sqrt": (1, 1, 0),
}
RELATIONS = {
    "Equal": ("eq", "=="),
    "NotEqual": ("ne", "!="),
    "LessThan": ("lt", "<"),
    "LessThanOrEqual": ("le", "<="),
    "GreaterThan": ("gt", ">"),
    "GreaterThanOrEqual": ("ge", ">="),
}


@dataclass(frozen=True)
class Case:
    expression: str
    reference: Callable
    result: str
    ulps: int = 0
    form: str = "tile"
    """`tile` and `scalar` work lane by lane; `whole` looks across a tile."""

    def expected(self, arrays):
        parameters = inspect.signature(self.reference).parameters.values()
        names = [p.name for p in parameters if p.default is p.empty]
        with np.errstate(all="ignore"):
            return np.asarray(self.reference(*(arrays[name] for name in names))).reshape(-1)


@cache
def cases(name):
    families = [_conversions, _moves]
    families += [_floats, _functions, _comparisons, _float_folds] if name in FLOATS else []
    families += [_integers, _integer_folds] if name in INTEGERS else []
    families += [_bits, _comparisons] if name in (*INTEGERS, "bool") else []
    return [
        Case(expression, reference, **{"result": name, **dict(*options)})
        for family in families
        for expression, reference, *options in family(name)
    ]


SCALAR, WHOLE, MASK = {"form": "scalar"}, {"form": "whole"}, {"result": "bool"}


def _taking(arity, function):
    """The function, with parameters named after the first operands."""
    return (lambda a: function(a), lambda a, b: function(a, b), lambda a, b, c: function(a, b, c))[
        arity - 1
    ]


def _with_ftz(name, arity, function):
    yield "ftz::Disabled", _taking(arity, function)
    if name == "f32":
        flushing = lambda *arrays: ref.flushed(function(*map(ref.flushed, arrays)))  # noqa: E731
        yield "ftz::Enabled", _taking(arity, flushing)


def _operator(symbol, reference):
    yield f"a {symbol} b", reference
    yield f"a {symbol} b", reference, SCALAR


def _whole_numbers(array, mode):
    to_integer = ref.CONVERSION_MODES[mode]
    return [
        math.copysign(to_integer(Fraction(x)), x) if math.isfinite(x) else x
        for x in ref.numbers(array)
    ]


def _floats(name):
    arities = {"addf": 2, "subf": 2, "mulf": 2, "divf": 2, "fma": 3, "sqrt": 1}
    for op, arity in arities.items():
        for mode in MODES:
            call = f"{op}({', '.join('abc'[:arity])}, rounding::{mode}"
            exact = partial(ref.correctly_rounded, op, name, mode)
            yield f"{call}, ftz::Disabled)", _taking(arity, exact)
            if name == "f32":
                flushing = partial(ref.correctly_rounded_and_flushed, op, mode)
                yield f"{call}, ftz::Enabled)", _taking(arity, flushing)
    for symbol, function in zip("+-*/%", (np.add, np.subtract, np.multiply, np.divide, np.fmod)):
        yield from _operator(symbol, _taking(2, function))
    yield "remf(a, b)", _taking(2, np.fmod)
    for op, function in {
        "negf": np.negative,
        "absf": np.abs,
        "ceil": np.ceil,
        "floor": np.floor,
    }.items():
        yield f"{op}(a)", _taking(1, function)
    yield "round(v)", lambda v: _whole_numbers(v, "NearestAway")
    yield "v.round_ties_even()", lambda v: _whole_numbers(v, "NearestEven")
    yield "v.trunc()", lambda v: _whole_numbers(v, "Zero"), SCALAR
    yield "-a", lambda a: -a
    yield "-a", lambda a: -a, SCALAR
    for pick in (max, min):
        op = pick.__name__
        for nan in ("Disabled", "Enabled"):
            exact = partial(ref.extreme, pick, propagate_nan=nan == "Enabled")
            for ftz, reference in _with_ftz(name, 2, exact):
                yield f"{op}f(a, b, nan::{nan}, {ftz})", reference
        yield f"{op}_tile(a, b)", _taking(2, partial(ref.extreme, pick))
        yield f"{op}(a, b)", _taking(2, partial(ref.extreme, pick)), SCALAR


def _functions(name):
    def within(op):
        return {"ulps": ULPS[op][{16: 0, 32: 1, 64: 2}[ref.width(name)]]}

    def in_doubles(function):
        return lambda *arrays: function(*(array.astype(np.float64) for array in arrays))

    for op in ("exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
        yield f"{op}(a)", _taking(1, in_doubles(getattr(np, op))), within(op)
    for op, function in {"log1p": np.log1p, "erf": math.erf, "erfc": math.erfc}.items():
        yield f"{op}(a)", _taking(1, in_doubles(np.vectorize(function))), within(op)
    for op, function in {"pow": np.power, "atan2": np.arctan2}.items():
        yield f"{op}(a, b)", _taking(2, in_doubles(function)), within(op)
    yield "true_div(a, b)", _taking(2, in_doubles(np.divide)), within("divf")
    with_markers = [
        ("exp2", "a", np.exp2),
        ("rsqrt", "a", lambda a: 1 / np.sqrt(a)),
        ("sqrt", "a, rounding::Approx", np.sqrt),
        ("divf", "a, b, rounding::Approx", np.divide),
        ("divf", "a, b, rounding::Full", np.divide),
    ]
    for op, arguments, function in with_markers:
        for ftz, reference in _with_ftz(name, 1 + (op == "divf"), in_doubles(function)):
            yield f"{op}({arguments}, {ftz})", reference, within(op)


def _comparisons(name):
    for predicate, (short, symbol) in RELATIONS.items():
        holds = getattr(operator, short)
        yield f"{short}_tile(a, b)", _taking(2, holds), MASK
        yield f"a {symbol} b", _taking(2, holds), MASK | SCALAR
        if name not in FLOATS:
            yield f"cmpi(a, b, predicate::{predicate})", _taking(2, holds), MASK
            continue
        for ordering in ("Ordered", "Unordered"):

            def reference(a, b, holds=holds, ordering=ordering):
                return np.where(np.isnan(a) | np.isnan(b), ordering == "Unordered", holds(a, b))

            yield f"cmpf(a, b, predicate::{predicate}, cmp_ordering::{ordering})", reference, MASK


def _integers(name):
    bits = ref.width(name)

    def by_lane(function):
        return lambda a, b: ref.wrapped(map(function, a.tolist(), b.tolist()), name)

    def quotient(mode):
        return by_lane(lambda x, y: MODES[mode](Fraction(x, y)) if y else 0)

    remainder = by_lane(lambda x, y: x - y * math.trunc(Fraction(x, y)) if y else x)
    for symbol, call, reference in (
        ("+", "addi(a, b, overflow::None)", _taking(2, np.add)),
        ("-", "subi(a, b, overflow::None)", _taking(2, np.subtract)),
        ("*", "muli(a, b, overflow::None)", _taking(2, np.multiply)),
        ("/", "divi(a, b, rounding::Zero)", quotient("Zero")),
        ("%", "remi(a, b)", remainder),
        ("<<", "shli(a, b, overflow::None)", lambda a, b: a << b % bits),
        (">>", "shri(a, b)", lambda a, b: a >> b % bits),
    ):
        yield call, reference
        yield from _operator(symbol, reference)
    for mode in ("PositiveInf", "NegativeInf"):
        yield f"divi(a, b, rounding::{mode})", quotient(mode)
    yield "ceil_div(a, b)", quotient("PositiveInf"), SCALAR
    # A known divisor takes another path.
    for divisor in (0, 7, 8, *ref.limits(name), -1 if name[0] == "i" else 1):
        known = f"constant({divisor}{name}, a.shape())"

        def by_known(function, divisor=divisor):
            return lambda a: function(a, np.full_like(a, divisor))

        yield f"remi(a, {known})", by_known(remainder)
        for mode in ("Zero", "PositiveInf", "NegativeInf"):
            yield f"divi(a, {known}, rounding::{mode})", by_known(quotient(mode))
    yield "mulhii(a, b)", by_lane(lambda x, y: (x % 2**bits) * (y % 2**bits) >> bits)
    yield "negi(a, overflow::None)", lambda a: -a
    yield "absi(a)", lambda a: np.abs(a)
    if name[0] == "i":
        yield "-a", lambda a: -a, SCALAR
    for op, function in {"max": np.maximum, "min": np.minimum}.items():
        yield f"{op}i(a, b)", _taking(2, function)
        yield f"{op}_tile(a, b)", _taking(2, function)
        yield f"{op}(a, b)", _taking(2, function), SCALAR


def _bits(_):
    for symbol, op in zip("&|^", ("and", "or", "xor")):
        reference = _taking(2, getattr(np, f"bitwise_{op}"))
        yield f"{op}i(a, b)", reference
        yield from _operator(symbol, reference)
    yield "noti(a)", lambda a: ~a
    yield "!a", lambda a: ~a, SCALAR


def _conversions(name):
    def to(result, mode=None):
        return lambda v: ref.converted(v, name, result, mode)

    for result in TYPES:
        typed, is_float = {"result": result}, (name in ALL_FLOATS, result in ALL_FLOATS)
        if result == name or (is_float == (True, False) and result not in INTEGERS):
            continue
        if result != "bool":
            yield "convert_tile(v)", to(result), typed
        if name in (*FLOATS, *INTEGERS) and result in (*FLOATS, *INTEGERS):
            yield "convert_scalar(v)", to(result), typed | SCALAR
            yield f"v as {result}", to(result), typed | SCALAR
        if any(is_float):
            op = "to".join("f" if flag else "i" for flag in is_float)
            for mode in ref.CONVERSION_MODES if op == "ftof" else MODES:
                yield f"{op}(v, rounding::{mode})", to(result, mode), typed
        elif ref.width(name) != ref.width(result):
            widens = ref.width(name) < ref.width(result)
            yield "exti(v)" if widens else "trunci(v, overflow::None)", to(result), typed
        if ref.width(name) == ref.width(result) >= 8:

            def same_bits(v, result=result):
                return v.view(DTYPES[result])

            yield "bitcast(v)", same_bits, typed | WHOLE


def _rows(tile, columns):
    return f"{tile}.reshape(const_shape![{LANES // columns}, {columns}])"


def _flat(tile):
    return f"{tile}.reshape(const_shape![{LANES}])"


def _moves(name):
    half, index = f"Tile<{name}, {{ [{LANES // 2}] }}>", "scalar_to_tile({}i32)".format
    one = f"Tile<{name}, {{ [1] }}>"
    cube = f"a.reshape(const_shape![2, 8, {LANES // 16}])"
    permuted = f"Tile<{name}, {{ [{LANES // 16}, 2, 8] }}>"
    lanes = f"let i: Tile<i32, {{ [{LANES}] }}> = iota(a.shape());"
    moves = {
        _flat(f"{_rows('a', 8)}.transpose()"): lambda a: a.reshape(-1, LANES // 8, 8).swapaxes(
            1, 2
        ),
        f"{{ let t: {permuted} = permute({cube}, const_array![2, 0, 1]); {_flat('t')} }}": (
            lambda a: a.reshape(-1, 2, 8, LANES // 16).transpose(0, 3, 1, 2)
        ),
        f"{{ let x: {half} = extract(a, [{index(1)}]); let y: {half} = extract(b, [{index(0)}]);"
        " cat(x, y, 0) }": lambda a, b: np.hstack(
            [a.reshape(-1, LANES)[:, LANES // 2 :], b.reshape(-1, LANES)[:, : LANES // 2]]
        ),
        f"{{ let x: {one} = extract(v, [{index(5)}]); x.broadcast(a.shape()) }}": (
            lambda v: v[5::LANES].repeat(LANES)
        ),
        f"{{ {lanes} select(eq_tile(i & 1, i & 0), a, b) }}": (
            lambda a, b: np.where(np.arange(len(a)) % 2, b, a)
        ),
    }
    if name in INTEGERS:
        moves["iota(a.shape())"] = lambda a: ref.wrapped(np.arange(len(a)) % LANES, name)
    for expression, reference in moves.items():
        yield expression, reference, WHOLE
    if name != "bool":
        size = LANES * ref.width(name) // 8
        packed = f"let p: Tile<u8, {{ [{size}] }}> = pack(v);"
        yield f"{{ {packed} unpack(p) }}", lambda v: v, WHOLE
        if size >= LANES:
            first = f"{{ {packed} extract(p, [{index(0)}]) }}"
            yield (
                first,
                lambda v: v.view("u1").reshape(-1, size)[:, :LANES],
                WHOLE | {"result": "u8"},
            )
        else:

            def nibbles(v):
                both = (v.view("u1") & 15).reshape(-1, size, 2)
                return np.tile(both[..., 0] | both[..., 1] << 4, 2)

            yield f"{{ {packed} cat(p, p, 0) }}", nibbles, WHOLE | {"result": "u8"}


def _folds(name, columns, reductions, scans):
    """Each reduction and scan runs along the rows of `v`, cut to `columns`."""
    rows = LANES // columns

    def running(combine, v, direction=1):
        items = list(v.reshape(-1, columns).T[::direction])
        for k in range(1, columns):
            items[k] = combine(items[k - 1], items[k])
        return np.stack(items[::direction], axis=1)

    for op, combine in reductions.items():
        reduced = f"let r: Tile<{name}, {{ [{rows}] }}> = reduce_{op}({_rows('v', columns)}, 1);"
        spread = f"r.reshape(const_shape![{rows}, 1]).broadcast(const_shape![{rows}, {columns}])"

        def reference(v, combine=combine):
            return running(combine, v)[:, -1].repeat(columns)

        yield f"{{ {reduced} {_flat(spread)} }}", reference, WHOLE
    for call, combine in scans.items():
        for marker, direction in (("Forward", 1), ("Reverse", -1)):
            arguments = f"{_rows('v', columns)}, 1, reverse::{marker}, {name}::ZERO"
            yield (
                _flat(call.format(arguments)),
                partial(running, combine, direction=direction),
                WHOLE,
            )


def _float_folds(name):
    # Rows of two have only one order to be summed in.
    yield from _folds(name, 2, {"sum": np.add, "prod": np.multiply}, {"scan_sum({})": np.add})
    extremes = {pick.__name__: partial(ref.extreme, pick) for pick in (max, min)}
    yield from _folds(name, 64, extremes, {"scan({}, |x, y| max(x, y))": extremes["max"]})


def _integer_folds(name):
    reductions = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    last_nonzero = "scan({}, |x, y| if y == 0 {{ x }} else {{ y }})"
    scans = {"scan_sum({})": np.add, last_nonzero: lambda x, y: np.where(y == 0, x, y)}
    yield from _folds(name, 64, reductions, scans)
    whole = (
        "{ let r = reduce(v, 0, 0, |x, y| x ^ y); r.reshape(const_shape![1]).broadcast(v.shape()) }"
    )
    yield whole, lambda v: np.bitwise_xor.reduce(v.reshape(-1, LANES), 1).repeat(LANES), WHOLE
