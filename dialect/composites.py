"""Operations that are built from other ops, so that no pass needs a rule for them."""

import math
import struct
from collections.abc import Sequence

from mlir import ir

from tilery.dialect import builder, rules, tile
from tilery.dialect.definition import Attributes
from tilery.dialect.elements import F32, F64, I32, Element
from tilery.dialect.traversal import constant_value
from tilery.dialect.types import TileType, type_of

Shape = tuple[int, ...]

_WORD_BYTES = 8
_MOST_FACTORS = 4
"""A longer chain of products would be less accurate than `pow`."""


def ftof(value: ir.Value, element: Element) -> ir.Value:
    source = type_of(value)
    is_same = source.element is element
    return value if is_same else tile.FTOF(value, result=source.with_element(element))


def along(value: ir.Value, axis: int, shape: Shape) -> ir.Value:
    """A rank-1 tile laid along one axis of the shape, and repeated along the others."""
    column = tuple(extent if k == axis else 1 for k, extent in enumerate(shape))
    return builder.broadcast(builder.reshape(value, column), shape)


def insert(part: ir.Value, whole: ir.Value, indices: Sequence[ir.Value]) -> ir.Value:
    """`whole`, with `part` in place of the slice that `extract` would take at these indices."""
    small, large = type_of(part), type_of(whole)
    rules.extract([large, *map(type_of, indices)], {}, small)
    chosen = builder.boolean(True, large.shape)
    for axis, index in enumerate(indices):
        count, shape = large.shape[axis] // small.shape[axis], type_of(part).shape
        if count == 1:
            continue
        before, after = math.prod(shape[:axis]), math.prod(shape[axis:])
        copies = builder.broadcast(
            builder.reshape(part, (before, 1, after)), (before, count, after)
        )
        part = builder.reshape(copies, (*large.shape[: axis + 1], *small.shape[axis + 1 :]))
        line = TileType((large.shape[axis],), I32)
        slices = tile.SHRI(
            tile.IOTA(result=line), builder.constant(small.shape[axis].bit_length() - 1, line)
        )
        wanted = builder.broadcast(tile.ANDI(index, builder.i32(count - 1)), line.shape)
        matches = tile.CMPI(slices, wanted, predicate="equal")
        chosen = tile.ANDI(chosen, along(matches, axis, large.shape))
    return tile.SELECT(chosen, part, whole)


def powi(base: ir.Value, exponent: ir.Value) -> ir.Value:
    """A float to the power of a signed integer of up to 32 bits, in the same shape."""
    kind, count = type_of(base), constant_value(exponent)
    rules.require(type_of(exponent).element.bits <= 32, "the exponent has at most 32 bits")
    wide = kind.with_element(F64 if kind.element is F64 else F32)
    base, whole = ftof(base, wide.element), kind.with_element(I32)
    if count is not None and 0 <= count <= _MOST_FACTORS:
        power = base if count else builder.constant(1.0, wide)
        for _ in range(int(count) - 1):
            power = tile.MULF(power, base)
        return ftof(power, kind.element)
    if type_of(exponent).element is not I32:
        exponent = tile.EXTI(exponent, result=whole)
    # An `f32` holds no odd exponent past 2^24, so the last bit becomes a factor of its own.
    odd = tile.REMI(exponent, builder.constant(2, whole))
    large = tile.CMPI(
        tile.ABSI(exponent), builder.constant(1 << 24, whole), predicate="greater_than"
    )
    rest = tile.SELECT(large, odd, builder.constant(0, whole))
    power = tile.POW(base, tile.ITOF(tile.SUBI(exponent, rest), result=wide))
    for sign, combine in ((1, tile.MULF), (-1, tile.DIVF)):
        applies = tile.CMPI(rest, builder.constant(sign, whole), predicate="equal")
        power = tile.SELECT(applies, combine(power, base), power)
    return ftof(power, kind.element)


def global_array(symbol: str, data: bytes, alignment: int = _WORD_BYTES) -> ir.Value:
    """The address of memory that outlives the launch, and starts as `data`."""
    size = max(-(-len(data) // _WORD_BYTES), 1) * _WORD_BYTES
    words = struct.unpack(f"<{size // _WORD_BYTES}q", data.ljust(size, b"\0"))
    bits = 0 if not any(words) else words if len(words) > 1 else words[0]
    return tile.GET_GLOBAL(
        symbol=symbol, bits=bits, size=size, alignment=max(alignment, _WORD_BYTES)
    )


def global_bytes(attributes: Attributes) -> bytes:
    """What a `get_global` with these attributes holds at first."""
    bits = attributes["bits"]
    words = bits if isinstance(bits, tuple) else (bits,)
    return struct.pack(f"<{len(words)}q", *words).ljust(attributes["size"], b"\0")


def alias_fence() -> None:
    """Orders this block's accesses to memory that is mapped at several addresses.

    Passes move no access across an `acq_rel` atomic, so one carries the fence.
    """
    cell, nothing = tile.GET_GLOBAL(symbol="alias.fence"), builder.i32(0)
    order: Attributes = {"ordering": "acq_rel", "scope": "system"}
    tile.ATOMIC_RMW(cell, builder.boolean(True), nothing, mode="or", fences_aliases=True, **order)
