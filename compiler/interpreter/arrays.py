"""How elements are held in NumPy. Integers are signed whatever they mean, as in the IR."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilery.dialect.elements import BOOL, I4, I64, POINTER, Element

Array: TypeAlias = NDArray[Any]


@cache
def dtype_of(element: Element) -> np.dtype[Any]:
    """An `i4` is held sign-extended in a byte, a `tf32` as `float32`, a pointer as `int64`."""
    name = "int8" if element is I4 else element.signless.numpy
    return np.dtype(getattr(ml_dtypes, name, name))


def array_of(number: float, element: Element, rank: int = 1) -> Array:
    """The number, wrapped or rounded to the element, with `rank` axes of extent 1."""
    fitted = (I64 if element is POINTER else element.signless).fit(number)
    return np.array(fitted, ndmin=rank).astype(dtype_of(element))


def bits_of(array: Array) -> Array:
    """The same bytes, as unsigned integers."""
    return array.view(f"u{array.itemsize}")


def integer_values(array: Array, element: Element, unsigned: bool) -> Array:
    """The integers that the bits stand for."""
    if not unsigned and element is not BOOL:
        return array
    return bits_of(array) & 15 if element is I4 else bits_of(array)


def low_bits(integers: Array, element: Element) -> Array:
    """The elements whose bits are the low bits of these integers."""
    if element is BOOL:
        return (integers & 1).astype(bool)
    dtype = dtype_of(element)
    bits = integers.astype(f"i{dtype.itemsize}", copy=False)
    if element.bits == 4:
        bits = bits << 4 >> 4 if element is I4 else bits & 15
    return bits.view(dtype)


def stretched(array: Array, shape: tuple[int, ...], blocks: int | None = None) -> Array:
    """The tile with every axis at its full extent, and the batch axis too if `blocks` is given."""
    full = (len(array) if blocks is None else blocks, *shape)
    return array if array.shape == full else np.broadcast_to(array, full)
