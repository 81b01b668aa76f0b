"""Element types as NumPy, PyTorch and DLPack spell them, and Python numbers as elements."""

import math
import struct
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from tilery.dialect.contract.errors import ArgumentError
from tilery.dialect.elements import BOOL, ELEMENTS, F4E2M1FNX2, F32, I32, I64, Element, by_name

if TYPE_CHECKING:
    import numpy as np

# Reversed, so that `f32` claims float32 ahead of `tf32`, and `u8` claims uint8.
_BY_LIBRARY_NAME = {element.numpy: element for element in reversed(ELEMENTS.values())}
_BY_LIBRARY_NAME["float4_e2m1fn_x2"] = F4E2M1FNX2
_FLOAT_CODES = {"f16": "<e", "f32": "<f", "tf32": "<f", "f64": "<d"}


def element_of(dtype: Any) -> Element:
    """The element for a language name, or a NumPy, ml_dtypes or torch type."""
    if isinstance(dtype, Element):
        return dtype
    if isinstance(dtype, type):
        import numpy as np

        with suppress(TypeError):  # an abstract one, such as `np.floating`
            dtype = np.dtype(dtype)
    if not getattr(dtype, "isnative", True):
        advice = 'convert the array with `a.astype(a.dtype.newbyteorder("="))`'
        raise ArgumentError(f"`{dtype}` is not in this machine's byte order; {advice}")
    name = str(dtype).removeprefix("torch.")
    element = ELEMENTS.get(name) or _BY_LIBRARY_NAME.get(name)
    if element is None:
        raise ArgumentError(f"`{name}` is not an element type; those are {', '.join(ELEMENTS)}")
    return element


@cache
def numpy_dtype(element: Element) -> "np.dtype[Any]":
    """The type of the arrays that hold the element."""
    import numpy as np

    if not hasattr(np, element.numpy):
        import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
    return np.dtype(element.numpy)


def plain_number(value: Any) -> tuple[Any, Element | None]:
    """A NumPy scalar or rank-0 array as a Python number and its type; anything else as it is."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic | numpy.ndarray) and not value.ndim:
        return value.item(), element_of(value.dtype)
    return value, None


def stored_alike(a: Element, b: Element) -> bool:
    """Whether an array of one can stand for the other, as float32 does for `tf32`."""
    return a.numpy == b.numpy


def natural_element(number: float) -> Element:
    """The type of a Python number that nothing else gives a type."""
    if isinstance(number, bool):
        return BOOL
    if isinstance(number, int):
        return I32 if I32.wrap(number) == number else I64
    return F32


def fit_number(number: float, element: Element) -> float:
    """The number as the element holds it. Raises `ArgumentError` if it has no such value."""
    if not isinstance(number, int | float):
        raise ArgumentError.expected("a number", number)
    form = element.format
    if form is None:
        low, high = element.limits
        if isinstance(number, float):
            raise ArgumentError(f"{number!r} is a float, not {element.name}")
        if not low <= number <= high:
            limits = f"{low} to {high}"
            raise ArgumentError(f"{_shown(number)} is outside {element.name}'s range, {limits}")
        return int(number)
    if isinstance(number, float) and not math.isfinite(number):
        fits = form.has_nan if math.isnan(number) else form.has_infinity
    else:
        half_step = math.ldexp(1, math.frexp(form.largest)[1] - form.mantissa_bits - 2)
        fits = abs(number) <= form.largest or abs(number) < int(form.largest) + int(half_step)
    if not fits:
        raise ArgumentError(f"{_shown(number)} is outside {element.name}'s range")
    return element.fit(float(number))


def encode(type_name: str, value: Any) -> bytes:
    """The bits of a number, as an element type or `ptr`. Integers wrap."""
    element = by_name(type_name)
    if not element.is_float:
        return (int(value) % (1 << element.bits)).to_bytes(element.bytes, "little")
    if type_name in _FLOAT_CODES:
        return struct.pack(_FLOAT_CODES[type_name], value)
    bits: bytes = numpy_dtype(element).type(value).tobytes()
    return bits


def _shown(number: float) -> str:
    is_huge = isinstance(number, int) and number.bit_length() > 128
    return f"a number of {int(number).bit_length()} bits" if is_huge else repr(number)
