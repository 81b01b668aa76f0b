"""Turns the grammar into LALR(1) tables with Lark, and keeps them on disk as JSON.

Building takes far longer than compiling a kernel. With the tables cached, Lark is not imported.
"""

import json
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tilery.dialect.contract.storage import cache_folder, publish

STARTS = ("items", "block", "expressions", "signature")
END = "$END"


class Tables(NamedTuple):
    actions: list[dict[str, int]]
    """For each state and symbol: the state to shift to, or `~rule` to reduce. A terminal goes by
    its spelling, and a rule by its name and a colon."""
    rules: list[tuple[str, int, str, list[int | None], list[int]]]
    """Each rule's symbol, length and builder; the positions of the children that the builder
    takes, with None for one that is absent; and those of them that are lists to splice in."""
    starts: dict[str, tuple[int, int]]
    """The first and the accepting state."""


@cache
def tables() -> Tables:
    # Like bytecode, they belong beside the package. The disk cache serves a read-only one.
    folders = (Path(__file__).with_name("__pycache__"), cache_folder())
    return load([folder for folder in folders if folder])


def load(folders: list[Path]) -> Tables:
    """The tables from the first folder that has them; if none has, each gets them."""
    grammar = Path(__file__).with_name("grammar.lark").read_bytes()
    name = f"grammar-{zlib.crc32(grammar + Path(__file__).read_bytes()):08x}.tables"
    paths = [folder / name for folder in folders]
    for path in paths:
        # zlib's checksum tells a damaged file from a sound one.
        with suppress(OSError, zlib.error):
            return Tables(*json.loads(zlib.decompress(path.read_bytes())))
    built = build(grammar.decode())
    for path in paths:
        publish(path, zlib.compress(json.dumps(built).encode()))
    return built


def build(grammar: str) -> Tables:
    from lark import Lark
    from lark.parsers.lalr_analysis import Shift

    lark = Lark(grammar, parser="lalr", lexer="basic", start=list(STARTS))
    table = lark.parse_interactive("", STARTS[0]).parser_state.parse_conf.parse_table
    spelling = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    spelling |= {rule.origin.name: f"{rule.origin.name}:" for rule in lark.rules}
    numbers = {rule: number for number, rule in enumerate(lark.rules)}
    actions = [
        {
            spelling.get(symbol, str(symbol)): target if action is Shift else ~numbers[target]
            for symbol, (action, target) in table.states[state].items()
        }
        for state in range(len(table.states))
    ]
    starts = {start: (table.start_states[start], table.end_states[start]) for start in STARTS}
    return Tables(actions, [_describe(rule) for rule in lark.rules], starts)


def _describe(rule: Any) -> tuple[str, int, str, list[int | None], list[int]]:
    """Follows Lark's conventions: `_rule` is spliced, `?rule` passes a lone child through,
    `[x]` leaves None, and punctuation is dropped but from a `!rule`."""
    symbols, name = iter(enumerate(rule.expansion)), str(rule.origin.name)
    children: list[int | None] = []
    spliced = []
    for absent in rule.options.empty_indices or [False] * len(rule.expansion):
        if absent:
            children.append(None)
            continue
        position, symbol = next(symbols)
        if not symbol.is_term and symbol.name.startswith("_"):
            spliced.append(position)
        if not (symbol.is_term and symbol.filter_out) or rule.options.keep_all_tokens:
            children.append(position)
    builder = rule.alias or ("splice" if name.startswith("_") else name)
    if rule.options.expand1 and not rule.alias:
        builder = "pass"
    return f"{name}:", len(rule.expansion), str(builder), children, spliced
