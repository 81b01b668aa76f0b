"""Transcendental functions of one `f32`, as short sequences with no branch.

The hardware's `ex2` and `lg2` are accurate to about 2^-22, but only relative to a result that is
not small. Each sequence adds what keeps it within a few ulp everywhere. Polynomials are minimax
fits of the relative error, listed from the constant term up.
"""

import math
from collections.abc import Sequence

from mlir import ir

from tilery.compiler.lowering.emitter import Emitter
from tilery.compiler.lowering.registers import (
    Operand,
    call,
    cast,
    compare,
    kind_of,
    llvm,
    ptx,
    select,
)
from tilery.dialect.elements import F32

_LOG2_E = F32.fit(math.log2(math.e))
_LOG2_E_REST = math.log2(math.e) - _LOG2_E

_MOST_INLINED = 16
"""Copies of a library function for one op. Each costs milliseconds to compile; a call does not."""

# (log(1 + u) - u) / u^2 and log2(1 + u) / u, where |log2(1 + u)| < 0.5.
_LOG_NEAR_ONE = (
    *(-0.4999999, 0.33333948, -0.25001785, 0.19962157),
    *(-0.1657003, 0.14916763, -0.14309868, 0.087405376),
)
_LOG2_NEAR_ONE = (
    *(1.442695, -0.7213474, 0.480909, -0.36070052, 0.28795245),
    *(-0.23901615, 0.21549211, -0.20678112, 0.12580463),
)
# (tanh(x) / x - 1) / x^2 in x^2, where |x| < 0.6.
_TANH_NEAR_ZERO = (-0.33332598, 0.13313127, -0.05221223, 0.0156132)
# erf(x) / x - 1 in x^2, where |x| < 1; and log2(erfc(x)) in x - 1, from there to 4.
_ERF_NEAR_ZERO = (
    *(0.12837917, -0.37612626, 0.112835854, -0.026853811),
    *(0.005188325, -0.0008010169, 7.8537756e-05),
)
_LOG2_ERFC = (-2.668417, -3.8072064, -1.2165842, -0.05896571, 0.01273917, -0.0015438239)


def _fma(emit: Emitter, lhs: ir.Value, rhs: Operand, addend: Operand) -> ir.Value:
    return llvm(emit, "intr.fma", lhs, rhs, addend)


def _polynomial(emit: Emitter, x: ir.Value, coefficients: Sequence[float]) -> ir.Value:
    total: Operand = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(emit, x, total, coefficient)
    return total


def exp(emit: Emitter, x: ir.Value) -> ir.Value:
    """2^n * 2^(x log2(e) - n), for a nearby integer n from -126 to 126.

    `ex2` alone would lose as many bits as `x log2(e)` has before the point. The last product
    overflows, or fades into the subnormals, just as the true result does.
    """
    share = ptx(emit, "fma.rn.sat.f32", x, _LOG2_E / 252, 0.5)
    # Floats of this size are integers; the low bits of this one are the exponent field of 2^n.
    biased = ptx(emit, "fma.rm.f32", share, 252.0, 1.5 * 2**23 + 1)
    minus_n = llvm(emit, "fsub", emit.constant(1.5 * 2**23 + 127, "f32"), biased)
    rest = _fma(emit, x, _LOG2_E_REST, _fma(emit, x, _LOG2_E, minus_n))
    exponent = llvm(emit, "shl", cast(emit, "bitcast", biased, "i32"), 23)
    power = cast(emit, "bitcast", exponent, "f32")
    return llvm(emit, "fmul", ptx(emit, "ex2.approx.ftz.f32", rest), power)


def log(emit: Emitter, x: ir.Value) -> ir.Value:
    """The natural logarithm of an `f32`."""
    rough, u = ptx(emit, "lg2.approx.f32", x), llvm(emit, "fsub", x, 1.0)
    far = llvm(emit, "fmul", rough, math.log(2))
    return select(emit, _is_within(emit, rough, 0.5), _log_near_one(emit, u), far)


def _log_near_one(emit: Emitter, u: ir.Value) -> ir.Value:
    return _fma(emit, llvm(emit, "fmul", _polynomial(emit, u, _LOG_NEAR_ONE), u), u, u)


