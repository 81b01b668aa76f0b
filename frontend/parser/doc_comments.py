"""Finds an item's doc comment. Only people read these, so the parser passes over them."""

import re
from inspect import cleandoc

from tilery.frontend.parser import scanning
from tilery.frontend.source import Source

_LANDMARK = re.compile(
    rf"""///(?!/)(?P<line>.*) | //.* | (?P<block>/\*) | (?P<attribute>\#\s*!?\s*\[)
    | (?P<boundary>[;{{}}]) | {scanning.CHARACTER} | {scanning.STRING}""",
    re.VERBOSE,
)
_BLOCK_MARGIN = re.compile(r"^[ \t]*\*(?= |$)", re.MULTILINE)


def doc_comment(source: Source, line: int, column: int) -> str | None:
    """That of the item whose name stands at this place."""
    stop = sum(len(text) + 1 for text in source.text.split("\n", line)[: line - 1]) + column - 1
    parts: list[str] = []
    offset = 0
    while found := _LANDMARK.search(source.text, offset, stop):
        offset = found.end()
        if found.lastgroup == "line":
            parts.append(found["line"])
        elif found.lastgroup == "boundary":
            parts.clear()
        elif found.lastgroup == "attribute":
            offset = scanning.bracket_end(source, found.start())
        elif found.lastgroup == "block":
            offset = scanning.comment_end(source, found.start())
            if re.match(r"/\*\*[^*/]", comment := source.text[found.start() : offset]):
                parts.append(_BLOCK_MARGIN.sub("", comment[3:-2]))
    return cleandoc("\n".join(["", *parts])).strip() or None
