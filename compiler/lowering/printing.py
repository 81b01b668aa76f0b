"""Prints from one thread, through `vprintf`. The text equals the interpreter's."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mlir import ir

from tilery.compiler.lowering import conversions
from tilery.compiler.lowering.emitter import Emitter, digest
from tilery.compiler.lowering.registers import call, cast, compare, llvm, select
from tilery.dialect import printf
from tilery.dialect.elements import F64
from tilery.dialect.types import TileType

_MOST_ARGUMENTS = 32
"""CUDA prints the conversions after this many as they are."""


class Printed(NamedTuple):
    """What a `format` op holds."""

    type: TileType
    conversion: str
    unsigned: bool
    read: Callable[[ir.Value], ir.Value]
    """Gives the element at a row-major `i32` index. It may be called inside a loop."""


def print_scalars(emit: Emitter, text: str, values: Sequence[Printed]) -> None:
    """Prints the text of a `print` op. The caller makes sure that only one thread gets here.

    Up to 32 elements go out in one call, which other blocks cannot interrupt. A larger tile is
    printed by a loop.
    """
    line = _Line(emit)
    first, *rest = printf.literal_parts(text)
    line.add_text(first)
    for value, after in zip(values, rest):
        size = value.type.size
        if size > _MOST_ARGUMENTS:
            line.flush()
            _print_in_loop(emit, value)
        else:
            *before, last = printf.nested(["%"] * size, value.type.shape).split("%")
            for index, brackets in enumerate(before):
                line.add_text(brackets)
                line.add_element(value, emit.constant(index, "i32"))
            line.add_text(last)
        line.add_text(after)
    line.flush()


def _print_in_loop(emit: Emitter, value: Printed) -> None:
    shape, line = value.type.shape, _Line(emit)

    def print_if(condition: ir.Value, text: str) -> None:
        with emit.when(condition):
            line.add_text(text)
            line.flush()

    def body(index: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
        masks = [math.prod(shape[axis:]) - 1 for axis in range(len(shape))]
        print_if(compare(emit, "ne", index, 0), ", ")
        for mask in masks:
            print_if(compare(emit, "eq", llvm(emit, "and", index, mask), 0), "[")
        line.add_element(value, index)
        line.flush()
        for mask in masks:
            print_if(compare(emit, "eq", llvm(emit, "and", index, mask), mask), "]")
        return []

    start, stop, step = (emit.constant(n, "i32") for n in (0, value.type.size, 1))
    emit.loop(start, stop, step, [], body)


class _Line:
    """A C format and its arguments, gathered for one call."""

    def __init__(self, emit: Emitter) -> None:
        self._emit = emit
        self._format = ""
        self._arguments: list[ir.Value] = []

    def add_text(self, text: str) -> None:
        first, *rest = text.replace("%", "%%").split("\0")
        self._format += first
        for part in rest:  # A NUL would end the format.
            self._add("%c", self._emit.constant(0, "i32"))
            self._format += part

    def add_element(self, value: Printed, index: ir.Value) -> None:
        emit, element, register = self._emit, value.type.element, value.read(index)
        text, argument = printf.c_conversion(value.conversion, element, value.unsigned)
        if argument is F64:
            (wide,) = conversions.float_to_float(emit, [register], element, F64, "nearest_even")
            # Devices differ in the sign of a NaN.
            self._add(text, select(emit, conversions.is_nan(emit, wide), math.nan, wide))
        else:
            wide = conversions.extend(emit, register, element, argument.mlir, value.unsigned)
            self._add(text, wide)

    def flush(self) -> None:
        if self._format:
            _call_vprintf(self._emit, self._format, self._arguments)
        self._format, self._arguments = "", []

    def _add(self, conversion: str, argument: ir.Value) -> None:
        if len(self._arguments) == _MOST_ARGUMENTS:
            self.flush()
        self._format += conversion
        self._arguments.append(argument)


def abort(emit: Emitter, message: str, file: str, line: int, function: str) -> None:
    """Fails as C's `assert` does: the driver prints the message, and the context is lost."""
    text, path, name = (_c_string(emit, each) for each in (message, file, function))
    character_bytes, number = emit.constant(1, "i64"), emit.constant(line, "i32")
    call(emit, "__assertfail", None, [text, path, number, name, character_bytes])


def _c_string(emit: Emitter, text: str) -> ir.Value:
    text += "\0"
    escaped = "".join(f"\\{byte:02X}" for byte in text.encode())
    name, kind = f"tilery_format_{digest(text)}", f"!llvm.array<{len(text.encode())} x i8>"
    address = emit.global_pointer(name, "internal constant", f'"{escaped}"', kind, alignment=1)
    return cast(emit, "addrspacecast", address, "!llvm.ptr")


def _call_vprintf(emit: Emitter, c_format: str, arguments: Sequence[ir.Value]) -> None:
    buffer, offset = emit.local(8 * max(len(arguments), 1)), 0
    for argument in arguments:
        size = argument.type.width // 8
        offset += -offset % size
        index = f"array<i32: {offset}>"
        place = emit.op(
            "llvm.getelementptr", "!llvm.ptr", buffer, rawConstantIndices=index, elem_type="i8"
        )
        emit.create("llvm.store", [], [argument, place])
        offset += size
    call(emit, "vprintf", "i32", [_c_string(emit, c_format), buffer])