def log1p(emit: Emitter, x: ir.Value) -> ir.Value:
    """The logarithm of the rounded sum, corrected by what the rounding lost while that matters."""
    total = llvm(emit, "fadd", x, 1.0)
    rough = ptx(emit, "lg2.approx.ftz.f32", total)
    lost = llvm(emit, "fsub", x, llvm(emit, "fsub", total, 1.0))
    share = llvm(emit, "fmul", lost, ptx(emit, "rcp.approx.ftz.f32", total))
    correction = select(emit, _is_within(emit, rough, 8.0), share, emit.constant(0.0, "f32"))
    near = llvm(emit, "intr.copysign", _log_near_one(emit, x), x)
    far = _fma(emit, rough, math.log(2), correction)
    return select(emit, _is_within(emit, rough, 0.5), near, far)


def erf(emit: Emitter, x: ir.Value) -> ir.Value:
    """1 - 2^log2(erfc(x)), away from zero. Past the range of the fit, the exponent only falls."""
    size = llvm(emit, "intr.fabs", x)
    exponent = _polynomial(emit, llvm(emit, "fsub", size, 1.0), _LOG2_ERFC)
    rest = ptx(emit, "ex2.approx.ftz.f32", exponent)
    far = llvm(emit, "fsub", emit.constant(1.0, "f32"), rest)
    near = _fma(emit, _polynomial(emit, llvm(emit, "fmul", x, x), _ERF_NEAR_ZERO), size, size)
    return llvm(emit, "intr.copysign", select(emit, _is_within(emit, x, 1.0), near, far), x)


def log2(emit: Emitter, x: ir.Value) -> ir.Value:
    """The binary logarithm of an `f32`."""
    rough, u = ptx(emit, "lg2.approx.f32", x), llvm(emit, "fsub", x, 1.0)
    near = llvm(emit, "fmul", _polynomial(emit, u, _LOG2_NEAR_ONE), u)
    return select(emit, _is_within(emit, rough, 0.5), near, rough)


def tanh(emit: Emitter, x: ir.Value) -> ir.Value:
    """1 - 2 / (e^2x + 1), away from zero. The hardware's own `tanh` has only 11 good bits."""
    size, square = llvm(emit, "intr.fabs", x), llvm(emit, "fmul", x, x)
    grown = ptx(emit, "ex2.approx.ftz.f32", llvm(emit, "fmul", size, 2 * _LOG2_E))
    far = _fma(emit, ptx(emit, "rcp.approx.ftz.f32", llvm(emit, "fadd", grown, 1.0)), -2.0, 1.0)
    correction = llvm(emit, "fmul", _polynomial(emit, square, _TANH_NEAR_ZERO), square)
    near = _fma(emit, correction, size, size)
    return llvm(emit, "intr.copysign", select(emit, _is_within(emit, x, 0.6), near, far), x)


def from_library(emit: Emitter, name: str, lanes: Sequence[Sequence[ir.Value]]) -> list[ir.Value]:
    """libdevice's function, on `f32` or `f64`, for each set of operands."""
    kind = kind_of(lanes[0][0])
    symbol = f"__nv_{'fmod' if name == 'remf' else name}{'f' if kind == 'f32' else ''}"
    return call_library(emit, symbol, kind, lanes)


def call_library(
    emit: Emitter, symbol: str, result: str, lanes: Sequence[Sequence[ir.Value]]
) -> list[ir.Value]:
    """Calls a function of libdevice."""
    return [call(emit, symbol, result, lane, inline=len(lanes) <= _MOST_INLINED) for lane in lanes]


def _is_within(emit: Emitter, x: ir.Value, limit: float) -> ir.Value:
    return compare(emit, "olt", llvm(emit, "intr.fabs", x), limit)


FULL_PRECISION = {"exp": exp, "log": log, "log2": log2, "log1p": log1p, "tanh": tanh, "erf": erf}

HALF_PRECISION = {
    "exp": lambda emit, x: ptx(emit, "ex2.approx.f32", llvm(emit, "fmul", x, _LOG2_E)),
    "log": lambda emit, x: llvm(emit, "fmul", ptx(emit, "lg2.approx.f32", x), math.log(2)),
    "log2": lambda emit, x: ptx(emit, "lg2.approx.f32", x),
    "tanh": lambda emit, x: ptx(emit, "tanh.approx.f32", x),
}
"""Good enough for an operand and a result of 16 bits, and what `approx` asks for."""
