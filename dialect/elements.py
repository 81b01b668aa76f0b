"""Element types: how each is spelled in source, in MLIR and in NumPy, and what it can hold."""

import math
from dataclasses import dataclass
from typing import Literal

from tilery.dialect.contract.frozen import frozen

Kind = Literal["bool", "signed", "unsigned", "float", "handle"]


@frozen
class FloatFormat:
    mantissa_bits: int
    min_exponent: int
    largest: float
    has_infinity: bool = True
    has_nan: bool = True
    saturates: bool = False
    """Converting a value past `largest` gives `largest`, as in PTX's `cvt.satfinite`."""
    has_sign: bool = True

    @property
    def smallest(self) -> float:
        """The least magnitude. A format of nothing but powers of two has no zero."""
        return 0.0 if self.mantissa_bits else 2.0**self.min_exponent


@dataclass(frozen=True, eq=False)
class Element:
    """Each element type exists once, so compare them with `is`."""

    name: str
    kind: Kind
    bits: int
    mlir: str
    numpy: str
    format: FloatFormat | None = None

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return by_name, (self.name,)

    @property
    def bytes(self) -> int:
        """The size in memory. A `bool` takes a byte."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("signed", "unsigned")

    @property
    def signless(self) -> "Element":
        """The type that stands for this one in IR, where ops carry the signedness."""
        return BY_MLIR[self.mlir]

    @property
    def limits(self) -> tuple[int, int]:
        """The smallest and largest value of an integer or `bool`."""
        if self.kind == "signed":
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, (1 << self.bits) - 1

    def fit(self, value: float) -> float:
        """The value as this type holds it: integers wrap, and floats round to nearest even.

        The 8- and 4-bit floats saturate, though a constant `f8e5m2` may be infinite. `f4e2m1fn`
        takes NaN as 6, the unsigned floats drop the sign, and `f8e8m0fnu` takes 0 as 2^-127.
        """
        if self.format is None:
            return self.wrap(int(value))
        return _round_float(value, self.format)

    def wrap(self, value: int) -> int:
        low, high = self.limits
        return (value - low) % (high - low + 1) + low


def _round_float(value: float, form: FloatFormat) -> float:
    if isinstance(value, int):
        value = _float_for_rounding(value, form)
    if math.isnan(value):
        return math.nan if form.has_nan else form.largest
    size = abs(value)
    if size < 2 * form.largest and size != math.inf:
        exponent = max(math.frexp(size)[1] - 1, form.min_exponent)
        step = math.ldexp(1.0, exponent - form.mantissa_bits)
        size = round(size / step) * step
    if size > form.largest:
        is_infinite = form.has_infinity and (math.isinf(value) or not form.saturates)
        size = math.inf if is_infinite else form.largest
    return math.copysign(size, value) if form.has_sign else max(size, form.smallest)


def _float_for_rounding(value: int, form: FloatFormat) -> float:
    """`float(value)` could land on a tie of a narrower format; a sticky last bit cannot."""
    size = abs(value)
    excess = size.bit_length() - 53
    if excess > 0 and form.mantissa_bits < 52:
        size = (size >> excess | (size % (1 << excess) != 0)) << excess
    magnitude = float(size) if size.bit_length() < 1024 else math.inf
    return -magnitude if value < 0 else magnitude


def _float(name: str, bits: int, mlir: str, numpy: str, mantissa: int, bias: int) -> Element:
    largest = math.ldexp(2 - 2.0**-mantissa, bias)
    return Element(name, "float", bits, mlir, numpy, FloatFormat(mantissa, 1 - bias, largest))


BOOL = Element("bool", "bool", 1, "i1", "bool")
I4 = Element("i4", "signed", 4, "i4", "int4")
I8, I16, I32, I64 = (Element(f"i{n}", "signed", n, f"i{n}", f"int{n}") for n in (8, 16, 32, 64))
U8, U16, U32, U64 = (Element(f"u{n}", "unsigned", n, f"i{n}", f"uint{n}") for n in (8, 16, 32, 64))
F16 = _float("f16", 16, "f16", "float16", 10, 15)
BF16 = _float("bf16", 16, "bf16", "bfloat16", 7, 127)
F32 = _float("f32", 32, "f32", "float32", 23, 127)
TF32 = _float("tf32", 32, "tf32", "float32", 10, 127)
F64 = _float("f64", 64, "f64", "float64", 52, 1023)
_E5M2 = FloatFormat(2, -14, 57344.0, saturates=True)
_E4M3 = FloatFormat(3, -6, 448.0, has_infinity=False, saturates=True)
_E8M0 = FloatFormat(0, -127, 2.0**127, has_infinity=False, saturates=True, has_sign=False)
_E5M3 = FloatFormat(3, -14, 114688.0, has_infinity=False, saturates=True, has_sign=False)
_E2M1 = FloatFormat(1, 0, 6.0, has_infinity=False, has_nan=False, saturates=True)
F8E5M2 = Element("f8e5m2", "float", 8, "f8E5M2", "float8_e5m2", _E5M2)
F8E4M3FN = Element("f8e4m3fn", "float", 8, "f8E4M3FN", "float8_e4m3fn", _E4M3)
F8E8M0FNU = Element("f8e8m0fnu", "float", 8, "f8E8M0FNU", "float8_e8m0fnu", _E8M0)
F8E5M3FNU = Element("f8e5m3fnu", "float", 8, "!tile.f8e5m3fnu", "float8_e5m3fnu", _E5M3)
F4E2M1FN = Element("f4e2m1fn", "float", 4, "f4E2M1FN", "float4_e2m1fn", _E2M1)
F4E2M1FNX2 = Element("f4e2m1fnx2", "unsigned", 8, "i8", "uint8")

ELEMENTS = {
    element.name: element
    for element in (
        *(BOOL, I4, I8, I16, I32, I64, U8, U16, U32, U64),
        *(F16, BF16, F32, TF32, F64, F8E4M3FN, F8E5M2, F8E8M0FNU, F8E5M3FNU),
        *(F4E2M1FN, F4E2M1FNX2),
    )
}
"""The element types of the language, by their name in source."""

POINTER = Element("ptr", "handle", 64, "!tile.ptr", "int64")
VIEW = Element("view", "handle", 0, "!tile.view", "")
PRINTED = Element("printed", "handle", 0, "!tile.printed", "")
HANDLES = (POINTER, VIEW, PRINTED)
OWN_TYPES = (*HANDLES, F8E5M3FNU)
"""Those that MLIR lacks, and the dialect defines."""

# Reversed, so that the signed type claims each MLIR integer.
BY_MLIR = {element.mlir: element for element in reversed((*ELEMENTS.values(), *HANDLES))}


def by_name(name: str) -> Element:
    return ELEMENTS.get(name) or BY_MLIR[f"!tile.{name}"]
