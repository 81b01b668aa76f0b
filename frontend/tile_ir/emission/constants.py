"""Constants, from the raw bytes of MLIR's dense attributes."""

import struct
from collections.abc import Sequence

from tilery.dialect import rules, tile
from tilery.dialect.elements import BF16, BOOL, BY_MLIR, F16, F32, F64, I32, TF32, Element
from tilery.dialect.types import TileType
from tilery.frontend.emission.arithmetic import binary, convert
from tilery.frontend.emission.values import Tile, apply, constant, reshape
from tilery.frontend.tile_ir.bytecode.model import Op
from tilery.frontend.tile_ir.emission.translator import Translator, result_type, translates

_FLOAT_CODES = {F16: "e", BF16: "f", F32: "f", TF32: "f", F64: "d"}
_TF32_BYTES, _TF32_UNUSED_BITS = 3, 13
_MOST_SELECTED = 1024


@translates("constant")
def _constant(_: Translator, op: Op) -> list[Tile]:
    result = result_type(op)
    rules.require(rules.is_number(result.element), "a constant holds numbers")
    element, words = result.element, words_of(op["data"], result)
    if len(set(words)) == 1 and element in _FLOAT_CODES:
        return [constant(_as_float(words[0], element), element, result.shape)]
    integer = BY_MLIR[f"i{element.bits}"]
    numbers = [integer.wrap(word) for word in words]
    if len(set(numbers)) == 1:
        bits = constant(numbers[0], integer, result.shape)
    else:
        bits = reshape(_tabulated(numbers, integer), result.shape)
    return [apply(tile.BITCAST, bits, element=element) if element.is_float else bits]


def words_of(data: bytes, held: TileType) -> list[int]:
    """The bits of every element in row-major order, or of just one if the data is a splat."""
    if held.element is BOOL and len(data) != held.size and data not in (b"\0", b"\xff"):
        rules.require(len(data) == (held.size + 7) // 8, f"the data does not fit {held}")
        return [data[index // 8] >> index % 8 & 1 for index in range(held.size)]
    size = _TF32_BYTES if held.element is TF32 else held.element.bytes
    rules.require(len(data) in (size, size * held.size), f"the data does not fit {held}")
    shift = _TF32_UNUSED_BITS if held.element is TF32 else 0
    starts, mask = range(0, len(data), size), (1 << held.element.bits) - 1
    return [int.from_bytes(data[at : at + size], "little") << shift & mask for at in starts]


def _as_float(word: int, element: Element) -> float:
    code = f"<{_FLOAT_CODES[element]}"
    size = struct.calcsize(code)
    widened = word << 8 * size - element.bits
    return float(struct.unpack(code, widened.to_bytes(size, "little"))[0])


def _tabulated(numbers: Sequence[int], element: Element) -> Tile:
    """A tile of rank 1 that holds these integers."""
    shape = (len(numbers),)
    position = apply(tile.IOTA, element=I32, shape=shape)
    first, step = numbers[0], element.wrap(numbers[1] - numbers[0])
    is_even = all(number == element.wrap(first + k * step) for k, number in enumerate(numbers))
    if is_even and rules.is_integer(element):
        return binary("+", binary("*", convert(position, element), step), first)
    found = constant(first, element, shape)
    changes = [k for k in range(1, len(numbers)) if numbers[k] != numbers[k - 1]]
    rules.require(len(changes) <= _MOST_SELECTED, "the constant is too large")
    for start in changes:
        from_here = constant(numbers[start], element, shape)
        found = apply(tile.SELECT, binary(">=", position, start), from_here, found)
    return found
