"""Conversions between element types. `f32` is the hub: any other float but `f64` fits in it.

A value that `f32` cannot hold gets there by rounding to odd (toward zero, then setting the last
bit if anything was lost), so the second rounding gives what a single one would have.

Registers hold the 8- and 4-bit types as their bits in an `i8`. A 4-bit result has its upper bits
clear, and those of a 4-bit operand are ignored.
"""

import math

from mlir import ir

from tilery.compiler.lowering import words
from tilery.compiler.lowering.emitter import Emitter, Values, register_type
from tilery.compiler.lowering.registers import (
    PTX_ROUNDINGS,
    as_vector,
    cast,
    compare,
    elements_of,
    in_pairs,
    llvm,
    ptx,
    select,
)
from tilery.dialect import elements as el
from tilery.dialect.elements import BF16, BOOL, F16, F32, F64, I4, TF32, Element, FloatFormat

_FP8_PAIRS = {el.F8E4M3FN: "e4m3x2", el.F8E5M2: "e5m2x2"}
_E5M2_INFINITY = 0x7C


def constant_register(emit: Emitter, value: float, element: Element) -> ir.Value:
    """A register that holds `value`, which the element type can hold."""
    if element.format is not None and element.bits <= 8:
        value = _code(value, element.format, element.bits)
    elif element is I4:
        value = int(value) & 15
    return emit.constant(value, register_type(element))


def _nan_code(form: FloatFormat) -> int:
    return 0x7F if form.has_sign else 0xFF


def _code(value: float, form: FloatFormat, bits: int) -> int:
    if math.isnan(value):
        return _nan_code(form)
    size = abs(value)
    exponent = math.frexp(max(size, 2.0**form.min_exponent))[1] - 1
    if not form.mantissa_bits:
        return exponent - form.min_exponent
    sign = (math.copysign(1, value) < 0) << bits - 1
    if math.isinf(value):
        return sign | _E5M2_INFINITY
    steps = int(math.ldexp(size, form.mantissa_bits - exponent))
    return sign | (exponent - form.min_exponent << form.mantissa_bits) + steps


def float_to_float(
    emit: Emitter, values: Values, source: Element, result: Element, rounding: str
) -> list[ir.Value]:
    """Rounds once, between any two float types."""
    if source is result:
        return list(values)
    if rounding == "nearest_away":
        return _ties_away(emit, values, source, result)
    if source is F64 and result in (F32, F16):
        opcode = f"cvt.{PTX_ROUNDINGS[rounding]}.{result.name}.f64"
        return [ptx(emit, opcode, value, result=result.mlir) for value in values]
    if source is F64:
        return from_f32(emit, [_double_to_odd(emit, value) for value in values], result, rounding)
    if result is F16 and (direct := _fp8_to_f16(emit, values, source)):
        return direct
    if source is el.F4E2M1FN and result is BF16:
        return in_pairs(values, lambda low, high: _fp4_pair_to_bf16(emit, low, high))
    return from_f32(emit, to_f32(emit, values, source), result, rounding)


def _ties_away(emit: Emitter, values: Values, source: Element, result: Element) -> list[ir.Value]:
    """Setting the last bit moves a tie away from zero, and no other value past one."""
    wide = F64 if source is F64 else F32
    values = values if source is F64 else to_f32(emit, values, source)

    def nudged(value: ir.Value) -> ir.Value:
        bits = llvm(emit, "or", cast(emit, "bitcast", value, f"i{wide.bits}"), 1)
        is_infinite = compare(emit, "oeq", llvm(emit, "intr.fabs", value), math.inf)
        return select(emit, is_infinite, value, cast(emit, "bitcast", bits, wide.mlir))

    if result not in (wide, F64):
        values = [nudged(value) for value in values]
    return float_to_float(emit, values, wide, result, "nearest_even")


