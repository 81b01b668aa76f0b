"""Splits text into coloured pieces, for terminals and for the HTML page alike."""

import re
from collections.abc import Iterator
from typing import Literal

Language = Literal["rust", "ir", "ptx", "report"]

_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_NUMBER = r"(?<![\w.])\d[\w]*(?:\.\d+)?(?:e[-+]?\d+)?"

_RULES: dict[Language, dict[str, str]] = {
    "rust": {
        "comment": r"//.*",
        "string": _STRING,
        "keyword": r"\b(?:as|break|const|continue|else|false|fn|for|if|impl|in|let|loop|mod|mut"
        r"|pub|return|static|struct|trait|true|type|unsafe|use|while)\b|#\[[\w:]+",
        "type": r"\b(?:[A-Z]\w*|bool|usize|(?:[iuf]|bf|tf)\d\w*)\b",
        "number": _NUMBER,
        "op": r"\b[a-z_]\w*+(?=[(!])",
    },
    "ir": {
        "comment": r"//.*",
        "op": r'(?<== )"?[a-z_][\w.]*"?(?= [^<]|\(|$)|^ *+"[\w.]+"',
        "string": _STRING,
        "keyword": r"^ *+(?:\} )?[a-z][\w.]*",
        "value": r"[%@^][\w.$#]+",
        "type": r"\b(?:tile|tensor|vector)<[^<>\n]*>?|[#!][\w.]+"
        r"|\b(?:(?:[if]|bf|tf)\d\w*|ptr|view)\b",
        "number": _NUMBER,
    },
    "ptx": {
        "comment": r"//.*",
        "string": _STRING,
        "op": r"(?<!\S)[a-z][\w.:]*+(?=[ \t;])",
        "keyword": r"(?<!\S)\.\w+",
        "value": r"[%$][\w.$]+",
        "number": _NUMBER,
    },
    "report": {"op": r"^\S.*"},
}

_ESCAPES = {
    "comment": "2",
    "string": "32",
    "keyword": "1;34",
    "op": "1",
    "value": "36",
    "type": "35",
    "number": "33",
}


def language_of(stage: str | None) -> Language:
    """How to colour what a stage prints. Text of no stage is a report."""
    return "report" if stage is None else "ptx" if stage == "ptx" else "ir"


def pieces(text: str, language: Language) -> Iterator[tuple[str | None, str]]:
    """The whole text in order, each piece with its kind, or None if it is plain."""
    pattern = "|".join(f"(?P<{kind}>{rule})" for kind, rule in _RULES[language].items())
    end = 0
    for match in re.finditer(pattern, text, re.MULTILINE):
        yield None, text[end : match.start()]
        yield match.lastgroup, match[0]
        end = match.end()
    yield None, text[end:]


def for_terminal(text: str, language: Language) -> str:
    return "".join(
        f"\x1b[{_ESCAPES[kind]}m{piece}\x1b[0m" if kind else piece
        for kind, piece in pieces(text, language)
    )
