"""The reasons that passes give for their decisions, for `tilery explain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from mlir import ir

from tilery.dialect.builder import span_of
from tilery.dialect.contract.errors import Span


@dataclass(frozen=True)
class Note:
    topic: str
    text: str
    span: Span | None


_notes: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


@contextmanager
def collecting() -> Iterator[list[Note]]:
    notes: list[Note] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def record(op: ir.Operation, topic: str, text: str) -> None:
    """Attaches a note to the op's source. For the whole kernel, pass its function."""
    notes = _notes.get()
    if notes is not None:
        notes.append(Note(topic, text, span_of(op)))