def integer_to_float(
    emit: Emitter,
    values: Values,
    source: Element,
    result: Element,
    unsigned: bool,
    rounding: str,
) -> list[ir.Value]:
    """Rounds once, from any integer type."""
    unsigned, bits = unsigned or source is BOOL, max(source.bits, 32)
    integer = f"{'u' if unsigned else 's'}{bits}"
    widened = [extend(emit, value, source, f"i{bits}", unsigned) for value in values]
    is_direct = result in (F32, F64)
    hub = result.mlir if is_direct else "f32"

    def convert(value: ir.Value) -> ir.Value:
        assert result.format is not None
        if is_direct and rounding != "nearest_even":
            return ptx(emit, f"cvt.{PTX_ROUNDINGS[rounding]}.{hub}.{integer}", value, result=hub)
        # Any integer that `f32` would round is past the range of `f16` and of the narrower types.
        if is_direct or source.bits <= 16 or result.format.largest < 2**24:
            return cast(emit, "uitofp" if unsigned else "sitofp", value, hub)
        truncated = ptx(emit, f"cvt.rz.f32.{integer}", value, result="f32")
        back = ptx(emit, f"cvt.rzi.{integer}.f32", truncated, result=f"i{bits}")
        return _mark_inexact(emit, truncated, compare(emit, "ne", back, value))

    floats = [convert(value) for value in widened]
    return floats if is_direct else from_f32(emit, floats, result, rounding)


def float_to_integer(
    emit: Emitter,
    values: Values,
    source: Element,
    result: Element,
    unsigned: bool,
    rounding: str,
) -> list[ir.Value]:
    """Saturates, and takes NaN as 0."""
    bits, hub = max(result.bits, 32), "f64" if source is F64 else "f32"
    opcode = f"cvt.{PTX_ROUNDINGS[rounding]}i.{'u' if unsigned else 's'}{bits}.{hub}"

    def convert(value: ir.Value) -> ir.Value:
        integer = ptx(emit, opcode, value, result=f"i{bits}")
        if source is F64 or bits == 64:  # Only from `f32` to 32 bits does `cvt` take NaN as 0.
            integer = select(emit, is_nan(emit, value), 0, integer)
        if result.bits < bits and unsigned:
            integer = llvm(emit, "intr.umin", integer, (1 << result.bits) - 1)
        elif result.bits < bits:
            lowest, highest = result.limits
            integer = llvm(emit, "intr.smin", llvm(emit, "intr.smax", integer, lowest), highest)
        return cast(emit, "trunc", integer, result.mlir)

    return [convert(value) for value in (values if source is F64 else to_f32(emit, values, source))]


def extend(
    emit: Emitter, value: ir.Value, source: Element, result: str, unsigned: bool
) -> ir.Value:
    """Widens an integer."""
    if source is I4 and unsigned:
        value = llvm(emit, "and", value, 15)
    elif source is I4:
        value = llvm(emit, "ashr", llvm(emit, "shl", value, 4), 4)
    return cast(emit, "zext" if unsigned or source is BOOL else "sext", value, result)


def truncate(emit: Emitter, value: ir.Value, result: Element) -> ir.Value:
    """Keeps an integer's low bits."""
    value = cast(emit, "trunc", value, register_type(result))
    return llvm(emit, "and", value, 15) if result is I4 else value


def to_f32(emit: Emitter, values: Values, source: Element) -> list[ir.Value]:
    """Exact. The source is any float but `f64`."""
    assert source.format is not None
    if source is BF16 and len(values) > 1:
        return in_pairs(values, lambda low, high: _widen_bf16_pair(emit, low, high))
    if widened := _fp8_to_f16(emit, values, source):
        values = widened
    elif source is el.F8E8M0FNU:
        return [_decode_power_of_two(emit, value) for value in values]
    elif source.bits <= 8:
        return [_decode(emit, value, source.format, source.bits) for value in values]
    return [cast(emit, "fpext", value, "f32") for value in values]


def from_f32(
    emit: Emitter, values: Values, result: Element, rounding: str = "nearest_even"
) -> list[ir.Value]:
    """Rounds to any float type."""
    assert result.format is not None
    mode = PTX_ROUNDINGS[rounding]
    if result in (F32, F64):
        return [cast(emit, "fpext", value, result.mlir) for value in values]
    if result in (F16, BF16) and mode in ("rn", "rz") and len(values) > 1:
        opcode, kind = f"cvt.{mode}.{result.name}x2.f32", f"vector<2x{result.mlir}>"
        return in_pairs(
            values, lambda low, high: elements_of(emit, ptx(emit, opcode, high, low, result=kind))
        )
    if result in (F16, BF16) and mode == "rn":
        return [cast(emit, "fptrunc", value, result.mlir) for value in values]
    if result is F16:
        return [ptx(emit, f"cvt.{mode}.f16.f32", value, result="f16") for value in values]
    if result is TF32 and mode == "rn" and emit.target.rounds_to_tf32:
        rounded = (ptx(emit, "cvt.rn.tf32.f32", value, result="i32") for value in values)
        return [cast(emit, "bitcast", word, "f32") for word in rounded]
    if result in (BF16, TF32):
        return [_shorten(emit, value, result, mode) for value in values]
    if result in _FP8_PAIRS and mode == "rn" and emit.target.has_fp8:
        return in_pairs(values, lambda low, high: _f32_pair_to_fp8(emit, low, high, result))
    if result is el.F8E8M0FNU:
        return [_encode_power_of_two(emit, value, mode) for value in values]
    return [_encode(emit, value, result.format, result.bits, mode) for value in values]


