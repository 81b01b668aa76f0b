"""The values that `tilery run` takes: numbers, `.npy` files, lists and patterns like `ones:4x4`."""

import io
import json
import math
import re
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilery.cli.arguments import UsageError
from tilery.dialect.contract.errors import TileryError
from tilery.dialect.elements import BOOL, Element
from tilery.files import write_file
from tilery.runtime.dtypes import fit_number, numpy_dtype

_PATTERN = re.compile(r"(zeros|ones|arange|random):(\d+(?:x\d+)*|)")
_FORMS = "FILE.npy, [1,2,3], zeros:1024, ones:64x64, arange:32 or random:8x8"
_RANDOM_INTEGERS = 100


def number(name: str, text: str) -> float:
    if text in ("true", "false"):
        return text == "true"
    for read in (int, lambda digits: int(digits, 0), float):
        try:
            return read(text)
        except ValueError:
            continue
    raise UsageError(f"`{name}` takes a number, not `{text}`")


def is_file(text: str) -> bool:
    return text.endswith(".npy")


def load(path: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise TileryError(f"`{path}` is not a .npy file of numbers: {error}") from None


def as_element(array: NDArray[Any], element: Element) -> NDArray[Any]:
    """NumPy saves bf16 and fp8 as untyped bytes; nothing else is converted."""
    is_untyped = array.dtype.kind == "V" and array.itemsize == element.bytes
    return array.view(numpy_dtype(element)) if is_untyped else array


def save(path: str, array: NDArray[Any]) -> None:
    is_native = array.dtype.isbuiltin == 1
    contents = io.BytesIO()
    np.save(contents, array if is_native else array.view(f"V{array.itemsize}"))
    write_file(path, contents.getvalue())


def make(name: str, text: str, element: Element, random: np.random.Generator) -> NDArray[Any]:
    pattern = _PATTERN.fullmatch(text)
    if not pattern and not text.startswith("["):
        raise UsageError(f"`{name}` takes an array, not `{text}`: give {_FORMS}")
    try:
        if pattern:
            shape = tuple(map(int, pattern[2].split("x"))) if pattern[2] else ()
            return _filled(pattern[1], shape, element, random)
        items = np.array(json.loads(text), object)
        numbers = [fit_number(item, element) for item in items.flat]
        return np.array(numbers, numpy_dtype(element)).reshape(items.shape)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UsageError(f"`{name}={text:.60}` is not an array of {element}: {error}") from None


def _filled(
    kind: str, shape: tuple[int, ...], element: Element, random: np.random.Generator
) -> NDArray[Any]:
    dtype = numpy_dtype(element)
    if kind in ("zeros", "ones"):
        return np.full(shape, kind == "ones", dtype)
    numbers: NDArray[Any]
    if kind == "arange":
        numbers = np.arange(math.prod(shape)).reshape(shape)
    elif element.is_float:
        numbers = random.standard_normal(shape)
    else:
        numbers = random.integers(2 if element is BOOL else _RANDOM_INTEGERS, size=shape)
    with np.errstate(over="ignore"):
        return np.asarray(numbers).astype(dtype)
