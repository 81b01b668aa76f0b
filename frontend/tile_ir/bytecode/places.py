"""The debug section, as far as it says where each op was written."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from tilery.dialect.contract.errors import Span
from tilery.frontend.tile_ir.bytecode.cursor import Cursor
from tilery.frontend.tile_ir.bytecode.model import Place
from tilery.frontend.tile_ir.bytecode.tables import Tables

_LOCATION, _CALL_SITE = 4, 6
_LARGEST_POSITION = 2**31 - 2
"""MLIR holds a line or a column in 32 bits."""
_MOST_CALLS = 64
"""Followed for one op. It cuts short deep recursion, and a call site that contains itself."""


class Places:
    """An op that has no location is placed at the start of the bytecode's file."""

    def __init__(self, section: Cursor | None, tables: Tables, path: str) -> None:
        self._tables = tables
        self._nowhere = Place(Span(path, 1, 1, 1, 1))
        self._known = {0: self._nowhere}
        self.files: set[str] = set()
        self._first_of_function: Sequence[int] = ()
        if section is not None:
            self._section = section
            self._first_of_function = section.integers(4, aligned=True)
            self._record_of_op = section.integers(8, aligned=True)
            self._records = section.table(4)

    def of_function(self, cursor: Cursor) -> Iterator[Place]:
        """Reads a function's number, from 1. It yields its place, then its ops', without end."""
        number = cursor.varint()
        cursor.require(number <= len(self._first_of_function), "a function's places are missing")
        return self._from(self._first_of_function[number - 1]) if number else repeat(self._nowhere)

    def _from(self, first: int) -> Iterator[Place]:
        for position in range(max(first, 0), len(self._record_of_op)):
            record = self._record_of_op[position]
            if record not in self._known:
                spans = list(self._spans(record))
                place = Place(spans[0], tuple(spans[1:])) if spans else self._nowhere
                self._known[record] = place
            yield self._known[record]
        yield from repeat(self._nowhere)

    def _spans(self, first: int) -> Iterator[Span]:
        """From the innermost call outwards."""
        pending = [first]
        for _ in range(2 * _MOST_CALLS):
            if not pending:
                return
            number = pending.pop()
            self._section.require(0 <= number <= len(self._records), "a place is missing")
            if not number:
                continue
            encoded = self._records[number - 1]
            record = Cursor(encoded.data, encoded.start, encoded.end)
            tag = record.varint()
            if tag == _CALL_SITE:
                callee, caller = record.varint(), record.varint()
                pending += [caller, callee]
            elif tag == _LOCATION:
                yield self._span(record)

    def _span(self, record: Cursor) -> Span:
        record.varint()  # the scope
        file, line, column = self._tables.string(record), record.varint(), record.varint()
        record.require(max(line, column) < _LARGEST_POSITION, "a place is out of range")
        self.files.add(file)
        # cuTile's front ends count columns from 0.
        return Span(file, line, column + 1, line, column + 2)
