"""From text to the syntax tree."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.frontend import limits
from tilery.frontend import syntax as ast
from tilery.frontend.parser.driver import parse_as
from tilery.frontend.parser.scanning import find_device_code
from tilery.frontend.source import Place, Source


def parse(text: str, path: str = "<source>", lazy: bool = False) -> ast.SourceFile:
    """The device modules of a Rust file. Host code is skipped, not parsed.

    If `lazy`, the body of a function is parsed, and its errors raised, only when it is used.
    """
    source = Source(text[: 2 * limits.FILE_SIZE.most + 2], str(path))
    limits.FILE_SIZE.enforce(len(source.text), Place(source, 0, 1))
    places, has_bare_entry = find_device_code(source)
    modules = [_module(place) for place in places]
    if not places and not has_bare_entry and "\0" in source.text:
        raise CompileError(Diagnostic("E0007", f"`{path}` is not UTF-8", help="save it as UTF-8"))
    is_bare = has_bare_entry and not modules
    if is_bare:
        whole = Place(source, 0, len(source.text))
        name = ast.Name(Place(source, 0, 0), re.sub(r"\W", "", PurePath(path).stem) or "kernels")
        modules = [ast.Module(whole, name, parse_as("items", whole))]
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
    return ast.SourceFile(source, modules)


def _module(place: Place) -> ast.Module:
    first = parse_as("items", place)[0]
    if not isinstance(first, ast.Module):
        raise first.place.error("E0001", "`#[cutile::module]` belongs on a `mod` with a body")
    return first


def _functions(items: list[ast.Item]) -> Iterator[ast.Function]:
    for item in items:
        if isinstance(item, ast.Function):
            yield item
        elif isinstance(item, ast.Module | ast.Impl | ast.Trait):
            yield from _functions(item.items)
