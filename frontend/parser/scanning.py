"""Skips over Rust without parsing it, minding only comments, strings and characters."""

import re
from collections.abc import Iterator

from tilery.frontend.source import Place, Source

STRING = r'"[^"\\]*+(?:\\[\s\S][^"\\]*+)*+"|r(?P<hashes>\#*+)"[\s\S]*?"(?P=hashes)'
CHARACTER = r"'(?:[^'\\\n]|\\.[^'\n]{0,8})'"
ENTRY = r"\#\s*\[\s*(?:(?:::)?\s*cutile(?:_macro)?\s*::\s*)?entry\b"
_MODULE = r"\#\s*\[\s*(?:::)?\s*cutile(?:_macro)?\s*::\s*module\b"
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def finder(first: str, wanted: str) -> re.Pattern[str]:
    """A pattern for `find`. What is `wanted` must begin with one of the characters in `first`."""
    # The lookahead lets the search pass quickly over characters that begin nothing.
    return re.compile(
        rf"""(?=[/"'r{first}])(?://.*|(?P<comment>/\*)|{CHARACTER}|{STRING}"""
        rf"""|(?P<unclosed>"|r\#*+")|(?P<wanted>{wanted}))"""
    )


_LANDMARKS = finder("#m", rf"{_MODULE}|{ENTRY}|macro_rules!\s*\w+\s*[({{\[]")
_BRACKETS = finder(r"(){}\[\]", r"[(){}\[\]]")
_COMMENT_MARKS = re.compile(r"/\*|\*/")


def comment_end(source: Source, start: int) -> int:
    """The end of the block comment that opens at `start`. Rust's comments nest."""
    depth = 0
    for mark in _COMMENT_MARKS.finditer(source.text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise Place(source, start, start + 2).error("E0002", "this comment is never closed")


def find(pattern: re.Pattern[str], source: Source, offset: int) -> Iterator[re.Match[str]]:
    """The matches that lie outside comments and strings."""
    while match := pattern.search(source.text, offset):
        offset = match.end()
        if match.lastgroup == "wanted":
            yield match
        elif match.lastgroup == "comment":
            offset = comment_end(source, match.start())
        elif match.lastgroup == "unclosed":
            raise Place(source, *match.span()).error("E0002", "this string is never closed")


def bracket_end(source: Source, start: int) -> int:
    """The end of the first bracketed group at or after `start`."""
    opened: list[re.Match[str]] = []
    for bracket in find(_BRACKETS, source, start):
        if bracket[0] in _CLOSERS:
            opened.append(bracket)
            continue
        last = opened.pop() if opened else None
        if last is None or _CLOSERS[last[0]] != bracket[0]:
            also = [Place(source, *last.span()).label("this is still open")] if last else []
            place = Place(source, *bracket.span())
            raise place.error("E0002", f"unexpected `{bracket[0]}`", "it closes nothing", also)
        if not opened:
            return bracket.end()
    if not opened:
        raise Place(source, start - 1, start).error("E0001", "expected a `mod` after this")
    raise Place(source, *opened[-1].span()).error("E0002", f"`{opened[-1][0]}` is never closed")


def may_hold_device_code(text: str) -> bool:
    return bool(re.search(f"{_MODULE}|{ENTRY}", text))


def find_device_code(source: Source) -> tuple[list[Place], bool]:
    """Each `mod` that follows `#[cutile::module]`, and whether an entry lies outside them all."""
    modules, has_bare_entry, offset = [], False, 0
    while landmark := next(find(_LANDMARKS, source, offset), None):
        if landmark[0].startswith("macro_rules"):
            offset = bracket_end(source, landmark.end() - 1)
            continue
        offset = start = bracket_end(source, landmark.start())
        if landmark[0].endswith("entry"):
            has_bare_entry = True
            continue
        # Further attributes and `pub(crate)` may come before the braces.
        while source.text[offset - 1] != "}":
            offset = bracket_end(source, offset)
        modules.append(Place(source, start, offset))
    return modules, has_bare_entry
