"""Constants, from the raw bytes of MLIR's dense attributes."""

import struct
from collections.abc import Sequence
from hashlib import sha256

from tilery.dialect import composites, rules, tile
from tilery.dialect.elements import (
    BF16,
    BOOL,
    BY_MLIR,
    F16,
    F32,
    F64,
    I8,
    I32,
    POINTER,
    TF32,
    Element,
)
from tilery.dialect.types import TileType
from tilery.frontend.emission.arithmetic import binary, convert
from tilery.frontend.emission.values import Tile, apply, broadcast, constant, reshape
from tilery.frontend.tile_ir.bytecode.model import Op
from tilery.frontend.tile_ir.emission.translator import Translator, as_tile, result_type, translates

_FLOAT_CODES = {F16: "e", BF16: "f", F32: "f", TF32: "f", F64: "d"}
_TF32_BYTES, _TF32_UNUSED_BITS = 3, 13
_MOST_SELECTS = 16
"""Each costs two instructions an element, so past this a load from a table is cheaper."""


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


def stored_bytes(words: Sequence[int], held: TileType) -> bytes:
    """The tile as it lies in memory."""
    size = held.element.bytes
    data = b"".join((word % (1 << 8 * size)).to_bytes(size, "little") for word in words)
    return data * (held.size // len(words))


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
    changes = [k for k in range(1, len(numbers)) if numbers[k] != numbers[k - 1]]
    if len(changes) > _MOST_SELECTS:
        return _from_memory(numbers, position, element)
    found = constant(first, element, shape)
    for start in changes:
        from_here = constant(numbers[start], element, shape)
        found = apply(tile.SELECT, binary(">=", position, start), from_here, found)
    return found


def _from_memory(numbers: Sequence[int], position: Tile, element: Element) -> Tile:
    stored = TileType(position.shape, element if element.bits >= 8 else I8)
    data = stored_bytes(numbers, stored)
    table = as_tile(composites.global_array(f"constant.{sha256(data).hexdigest()[:32]}", data))
    bases, scale = broadcast(table, stored.shape), stored.element.bytes
    pointers = apply(tile.OFFSET, bases, position, element=POINTER, scale=scale)
    everywhere, fill = constant(1, BOOL, stored.shape), constant(0, stored.element, stored.shape)
    return convert(apply(tile.LOAD_PTR, pointers, everywhere, fill), element)
