"""What ops refer to by index (strings, constants and types), and the attributes that use those."""

from collections.abc import Sequence
from typing import Any

from tilery.dialect import elements as el
from tilery.dialect.elements import Element
from tilery.frontend.tile_ir.bytecode.cursor import Cursor
from tilery.frontend.tile_ir.bytecode.model import (
    TOKEN,
    FunctionType,
    PointerType,
    Promise,
    TensorOf,
    TileOf,
    Type,
    ViewOf,
)

MAX_RANK = 64
"""NumPy's limit, which the interpreter inherits."""
_MAX_DEPTH = 8
"""Of types and attributes within one another. Valid ones reach 4."""

_PLAIN_TYPES: dict[int, Type] = {
    **dict(enumerate((el.BOOL, el.I8, el.I16, el.I32, el.I64))),
    **dict(enumerate((el.F16, el.BF16, el.F32, el.TF32, el.F64, el.F8E4M3FN, el.F8E5M2), 5)),
    17: TOKEN,
    18: el.F8E8M0FNU,
    19: el.F4E2M1FN,
    22: el.I4,
    130: el.F8E5M3FNU,
}
_POINTER, _TILE, _TENSOR, _PARTITION, _FUNCTION, _GATHERING, _STRIDED = 12, 13, 14, 15, 16, 20, 21
_PADDINGS = ("zero", "neg_zero", "nan", "pos_inf", "neg_inf")

_INTEGER, _FLOAT, _BOOL, _TYPE, _STRING, _ARRAY = range(1, 7)
_DENSE, _DIVISIBLE, _SAME_ELEMENTS, _DICTIONARY, _HINTS, _BOUNDED = range(7, 13)


class Tables:
    def __init__(
        self,
        minor_version: int,
        strings: Sequence[Cursor],
        constants: Sequence[Cursor],
        types: Sequence[Cursor],
    ) -> None:
        self.minor_version = minor_version
        self._strings = [item.take(item.remaining).decode(errors="replace") for item in strings]
        self._constants = [item.take(item.varint()) for item in constants]
        self._encoded_types = types
        self._types: dict[Cursor, Type] = {}

    def string(self, cursor: Cursor) -> str:
        return cursor.pick(self._strings, "string")

    def constant(self, cursor: Cursor) -> bytes:
        return cursor.pick(self._constants, "constant")

    def type(self, cursor: Cursor, depth: int = 0) -> Type:
        encoded = cursor.pick(self._encoded_types, "type")
        if encoded not in self._types:
            cursor.require(depth < _MAX_DEPTH, "a type contains itself")
            fresh = Cursor(encoded.data, encoded.start, encoded.end)
            self._types[encoded] = self._decode_type(fresh, depth + 1)
        return self._types[encoded]

    def type_among(self, kinds: Any, cursor: Cursor, depth: int = 0) -> Any:
        found = self.type(cursor, depth)
        cursor.require(isinstance(found, kinds), "a type is of the wrong kind")
        return found

    def _decode_type(self, cursor: Cursor, depth: int) -> Type:
        tag = cursor.varint()
        if tag in _PLAIN_TYPES:
            return _PLAIN_TYPES[tag]
        if tag == _TILE:
            element = self.type_among(Element | PointerType, cursor, depth)
            return TileOf(element, _shape(cursor, 8))
        if tag in (_POINTER, _TENSOR):
            # The flags say whether a multicast mode ends the type. Only multi-GPU ops heed it.
            if self.minor_version >= 4:
                cursor.varint()
            element = self.type_among(Element, cursor, depth)
            if tag == _POINTER:
                return PointerType(element)
            shape, strides = _shape(cursor, 8), _shape(cursor, 8)
            cursor.require(len(shape) == len(strides), "a tensor needs a stride for each axis")
            return TensorOf(element, shape, strides)
        if tag == _FUNCTION:
            parameters = cursor.list(lambda: self.type(cursor, depth))
            return FunctionType(parameters, cursor.list(lambda: self.type(cursor, depth)))
        cursor.require(tag in (_PARTITION, _GATHERING, _STRIDED), f"there is no type tag {tag}")
        return self._decode_view(cursor, tag, depth)

    def _decode_view(self, cursor: Cursor, tag: int, depth: int) -> ViewOf:
        flags_lead = self.minor_version >= 3
        is_padded = cursor.varint() & 1 if flags_lead else 0
        tile = _shape(cursor, 4)
        steps = (1,) * len(tile) if tag == _GATHERING else tile
        if tag == _STRIDED:
            steps = _shape(cursor, 4)
        tensor = self.type_among(TensorOf, cursor, depth)
        in_order = tuple(range(len(tensor.shape)))
        sparse_axis = cursor.pick(in_order, "axis") if tag == _GATHERING else None
        axes = in_order if tag == _GATHERING else _shape(cursor, 4)
        if not flags_lead:
            is_padded = cursor.varint()
        # Without a padding, what lies outside the tensor is unspecified.
        padding = cursor.pick(_PADDINGS, "padding") if is_padded else "zero"
        fits = len(tile) == len(steps) == len(axes) and tuple(sorted(axes)) == in_order
        cursor.require(fits, "a view does not have its tensor's axes")
        cursor.require(all(size > 0 for size in (*tile, *steps)), "a view's tiles are empty")
        return ViewOf(tensor, tile, steps, axes, padding, sparse_axis)

    def attribute(self, cursor: Cursor, depth: int = 0) -> Any:
        """One that starts with its tag. A float comes as its bits."""
        cursor.require(depth < _MAX_DEPTH, "attributes are nested too deeply")
        tag = cursor.varint()
        if tag in (_INTEGER, _FLOAT):
            element = self.type_among(Element, cursor)
            is_byte = tag == _FLOAT and element.bits <= 8
            return cursor.byte() if is_byte else cursor.varint()
        if tag == _BOOL:
            return bool(cursor.byte())
        if tag == _TYPE:
            return self.type(cursor)
        if tag == _STRING:
            return self.string(cursor)
        if tag == _ARRAY:
            return cursor.list(lambda: self.attribute(cursor, depth + 1))
        if tag == _DENSE:
            return self.type(cursor), self.constant(cursor)
        if tag in (_DICTIONARY, _HINTS):
            return self.dictionary(cursor, depth)
        return _promise(cursor, tag)

    def dictionary(self, cursor: Cursor, depth: int = 0) -> dict[str, Any]:
        return dict(cursor.list(lambda: (self.string(cursor), self.attribute(cursor, depth + 1))))


def _shape(cursor: Cursor, width: int) -> tuple[int, ...]:
    shape = cursor.integers(width)
    cursor.require(len(shape) <= MAX_RANK, f"a shape has more than {MAX_RANK} axes")
    return shape


def _promise(cursor: Cursor, tag: int) -> Promise:
    """Promises about groups of elements are dropped: the analyses work those out themselves."""
    if tag == _SAME_ELEMENTS:
        cursor.integers(8)
        return Promise()
    if tag == _BOUNDED:
        return Promise(1, *_optional_pair(cursor))
    cursor.require(tag == _DIVISIBLE, f"there is no attribute tag {tag}")
    divisor = cursor.varint()
    cursor.require(0 < divisor < 2**63, "a divisor is out of range")
    group, _ = _optional_pair(cursor)
    return Promise(divisor & -divisor if group in (None, 1) else 1)


def _optional_pair(cursor: Cursor) -> list[int | None]:
    present = cursor.byte()
    return [cursor.signed_varint() if present & bit else None for bit in (1, 2)]
