"""The tokens of the readable form, and a cursor over them that raises located errors."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import NamedTuple, TypeVar

from tilery.dialect.contract.errors import CompileError, Diagnostic, Label, Span

T = TypeVar("T")

MAX_NESTING = 200
"""Both parsers and our passes recurse, and a deep enough text would overflow the stack."""

_TOKEN = re.compile(
    r"""
    (?: [^\S\n]++ | //[^\n]*+ )*+
    (?:
      (?P<newline> \n | \Z )
    | (?P<value> %[\w.]++ )
    | (?P<shape> (?:\d++|\?) (?:x(?:\d++|\?))*+ x[^\W\d]\w*+ | (?:\d++|\?) (?:x(?:\d++|\?))++ )
    | (?P<number> \d++ (?:\.\d++)? (?:e[-+]?\d++)? (?![\w.]) )
    | (?P<word> \w [\w.]*+ )
    | (?P<alias> \#\w++ )
    | (?P<string> "(?:[^"\\\n]|\\.)*+" )
    | (?P<mark> << | >> | [<>=!]= | . )
    )
    """,
    re.VERBOSE,
)
_LONGEST_NUMBER = 400
"""Far more digits than any value needs, and far fewer than Python refuses to convert."""


class Token(NamedTuple):
    kind: str
    text: str
    line: int
    column: int


def _scan(text: str) -> Iterator[Token]:
    """A line that ends in a comma or an opening bracket goes on. The last token is `end`."""
    line, line_start, previous = 1, 0, ""
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        if kind != "newline" or previous not in (",", "(", "["):
            previous = match[kind]
            yield Token(kind, previous, line, match.start(kind) - line_start + 1)
        if match[kind] == "\n":
            line, line_start = line + 1, match.end()
    while True:
        yield Token("end", "", line, len(text) - line_start + 1)


class Cursor:
    """`next` is the token about to be read, and `last` the one before it."""

    def __init__(self, text: str, path: str) -> None:
        self.path, self._tokens, self._depth = path, _scan(text), 0
        self.last = self.next = next(self._tokens)

    def take(self) -> Token:
        self.last, self.next = self.next, next(self._tokens)
        return self.last

    def accept(self, text: str) -> bool:
        """Takes the next token if it is this one."""
        found = self.next.text == text
        if found:
            self.take()
        return found

    def expect(self, *texts: str) -> None:
        for text in texts:
            if not self.accept(text):
                raise self.expected(f"`{text}`")

    def of_kind(self, kind: str, what: str) -> Token:
        if self.next.kind != kind:
            raise self.expected(what)
        return self.take()

    @property
    def is_at_line_end(self) -> bool:
        return self.next.kind in ("newline", "end")

    def skip_blank_lines(self) -> None:
        while self.next.kind == "newline":
            self.take()

    def end_line(self) -> None:
        if not self.is_at_line_end:
            raise self.expected("the end of the line")
        self.skip_blank_lines()

    def separated(self, item: Callable[[], T]) -> list[T]:
        """One or more items, with commas between."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def bracketed(self, brackets: str, item: Callable[[], T]) -> list[T]:
        """Any number of items between a pair of brackets, such as `()`."""
        opening, closing = brackets[0], brackets[1]
        self.expect(opening)
        with self.nested():
            items = [] if self.next.text == closing else self.separated(item)
        self.skip_blank_lines()
        self.expect(closing)
        return items

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        self.limit_depth(self._depth)
        yield
        self._depth -= 1

    def limit_depth(self, depth: int, limit: int = MAX_NESTING) -> None:
        if depth > limit:
            raise self.error(self.last, f"IR nests deeper than the limit of {limit}", code="E0902")

    def number(self) -> int | float:
        token = self.of_kind("number", "a number")
        if len(token.text) > _LONGEST_NUMBER:
            raise self.error(token, "this number is too long")
        return int(token.text) if token.text.isdecimal() else float(token.text)

    def integer(self) -> int:
        sign, number = -1 if self.accept("-") else 1, self.number()
        if isinstance(number, float):
            raise self.error(self.last, f"expected an integer, found `{self.last.text}`")
        return sign * number

    def string(self) -> str:
        token = self.of_kind("string", "text in quotes")
        try:
            text: str = json.loads(token.text, strict=False)
            text.encode()
        except ValueError:
            raise self.error(token, "this text has an invalid escape") from None
        return text

    def name(self, what: str) -> str:
        """A word, or any text in quotes."""
        return self.string() if self.next.kind == "string" else self.of_kind("word", what).text

    def span(self, first: Token, last: Token | None = None) -> Span:
        last = last or first
        stop = last.column + max(len(last.text), 1)
        return Span(self.path, first.line, first.column, last.line, stop)

    def error(
        self, token: Token, message: str, help: str | None = None, code: str = "E0901"
    ) -> CompileError:
        return CompileError(Diagnostic(code, message, Label(self.span(token)), help=help))

    def expected(self, what: str) -> CompileError:
        ends = {"newline": "the end of the line", "end": "the end of the file"}
        found = ends.get(self.next.kind) or f"`{self.next.text:.40}`"
        return self.error(self.next, f"expected {what}, found {found}")

    def unknown(self, token: Token, what: str, known: Iterable[str]) -> CompileError:
        close = get_close_matches(token.text[:100], list(known), n=1)
        advice = f"did you mean `{close[0]}`?" if close else None
        return self.error(token, f"there is no {what} `{token.text:.100}`", advice)
