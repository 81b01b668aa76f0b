"""What decides a launch plan: the one declaration that every launcher follows.

Two calls take the same plan if their arrays agree in type, shape, strides and device, their
keywords are equal, and their addresses and integers agree in the facts below. The native launcher
runs these same functions on symbolic words, so they may use only `+ & | << >> == != >`.
"""

from typing import Any

from tilery.dialect.elements import Element

MAX_DIVISOR = 16
"""The greatest power of two that code is specialised on. No access is wider, in bytes."""

_LOW_BITS = MAX_DIVISOR - 1
_FIRST_FLAG = _LOW_BITS.bit_length()

_VALUE_TYPES = (int, float, str, type, type(None), Element)
_LIBRARY_VALUE_TYPES = ("dtype", "generic", "Stream", "ExternalStream", "CUstream")
_LIBRARIES = ("tilery", "numpy", "torch", "cupy", "cuda")


def address_facts(address: Any) -> Any:
    """Its alignment, and whether it is null, as one number."""
    return address & _LOW_BITS | (address == 0) << _FIRST_FLAG


def integer_facts(number: Any) -> Any:
    """What divides it, and whether it is 1, positive, or too wide for `i32`, as one number."""
    is_wide = (number + 2**31) >> 32 != 0
    flags = (number == 1) | (number > 0) << 1 | is_wide << 2
    return number & _LOW_BITS | flags << _FIRST_FLAG


def divisor_of(number: int) -> int:
    """The largest power of two, up to `MAX_DIVISOR`, that divides the number."""
    number |= MAX_DIVISOR
    return number & -number


def is_immutable(value: Any) -> bool:
    """Whether the value may be part of a key. One hashed by its identity could change unseen."""
    if isinstance(value, tuple):
        return all(map(is_immutable, value))
    return isinstance(value, _VALUE_TYPES) or any(
        kind.__name__ in _LIBRARY_VALUE_TYPES and kind.__module__.partition(".")[0] in _LIBRARIES
        for kind in type(value).__mro__
    )
