"""Prints through the C library, which also formats what a GPU prints."""

import ctypes
import sys
from collections.abc import Callable
from functools import cache

import numpy as np

from tilery.compiler.interpreter.arrays import Array, integer_values, stretched
from tilery.compiler.interpreter.program import Step
from tilery.dialect import printf
from tilery.dialect.elements import F64, I32, I64

_C_TYPES = {I32: ctypes.c_int32, I64: ctypes.c_int64, F64: ctypes.c_double}
_LONGEST_ITEM = 1400  # 309 digits before the point, and at most 999 after it.


def format_value(step: Step, value: Array) -> Array:
    """The text, as the one item of an array: kernels that print run one block at a time."""
    kind, unsigned = step.operand_types[0], step.attributes["unsigned"]
    conversion = printf.c_conversion(step.attributes["conversion"], kind.element, unsigned)
    if kind.element.is_float:
        # Devices differ in the sign of a NaN.
        numbers = np.where(np.isnan(value), np.nan, value.astype(np.float64))
    else:
        numbers = integer_values(value, kind.element, unsigned)
    buffer, items = ctypes.create_string_buffer(_LONGEST_ITEM), []
    for number in stretched(numbers, kind.shape)[0].reshape(-1).tolist():
        argument = _C_TYPES[conversion.argument](number)
        _snprintf()(buffer, len(buffer), conversion.text.encode(), argument)
        items.append(buffer.value.decode())
    return np.array([printf.nested(items, kind.shape)], object)


def print_values(step: Step, *values: Array) -> None:
    """Prints once for each block."""
    first, *rest = printf.literal_parts(step.attributes["text"])
    sys.stdout.write(first + "".join(value[0] + after for value, after in zip(values, rest)))


@cache
def _snprintf() -> Callable[..., int]:
    function = ctypes.CDLL(None).snprintf
    function.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_char_p]
    return function


FUNCTIONS: dict[str, Callable[..., Array | None]] = {"format": format_value, "print": print_values}
