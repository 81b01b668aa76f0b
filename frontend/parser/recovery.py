"""Parses a module around the entries that do not parse, so that the others can still be used."""

import re
from collections.abc import Iterator

from tilery.dialect.contract.errors import CompileError
from tilery.frontend import syntax as ast
from tilery.frontend.parser.driver import parse_as
from tilery.frontend.parser.scanning import ENTRY, bracket_end, find, finder
from tilery.frontend.source import Place

_ENTRIES = finder("#", ENTRY)
_NAMES = finder("fm", r"\b(?:fn|mod)\s+(?:r\#)?(?P<name>\w+)")
_BRACES = finder("{", r"\{")
_AFTER_A_CONSTANT = re.compile(r"\s*[,>]")
"""Braces in a signature, as in `-> Tile<f32, { [4] }>`, are followed by one of these."""


def module_around_entries(place: Place) -> ast.Module | None:
    """For `mod name { .. }`. None if something other than an entry is at fault."""
    name, brace = name_in(place), next(find(_BRACES, place.source, place.start), None)
    if name is None or brace is None:
        return None
    items = items_around_entries(Place(place.source, brace.end(), place.end - 1))
    return None if items is None else ast.Module(place, name, items)


def items_around_entries(place: Place) -> list[ast.Item] | None:
    items: list[ast.Item] = []
    start = place.start
    try:
        for entry in _entries(place):
            items += [*parse_as("items", Place(place.source, start, entry.start)), *_entry(entry)]
            start = entry.end
        items += parse_as("items", Place(place.source, start, place.end))
    except CompileError:
        return None
    return items if any(isinstance(item, ast.Unreadable) for item in items) else None


def _entry(place: Place) -> list[ast.Item]:
    try:
        items: list[ast.Item] = parse_as("items", place)
    except CompileError as error:
        if (name := name_in(place)) is None:
            raise
        items = [ast.Unreadable(place, name, error.diagnostics)]
    return items


def _entries(place: Place) -> Iterator[Place]:
    """Each from its attribute to the end of its body."""
    source, end = place.source, place.start
    while (found := next(find(_ENTRIES, source, end), None)) and found.start() < place.end:
        end = bracket_end(source, found.start())
        while source.text[end - 1] != "}" or _AFTER_A_CONSTANT.match(source.text, end):
            end = bracket_end(source, end)
        yield Place(source, found.start(), min(end, place.end))


def name_in(place: Place) -> ast.Name | None:
    """That of the first function or module."""
    found = next(find(_NAMES, place.source, place.start), None)
    if found is None or found.end() > place.end:
        return None
    return ast.Name(Place(place.source, *found.span("name")), found["name"])
