"""Source text, places in it, and errors that point at them."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

from tilery.dialect.contract.errors import CompileError, Diagnostic, Label, Span

BUILTIN_PATH = "<builtin>"
"""Where the signatures of builtins are said to be."""


class Source:
    def __init__(self, text: str, path: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.path = path

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect_right(self._line_starts, offset)
        return line, offset - self._line_starts[line - 1] + 1

    def line(self, number: int) -> str | None:
        starts = self._line_starts
        if not 0 < number <= len(starts):
            return None
        return self.text[starts[number - 1] : starts[number] - 1 if number < len(starts) else None]


class Located(Protocol):
    """A place in the input of either front end."""

    def error(
        self, code: str, message: str, label: str = "", *, help: str | None = None
    ) -> CompileError: ...


class Place(NamedTuple):
    """A stretch of source by offset. Lines and columns are worked out only when asked for."""

    source: Source
    start: int
    end: int

    def __repr__(self) -> str:
        return str(self.span)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def span(self) -> Span:
        source = self.source
        return Span(source.path, *source.position(self.start), *source.position(self.end))

    def label(self, text: str = "") -> Label:
        span = self.span
        return Label(span, text, self.source.line(span.line))

    def error(
        self,
        code: str,
        message: str,
        label: str = "",
        also: Iterable[Label] = (),
        help: str | None = None,
    ) -> CompileError:
        return CompileError(Diagnostic(code, message, self.label(label), tuple(also), help=help))

    def unsupported(self, what: str, help: str | None = None) -> CompileError:
        return self.error("E0004", f"{what} is not supported in a kernel", help=help)


def with_source_lines(error: CompileError, sources: Mapping[str, Source]) -> CompileError:
    """The error, with the source line of each label filled in."""

    def quoted(label: Label) -> Label:
        source = sources.get(label.span.file)
        return replace(label, source_line=source.line(label.span.line)) if source else label

    return error.with_labels(quoted)


def suggestion(name: str, known: Iterable[str]) -> str | None:
    """Help for a name that may be a misspelling of a known one."""
    from difflib import get_close_matches

    by_lowercase = {candidate.lower(): candidate for candidate in sorted(known)}
    close = get_close_matches(name.lower()[:100], by_lowercase, n=1, cutoff=0.7)
    return f"did you mean `{by_lowercase[close[0]]}`?" if close else None


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
