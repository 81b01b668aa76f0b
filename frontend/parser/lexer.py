"""Cuts device code into the grammar's tokens."""

import re
from collections.abc import Iterator

from tilery.frontend import limits
from tilery.frontend.parser import scanning
from tilery.frontend.parser.tables import END
from tilery.frontend.source import Place

Token = tuple[str, str, int, int]
"""The terminal, the text, and its start and end."""

# What follows the `<<` of `Tile<<E as Trait>::Sum, S>`, which is no shift.
_QUALIFIED = r"[\w:]++\s++as\s++[\w:]++(?:<[^<>;]*+>)?>::"
_TOKEN = re.compile(
    rf"""(?:\s++|//.*+)*+(?:
      (?P<STRING>{scanning.STRING})
    | (?P<MACRO>(?!(?:if|while|return)!)[^\W\d]\w*+!(?=\s*[(\[]))
    | (?P<word>(?:r\#)?[^\W\d]\w*+)
    | (?P<NAME>(?<=[^.]\.)[0-9]++)
    | (?P<NUMBER>[0-9][0-9_]*+(?:\.(?![.\w])|\.[0-9][0-9_]*+)?(?:[eE][+-][0-9])?\w*+)
    | (?P<comment>/\*)
    | (?P<OPERATOR>\.\.=|<<(?!{_QUALIFIED})=?|[-+*/%^&|=!<]=|[/%^])
    | (?P<mark>::|->|=>|\.\.|&&|\|\||>>=?|>=|[-+*&|<>=!.,;:()\[\]{{}}])
    | (?P<attribute>\#\s*!?\s*\[)
    | (?P<character>{scanning.CHARACTER})
    | (?P<_LIFETIME>'\w+)
    | (?P<_UNSIZED>\?\s*Sized\b)
    | (?P<other>\S)
    | \Z)""",
    re.VERBOSE,
)
_ENTRY = re.compile(scanning.ENTRY)
_CONDITIONAL = re.compile(r"\s*cfg\b")
_RESTRICTION = re.compile(r"\s*\(\s*(?:crate|super|self|in\b[^()]*)\s*\)")
_WORDS = {
    **{
        word: word
        for word in (
            *("_", "as", "break", "const", "continue", "else", "fn", "for", "if", "impl", "in"),
            *("let", "loop", "mod", "mut", "pub", "return", "static", "struct", "trait", "type"),
            *("unsafe", "use", "where", "while"),
            *("async", "await", "dyn", "enum", "extern", "match", "move", "ref", "macro_rules"),
        )
    },
    "true": "BOOLEAN",
    "false": "BOOLEAN",
}
_ENDS_AN_OPERAND = {"NAME", "NUMBER", "STRING", "BOOLEAN", ")", "]", "}", ".."}
_ANGLES = {"<": 1, ">": -1, ">>": -2}


def tokens(place: Place) -> Iterator[Token]:
    """The tokens, with each `{` sorted into BODY, _RECORD or a plain brace."""
    depth, length, previous = 0, 0, ""
    conditions: list[int] = []  # The depth of each `if`, `while` or `for` that awaits its block.
    signature, angles = None, 0  # The depth of a `fn` that awaits its body, and its open `<`s.
    source, offset = place.source, place.start
    while True:
        kind, text, start, offset = _next_token(place, offset)
        if kind in "([":
            depth += 1
        elif kind in ")]}":
            depth -= 1
        elif kind == "{" and signature == depth and angles == 0:
            kind, signature, offset = "BODY", None, scanning.bracket_end(source, start)
        elif kind == "{":
            if conditions and conditions[-1] == depth:
                if previous in _ENDS_AN_OPERAND:
                    conditions.pop()
            elif previous in ("NAME", ">", ">>"):
                kind = "_RECORD"
            depth += 1
        elif kind in ("if", "while", "in"):
            conditions.append(depth)
        elif kind == "fn":
            signature, angles = depth, 0
        elif signature == depth:
            angles += _ANGLES.get(kind, 0)
            signature = None if kind == ";" else signature
        if depth > limits.BRACKETS.most:
            raise limits.BRACKETS.error(Place(source, start, offset))
        length = 0 if kind in (";", "}", "BODY") else length + 1
        if length > limits.STATEMENT.most:
            raise limits.STATEMENT.error(Place(source, start, offset))
        yield kind, text, start, offset
        previous = kind


def _next_token(place: Place, offset: int) -> Token:
    """Passes over comments, visibility, and attributes that mean nothing to a kernel."""
    source = place.source
    while True:
        match = _TOKEN.match(source.text, offset, place.end)
        if match is None or (kind := match.lastgroup) is None:
            return END, "", offset, offset
        text, start, offset = match[kind], match.start(kind), match.end()
        if kind == "mark":
            return text, text, start, offset
        if kind == "word" and text != "pub":
            return _WORDS.get(text, "NAME"), text.removeprefix("r#"), start, offset
        if kind == "word":
            restriction = _RESTRICTION.match(source.text, offset)
            offset = restriction.end() if restriction else offset
        elif kind == "comment":
            offset = scanning.comment_end(source, start)
        elif kind == "attribute":
            if _CONDITIONAL.match(source.text, offset):
                raise Place(source, start, offset).unsupported("`#[cfg]`", "use a const generic")
            offset = scanning.bracket_end(source, start)
            if _ENTRY.match(source.text, start):
                return "ENTRY", text, start, offset
        else:
            return kind, text, start, offset
