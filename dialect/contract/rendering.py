"""Prints diagnostics for people, in the manner of rustc, and for editors as JSON."""

import re
import unicodedata
from dataclasses import asdict
from itertools import groupby
from typing import Any, NamedTuple

from tilery.dialect.contract.errors import Diagnostic, Label

_RED, _BLUE, _BOLD = "1;31", "1;34", "1"
_TAB = "    "
_WIDEST_LINE = 140
# Source may hold anything, but control codes and changes of direction must not reach a terminal.
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _Mark(NamedTuple):
    """A label's extent on its first line, in cells of the terminal."""

    start: int
    stop: int
    text: str
    is_primary: bool


def render(diagnostic: Diagnostic, color: bool = False) -> str:
    def paint(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if color and text else text

    labels = [label for label in (diagnostic.primary, *diagnostic.secondary) if label]
    margin = " " * max((len(str(label.span.line)) for label in labels), default=1)
    bar = paint(f"{margin} |", _BLUE)
    heading = paint(f"error[{diagnostic.code}]", _RED)
    lines = [heading + paint(f": {_printable(diagnostic.message)}", _BOLD)]
    files: dict[str, list[Label]] = {}
    for label in labels:
        files.setdefault(label.span.file, []).append(label)
    for number, in_file in enumerate(files.values()):
        arrow = paint(margin + (":::" if number else "-->"), _BLUE)
        lines += [bar] * bool(number) + [f"{arrow} {_printable(str(in_file[0].span))}"]
        quoted = [label for label in in_file if label.source_line is not None]
        previous = None
        for line in sorted({label.span.line for label in quoted}):
            if previous is None or line > previous + 1:
                lines.append(bar if previous is None else paint("...", _BLUE))
            previous = line
            on_line = [label for label in quoted if label.span.line == line]
            text, marks = _lay_out(on_line, diagnostic.primary)
            lines.append(f"{paint(f'{line:>{len(margin)}} |', _BLUE)} {text}".rstrip())
            lines += [
                bar + " " + "".join(paint(part, _RED if main else _BLUE) for part, main in row)
                for row in _annotate(marks)
            ]
    footers = [("note", label.text) for label in labels if label.source_line is None and label.text]
    footers += [("note", note) for note in diagnostic.notes]
    footers += [("help", diagnostic.help)] if diagnostic.help else []
    lines += [bar] * bool(footers and labels)
    for kind, text in footers:
        indented = _printable(text).replace("\n", f"\n{margin}{' ' * 9}")
        lines.append(f"{paint(f'{margin} =', _BLUE)} {paint(kind, _BOLD)}: {indented}")
    return "\n".join(lines)


def to_json(diagnostic: Diagnostic) -> dict[str, Any]:
    """Lines and columns count characters from 1, and a span's end is one past its last."""

    def flat(label: Label) -> dict[str, Any]:
        return {**asdict(label.span), "text": label.text, "source_line": label.source_line}

    return {
        "code": diagnostic.code,
        "message": diagnostic.message,
        "primary": diagnostic.primary and flat(diagnostic.primary),
        "secondary": [flat(label) for label in diagnostic.secondary],
        "notes": list(diagnostic.notes),
        "help": diagnostic.help,
        "rendered": render(diagnostic),
    }


def _printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text.replace("\t", _TAB))


def _width(text: str) -> int:
    return sum(
        1 + (unicodedata.east_asian_width(character) in "WF")
        for character in _printable(text)
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def _lay_out(labels: list[Label], primary: Label | None) -> tuple[str, list[_Mark]]:
    """The line as shown, and its marks. A very long line is cut down to around its first label."""
    line = labels[0].source_line or ""
    first = max(0, labels[0].span.column - _WIDEST_LINE // 3) if len(line) > _WIDEST_LINE else 0
    last, lead = first + _WIDEST_LINE, "..." * bool(first)
    marks = []
    for label in labels:
        span = label.span
        stop = span.end_column - 1 if span.end_line == span.line else len(line.rstrip())
        left, right = (
            _width(lead + line[first : min(max(column, first), last)])
            for column in (span.column - 1, stop)
        )
        marks.append(_Mark(left, max(right, left + 1), _printable(label.text), label is primary))
    return _printable(lead + line[first:last] + "..." * (len(line) > last)), marks


def _annotate(marks: list[_Mark]) -> list[list[tuple[str, bool]]]:
    """The rows under a line: underlines, then each text on a stalk, the rightmost first."""
    width = max(mark.stop for mark in marks)
    underlines = [(" ", False)] * width
    # Drawing the longer marks first keeps those inside them visible.
    for mark in sorted(marks, key=lambda mark: (mark.start - mark.stop, mark.is_primary)):
        cell = ("^" if mark.is_primary else "-", mark.is_primary)
        underlines[mark.start : mark.stop] = [cell] * (mark.stop - mark.start)
    waiting = sorted((mark for mark in marks if mark.text), key=lambda mark: mark.start)
    if waiting and waiting[-1].stop == width and waiting[-1].start == max(m.start for m in marks):
        last = waiting.pop()
        underlines.append((f" {last.text}", last.is_primary))

    def stalks(stop: int) -> list[tuple[str, bool]]:
        columns = {mark.start: mark.is_primary for mark in waiting}
        return [("|" if k in columns else " ", columns.get(k, False)) for k in range(stop)]

    rows = [underlines, *([stalks(waiting[-1].start + 1)] if waiting else [])]
    while waiting:
        mark = waiting.pop()
        rows.append([*stalks(mark.start), (mark.text, mark.is_primary)])
    return [_merged(row) for row in rows]


def _merged(cells: list[tuple[str, bool]]) -> list[tuple[str, bool]]:
    return [
        ("".join(text for text, _ in run), is_primary)
        for is_primary, run in groupby(cells, key=lambda cell: cell[1])
    ]
