"""The bytecode's primitive encodings. Every read is checked against the end of its section."""

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

_PADDING = 0xCB
_INTEGER_CODES = {1: "b", 4: "i", 8: "q"}


class Damage(Exception):
    """The bytes are not Tile IR. The message ends a sentence that starts "it is damaged:"."""


class Cursor:
    """A position in `data[start:end]`. Padding is counted from `start`."""

    def __init__(self, data: bytes, start: int, end: int) -> None:
        self.data, self.start, self.position, self.end = data, start, start, end

    @property
    def remaining(self) -> int:
        return self.end - self.position

    def damage(self, problem: str) -> Damage:
        return Damage(f"{problem}, at byte {self.position}")

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            raise self.damage(problem)

    def byte(self) -> int:
        if self.position >= self.end:
            raise self.damage("the data ends too soon")
        self.position += 1
        return self.data[self.position - 1]

    def part(self, size: int) -> "Cursor":
        """Skips `size` bytes, and gives a cursor over them."""
        self.require(size <= self.remaining, "the data ends too soon")
        self.position += size
        return Cursor(self.data, self.position - size, self.position)

    def take(self, size: int) -> bytes:
        return self.data[self.part(size).start : self.position]

    def varint(self) -> int:
        """Unsigned LEB128."""
        number = 0
        for shift in range(0, 64, 7):
            byte = self.byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                self.require(number >> 64 == 0, "a number has more than 64 bits")
                return number
        raise self.damage("a number has more than 64 bits")

    def signed_varint(self) -> int:
        """Zigzag: the low bit is the sign."""
        number = self.varint()
        return number >> 1 ^ -(number & 1)

    def count(self) -> int:
        """The length of a list, whose items take a byte or more each."""
        length = self.varint()
        self.require(length <= self.remaining, "a list is longer than the data")
        return length

    def list(self, read_item: Callable[[], T]) -> tuple[T, ...]:
        return tuple(read_item() for _ in range(self.count()))

    def integers(self, width: int, aligned: bool = False) -> tuple[int, ...]:
        """A length, then signed integers of `width` bytes."""
        length = self.count()
        if aligned:
            self.align(width)
        return struct.unpack(f"<{length}{_INTEGER_CODES[width]}", self.take(length * width))

    def align(self, alignment: int) -> None:
        padding = self.take((self.start - self.position) % alignment)
        self.require(set(padding) <= {_PADDING}, "the padding is wrong")

    def pick(self, items: Sequence[T], what: str) -> T:
        """The item whose index comes next."""
        index = self.varint()
        if index >= len(items):
            raise self.damage(f"there is no {what} {index}")
        return items[index]

    def table(self, offset_width: int) -> Sequence["Cursor"]:
        """Offsets, then items that fill the rest of the data."""
        offsets = self.integers(offset_width, aligned=True)
        starts = [self.position + offset for offset in offsets]
        bounds = list(zip(starts, [*starts[1:], self.end]))
        in_order = all(self.position <= start <= end for start, end in bounds)
        self.require(in_order, "a table's offsets are out of order")
        return [Cursor(self.data, start, end) for start, end in bounds]
