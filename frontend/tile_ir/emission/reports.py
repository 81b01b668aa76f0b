"""Assertions and printing."""

import re

from mlir import ir

from tilery.dialect import rules, tile
from tilery.dialect.elements import BOOL, POINTER
from tilery.frontend.emission.values import Tile
from tilery.frontend.tile_ir.bytecode.model import Op
from tilery.frontend.tile_ir.emission.translator import Translator, translates

_SPECIAL = re.compile(
    r"(?P<literal>%%|[{}])"
    r"|%(?:(?P<options>[-+ #0]*\d*(?:\.\d*)?)(?:hh?|ll?)?(?P<letter>[diuxXopeEfFgGaA]))?"
)
"""A `%` with no conversion after it prints its value in the usual way for its type."""


@translates("assert")
def _assert(translator: Translator, op: Op) -> list[Tile]:
    tile.ASSERT(translator.tile(op["condition"]).ir, message=op["text"] or "assertion failed")
    return []


@translates("print")
def _print(translator: Translator, op: Op) -> list[Tile]:
    values, formatted = translator.tiles(op["values"]), list[ir.Value]()

    def rewritten(match: re.Match[str]) -> str:
        if match["literal"]:
            return "%" if match["literal"] == "%%" else match["literal"] * 2
        rules.require(len(formatted) < len(values), "its text has too many conversions")
        value = values[len(formatted)]
        usual = "f" if value.element.is_float else "p" if value.element is POINTER else "d"
        letter = match["letter"] or usual
        unsigned = letter in "uxXo" or value.element is BOOL
        conversion = f"%{match['options'] or ''}{letter}"
        formatted.append(tile.FORMAT(value.ir, conversion=conversion, unsigned=unsigned))
        return "{}"

    text = _SPECIAL.sub(rewritten, op["text"])
    rules.require(len(formatted) == len(values), "its text has too few conversions")
    tile.PRINT(*formatted, text=text)
    return []