def _bits(emit: Emitter, value: ir.Value) -> ir.Value:
    return cast(emit, "bitcast", value, "i32")


def _float(emit: Emitter, bits: ir.Value) -> ir.Value:
    return cast(emit, "bitcast", bits, "f32")


def is_nan(emit: Emitter, value: ir.Value) -> ir.Value:
    """Of a float of 16 bits or more."""
    return compare(emit, "uno", value, value)


def _mark_inexact(emit: Emitter, truncated: ir.Value, is_inexact: ir.Value) -> ir.Value:
    sticky = cast(emit, "zext", is_inexact, "i32")
    return _float(emit, llvm(emit, "or", _bits(emit, truncated), sticky))


def _double_to_odd(emit: Emitter, value: ir.Value) -> ir.Value:
    truncated = ptx(emit, "cvt.rz.f32.f64", value, result="f32")
    is_inexact = compare(emit, "one", cast(emit, "fpext", truncated, "f64"), value)
    return _mark_inexact(emit, truncated, is_inexact)


def _widen_bf16_pair(emit: Emitter, low: ir.Value, high: ir.Value) -> list[ir.Value]:
    """One instruction for each half; `cvt` takes two for the upper one."""
    if pair := emit.recall(("vector", low, high)):
        word = _bits(emit, pair)
        parts = [llvm(emit, "shl", word, 16), llvm(emit, "and", word, 0xFFFF0000)]
    else:
        halves = (cast(emit, "bitcast", half, "i16") for half in (low, high))
        parts = [llvm(emit, "shl", cast(emit, "zext", half, "i32"), 16) for half in halves]
    return [_float(emit, part) for part in parts]


def _fp4_pair_to_bf16(emit: Emitter, low: ir.Value, high: ir.Value) -> list[ir.Value]:
    """As `_decode`. One multiply copies each code to the places of its sign and of its size."""
    codes = llvm(emit, "and", words.side_by_side(emit, low, high, bits=4), 0x000F_000F)
    fields = llvm(emit, "and", llvm(emit, "mul", codes, 1 << 12 | 1 << 6), 0x81C0_81C0)
    scale = emit.constant(2.0**126, "bf16")
    tiny = cast(emit, "bitcast", fields, "vector<2xbf16>")
    return elements_of(emit, llvm(emit, "fmul", tiny, as_vector(emit, scale, scale)))


def _fp8_to_f16(emit: Emitter, values: Values, source: Element) -> list[ir.Value] | None:
    """None unless the source is an fp8 type and this target has a short way."""

    def widen(low: ir.Value, high: ir.Value) -> list[ir.Value]:
        both = cast(emit, "bitcast", as_vector(emit, low, high), "i16")
        opcode = f"cvt.rn.f16x2.{_FP8_PAIRS[source]}"
        return elements_of(emit, ptx(emit, opcode, both, result="vector<2xf16>"))

    if source in _FP8_PAIRS and emit.target.has_fp8:
        return in_pairs(values, widen)
    if source is el.F8E5M2:  # It is the upper byte of an `f16`.
        shifted = (llvm(emit, "shl", cast(emit, "zext", value, "i16"), 8) for value in values)
        return [cast(emit, "bitcast", bits, "f16") for bits in shifted]
    return None


def _f32_pair_to_fp8(
    emit: Emitter, low: ir.Value, high: ir.Value, result: Element
) -> list[ir.Value]:
    both = ptx(emit, f"cvt.rn.satfinite.{_FP8_PAIRS[result]}.f32", high, low, result="i16")
    return elements_of(emit, cast(emit, "bitcast", both, "vector<2xi8>"))


