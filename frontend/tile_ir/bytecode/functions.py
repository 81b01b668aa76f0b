"""Reads the ops of one function."""

from collections.abc import Iterator
from typing import Any

from tilery.frontend import limits
from tilery.frontend.tile_ir.bytecode.cursor import Cursor
from tilery.frontend.tile_ir.bytecode.formats import (
    ATTRIBUTES,
    CHOICES,
    UNSUPPORTED,
    Field,
    formats,
)
from tilery.frontend.tile_ir.bytecode.model import Block, Op, Place, Type, Value
from tilery.frontend.tile_ir.bytecode.tables import Tables


class BodyReader:
    def __init__(self, cursor: Cursor, tables: Tables, places: Iterator[Place]) -> None:
        self._cursor, self._tables, self._places = cursor, tables, places
        self._visible: list[Value] = []
        """An operand is an index into this. A block's values leave it when the block ends."""
        self._depth = 0

    def read(self, parameters: tuple[Type, ...]) -> Block:
        body = Block(self._define(parameters), [])
        while self._cursor.remaining:
            body.ops.append(self._op())
        return body

    def _define(self, types: tuple[Type, ...] | list[Type]) -> list[Value]:
        values = [Value(each) for each in types]
        self._visible += values
        return values

    def _op(self) -> Op:
        cursor, place = self._cursor, next(self._places)
        opcode = cursor.varint()
        if opcode in UNSUPPORTED:
            raise place.unsupported(UNSUPPORTED[opcode])
        layout = formats().get(opcode)
        if layout is None:
            raise cursor.damage(f"there is no op {opcode}")
        op, types = Op(layout.name, place, [], {}, []), []
        for field in layout.fields:
            exists = field.since <= self._tables.minor_version
            if field.name == "type":
                types.append(self._type())
            elif field.name == "types":
                types += cursor.list(self._type)
            elif field.name == "blocks":
                op.blocks += cursor.list(lambda: self._region(place))
            elif field.flags:
                word = cursor.varint() if exists else 0
                cursor.require(word >> len(field.flags) == 0, "an op has an unknown flag")
                op.fields |= {name: bool(word >> bit & 1) for bit, name in enumerate(field.flags)}
            else:
                is_present = exists and op.fields.get(field.name, True)
                op.fields[field.name] = self._field(field) if is_present else None
        op.results = self._define(types)
        return op

    def _field(self, field: Field) -> Any:
        if field.name in CHOICES:
            return self._cursor.pick(CHOICES[field.name], field.name)
        if field.name in ATTRIBUTES:
            return ATTRIBUTES[field.name](self._tables, self._cursor)
        return self._cursor.list(self._operand) if field.is_list else self._operand()

    def _type(self) -> Type:
        return self._tables.type(self._cursor)

    def _operand(self) -> Value:
        return self._cursor.pick(self._visible, "value")

    def _region(self, place: Place) -> Block:
        """One with no block, as an `if` may have for its `else`, comes as an empty block."""
        cursor, outside = self._cursor, len(self._visible)
        block_count = cursor.varint()
        cursor.require(block_count <= 1, "a region has several blocks")
        if not block_count:
            return Block([], [])
        self._depth += 1
        limits.BRANCHES.enforce(self._depth, place)
        arguments = self._define(cursor.list(self._type))
        ops = list(cursor.list(self._op))
        self._depth -= 1
        del self._visible[outside:]
        return Block(arguments, ops)
