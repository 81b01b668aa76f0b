"""The reasons that passes give for their decisions, for `tilery explain`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from mlir import ir

from tilery.dialect.builder import Site, site_of
from tilery.dialect.contract.errors import Span


@dataclass(frozen=True)
class Note:
    topic: str
    text: str
    site: Site
    is_refusal: bool = False
    """Whether it says why an optimisation was not made."""

    @property
    def span(self) -> Span | None:
        """Where its op was written."""
        return self.site[0] if self.site else None


_notes: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


@contextmanager
def collecting() -> Iterator[list[Note]]:
    notes: list[Note] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def record(op: ir.Operation, topic: str, text: str, is_refusal: bool = False) -> None:
    """Attaches a note to the op's source. For the whole kernel, pass its function."""
    if (notes := _notes.get()) is not None:
        notes.append(Note(topic, text, site_of(op), is_refusal))


def refuse(op: ir.Operation, topic: str, what: str, why: str) -> None:
    """Records that an optimisation was refused: `what` happens instead, and `why`."""
    record(op, topic, f"{what}: {why}", is_refusal=True)


def retract(op: ir.Operation, topic: str) -> None:
    """Drops what earlier passes said of the op on this topic, since it no longer holds."""
    if notes := _notes.get():
        site = site_of(op)
        notes[:] = [note for note in notes if (note.topic, note.site) != (topic, site)]


@contextmanager
def discarded_on_error() -> Iterator[None]:
    """Forgets the notes of an attempt that fails."""
    notes = _notes.get()
    count = len(notes or ())
    try:
        yield
    except Exception:
        if notes is not None:
            del notes[count:]
        raise