def _shorten(emit: Emitter, value: ir.Value, result: Element, mode: str) -> ir.Value:
    """To `bf16` or `tf32`, which are `f32` without its last bits. A carry reaches the exponent."""
    assert result.format is not None
    dropped, bits = 23 - result.format.mantissa_bits, _bits(emit, value)
    tail = (1 << dropped) - 1
    if mode == "rn":
        is_odd = llvm(emit, "and", llvm(emit, "lshr", bits, dropped), 1)
        bits = llvm(emit, "add", llvm(emit, "add", bits, tail >> 1), is_odd)
    elif mode != "rz":
        grows = compare(emit, "sge" if mode == "rp" else "slt", bits, 0)
        bits = select(emit, grows, llvm(emit, "add", bits, tail), bits)
    bits = llvm(emit, "and", select(emit, is_nan(emit, value), 0x7FFFFFFF, bits), ~tail)
    if result is TF32:
        return _float(emit, bits)
    return cast(emit, "bitcast", cast(emit, "trunc", llvm(emit, "lshr", bits, 16), "i16"), "bf16")


def _decode(emit: Emitter, code: ir.Value, form: FloatFormat, width: int) -> ir.Value:
    """Put in the place of an `f32`'s fields, a code is off by a power of two, subnormal or not."""
    word = cast(emit, "zext", code, "i32")
    size = llvm(emit, "and", word, (1 << width - form.has_sign) - 1)
    sign = llvm(emit, "and", llvm(emit, "shl", word, 32 - width), form.has_sign << 31)
    bits = llvm(emit, "or", llvm(emit, "shl", size, 23 - form.mantissa_bits), sign)
    value = llvm(emit, "fmul", _float(emit, bits), 2.0 ** (126 + form.min_exponent))
    if not form.has_nan:
        return value
    return select(emit, compare(emit, "eq", size, _nan_code(form)), math.nan, value)


def _encode(emit: Emitter, value: ir.Value, form: FloatFormat, width: int, mode: str) -> ir.Value:
    """Adds a power of two so large that the sum's last bit is the format's; then as `_decode`."""
    dropped = 23 - form.mantissa_bits
    value = value if form.has_sign else llvm(emit, "intr.fabs", value)
    # A NaN becomes the largest value, which is right for a format that has no NaN.
    capped = llvm(emit, "intr.minnum", value, form.largest)
    clamped = llvm(emit, "intr.maxnum", capped, -form.largest)
    sign = llvm(emit, "and", _bits(emit, clamped), 1 << 31)
    exponent = llvm(emit, "and", _bits(emit, clamped), 0xFF << 23)
    exponent = llvm(emit, "intr.umax", exponent, 127 + form.min_exponent << 23)
    large = _float(emit, llvm(emit, "or", llvm(emit, "add", exponent, dropped << 23), sign))
    rounded = llvm(emit, "fsub", ptx(emit, f"add.{mode}.f32", clamped, large), large)
    size = llvm(emit, "fmul", llvm(emit, "intr.fabs", rounded), 2.0 ** (-126 - form.min_exponent))
    code = llvm(emit, "lshr", _bits(emit, size), dropped)
    code = llvm(emit, "or", code, llvm(emit, "lshr", sign, 32 - width))
    if form.has_nan:
        code = select(emit, is_nan(emit, value), _nan_code(form), code)
    return cast(emit, "trunc", code, "i8")


def _decode_power_of_two(emit: Emitter, code: ir.Value) -> ir.Value:
    bits = llvm(emit, "intr.umax", llvm(emit, "shl", cast(emit, "zext", code, "i32"), 23), 1 << 22)
    return select(emit, compare(emit, "eq", code, 0xFF), math.nan, _float(emit, bits))


def _encode_power_of_two(emit: Emitter, value: ir.Value, mode: str) -> ir.Value:
    bits = _bits(emit, llvm(emit, "intr.fabs", value))
    bits = llvm(emit, "intr.umin", llvm(emit, "intr.umax", bits, 1 << 22), 254 << 23)
    # From 2^-127 to 2^-126 an `f32` is subnormal: stretch that over exponent 0.
    bits = llvm(emit, "intr.umin", bits, llvm(emit, "sub", llvm(emit, "shl", bits, 1), 1 << 23))
    bits = llvm(emit, "add", bits, {"rn": 1 << 22, "rp": (1 << 23) - 1}.get(mode, 0))
    code = cast(emit, "trunc", llvm(emit, "lshr", bits, 23), "i8")
    return select(emit, is_nan(emit, value), 0xFF, code)
