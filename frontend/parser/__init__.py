"""From text to the syntax tree."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.parser import recovery
from tilery.frontend.parser.driver import parse_as
from tilery.frontend.parser.scanning import find_device_code
from tilery.frontend.source import Place, Source


def parse(text: str, path: str = "<source>", lazy: bool = False) -> ast.SourceFile:
    """The device modules of a Rust file. Host code is skipped, not parsed.

    If `lazy`, the body of a function is parsed, and its errors raised, only when it is used;
    and an entry that does not parse at all is kept as `Unreadable`.
    """
    source = _source(text, path)
    places, has_bare_entry = find_device_code(source)
    modules = [_module(place, lazy) for place in places]
    if not places and not has_bare_entry and "\0" in source.text:
        raise CompileError(Diagnostic("E0007", f"`{path}` is not UTF-8", help="save it as UTF-8"))
    is_bare = has_bare_entry and not modules
    if is_bare:
        name = ast.Name(Place(source, 0, 0), _bare_name(path))
        whole = Place(source, 0, len(source.text))
        modules = [ast.Module(whole, name, _bare_items(whole, lazy))]
    errors: list[Diagnostic] = []
    for function in () if lazy else _functions(list(modules)):
        # Beside bare entries, a function such as `main` may be host code.
        if function.entry is not None or not is_bare:
            try:
                function.body  # noqa: B018
            except CompileError as error:
                errors += error.diagnostics
    if errors:
        raise CompileError(errors[: limits.MAX_ERRORS])
    return ast.SourceFile(source, modules, is_bare)


def module_names(text: str, path: str) -> list[str]:
    """Those of a file's device modules, found without parsing them."""
    places, has_bare_entry = find_device_code(_source(text, path))
    names = [name.text if (name := recovery.name_in(place)) else "" for place in places]
    return names or [_bare_name(path)] * has_bare_entry


def _source(text: str, path: str) -> Source:
    source = Source(text[: 2 * limits.FILE_SIZE.most + 2], str(path))
    limits.FILE_SIZE.enforce(len(source.text), Place(source, 0, 1))
    return source


def _bare_name(path: str) -> str:
    return re.sub(r"\W", "", PurePath(path).stem) or "kernels"


def _bare_items(place: Place, lazy: bool) -> list[ast.Item]:
    try:
        items: list[ast.Item] = parse_as("items", place)
    except CompileError:
        if not (lazy and (items := recovery.items_around_entries(place) or [])):
            raise
    return items


def _module(place: Place, lazy: bool) -> ast.Module:
    try:
        first = parse_as("items", place)[0]
    except CompileError:
        if not (lazy and (first := recovery.module_around_entries(place))):
            raise
    if not isinstance(first, ast.Module):
        raise first.place.error("E0001", "`#[cutile::module]` belongs on a `mod` with a body")
    return first


def _functions(items: list[ast.Item]) -> Iterator[ast.Function]:
    for item in items:
        if isinstance(item, ast.Function):
            yield item
        elif isinstance(item, ast.Module | ast.Impl | ast.Trait):
            yield from _functions(item.items)
