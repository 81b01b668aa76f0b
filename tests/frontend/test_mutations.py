"""Damaged source compiles to valid IR or gets a located diagnostic. Nothing else may happen.

`TILERY_MUTATIONS=20000 pytest tests/frontend/test_mutations.py` searches further.
"""

import os
import random
import re
import textwrap
from functools import cache
from pathlib import Path

import pytest

from end_to_end.language.sources import errors_in
from tilery.dialect.contract.rendering import render
from tilery.dialect.elements import ELEMENTS
from tilery.frontend.builtins import FUNCTIONS, METHODS

TESTS = Path(__file__).parents[1]
FILES = [
    TESTS.parent / "examples" / "yardstick.rs",
    *sorted(TESTS.glob("end_to_end/language/*.rs")),
    *sorted(TESTS.glob("frontend/diagnostics/*.rs")),
]
COUNT = int(os.environ.get("TILERY_MUTATIONS", 1000))
TOKEN = re.compile(r'"[^"\n]*"|\w+!?|::|->|\.\.=?|[<>=!+\-*&|]=|&&|\|\||\S')
ENTRY = re.compile(r"(?ms)^#\[cutile::entry.*?^}\n")
CALL = re.compile(r"(?<!fn )\b[\w.]+(?:\([^()]*\)|!\[[^\[\]]*\])")
KEYWORDS = re.compile("fn|let|mut|const|if|else|for|in|while|loop|unsafe|as|impl|struct|mod|use")
OPERATORS = ("+", "-", "/", "%", "^", "==", "!=", "<=", ">=", "&&", "||", "+=", "..=")
BUILTINS = [*FUNCTIONS, *METHODS, *ELEMENTS]
ODD = [
    *("0", "-1", "3", "64", "2147483647", "99999999999999999999", "1e999", "0.5", "true", "_"),
    *("()", "[]", "{}", "None", "return", "(return)", "break", "loop {}", "|a| a", "Self", "self"),
    *("bool", "u8", "i4", "f8e8m0fnu", "usize", "tf32", '"', "'", "/*", "#", "\0", "é", "&", "mut"),
]


def sample(text, rng):
    """The file with only one of its entries, which is where the damage will tell."""
    if text.count("#[cutile::module]") == 1:
        text = textwrap.dedent(text.partition("{")[2].rpartition("}")[0])
    kept = rng.choice(ENTRY.findall(text) or [""])
    return ENTRY.sub(lambda match: match[0] * (match[0] == kept), text)


@cache
def kind_of(token):
    if token[0].isdigit():
        return "number"
    if KEYWORDS.fullmatch(token) or not token[0].isalpha():
        return "operator" if token in OPERATORS else "syntax"
    return "capital" if token[0].isupper() else "name"


def mutate(text, rng):
    """Most changes keep the syntax sound, since inference and emission have more to get wrong."""
    tokens = list(TOKEN.finditer(text))
    entries = [match.span() for match in ENTRY.finditer(text)]
    inside = [token for token in tokens if any(a <= token.start() < b for a, b in entries)]
    pool, choice = inside if inside and rng.random() < 0.7 else tokens, rng.randrange(16)
    token = rng.choice([token for token in pool if choice < 4 or kind_of(token[0]) != "syntax"])
    before, after = text[: token.start()], text[token.end() :]
    match choice:
        case 0:
            return before
        case 1:
            return before + after
        case 2:
            return f"{before}{rng.choice(tokens)[0]} {token[0]}{after}"
        case 3 | 4 | 5 | 6:
            return before + rng.choice(ODD) + after
        case 7:
            lines = text.split("\n")
            lines.insert(rng.randrange(len(lines)), lines.pop(text.count("\n", 0, token.start())))
            return "\n".join(lines)
        case 8 | 9 if calls := list(CALL.finditer(text)):
            call = rng.choice(calls)
            return (
                text[: call.start()] + rng.choice([*ODD, *CALL.findall(text)]) + text[call.end() :]
            )
    alike = [other[0] for other in tokens if kind_of(other[0]) == kind_of(token[0])]
    extra = {"operator": OPERATORS, "name": BUILTINS}.get(kind_of(token[0]), [])
    return before + rng.choice(extra if extra and rng.random() < 0.3 else alike) + after


@pytest.mark.parametrize("part", range(10))
def test_damaged_source_compiles_or_gets_a_diagnostic(part):
    texts = [re.sub("//.*", "", path.read_text(encoding="utf-8")) for path in FILES]
    for seed in range(part, COUNT, 10):
        rng = random.Random(seed)
        (text,) = rng.choices(texts, [len(text) for text in texts])
        text = mutate(sample(text, rng), rng)
        try:
            for error in errors_in(text):
                assert error.primary.source_line is not None
                assert render(error).startswith("error[E0")
        except Exception as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise
