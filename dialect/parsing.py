"""Reads IR in MLIR's own form. Text that is not IR gives a located `CompileError`."""

import re
from dataclasses import replace
from typing import NoReturn

from mlir import ir

from tilery.dialect.contract.errors import CompileError, Diagnostic, Label, Span
from tilery.dialect.migrations import migrate
from tilery.dialect.traversal import walk_op

MAX_CHARACTERS = 1 << 25
MAX_NESTING = 200
"""MLIR's parser and our passes recurse, and a deep enough text would overflow the stack."""

_UNNAMED = "-"
"""What MLIR calls text that it is handed as a string."""

_READABLE = re.compile(r"^kernel @", re.MULTILINE)
_TOKEN = re.compile(
    r"""
      (?P<nameless> "\w+\.?" (?=\s*\(\s*[%)]) )  # an op named only by its dialect
    | "(?:[^"\\\n]|\\.)*+" | //[^\n]* | -> | >= | <=
    | (?P<unquoted> (?<![\w.!\#@%^$-]) tile\.[\w.]++ (?!\s*[=,}]) )
    | (?P<open> [(\[{<] )
    | (?P<close> [)\]}>] )
    """,
    re.VERBOSE,
)


def parse_module(text: str, path: str = "<ir>") -> ir.Module:
    """Parses IR of any stage and checks its structure; `verify` checks the tile dialect's rules.

    Ops that state no location are located in the text itself, under the name `path`.
    """
    _screen(text, path)
    try:
        module = ir.Module.parse(text.encode(errors="replace"))
    except ir.MLIRError as error:
        found = [_diagnostic(report, text, path) for report in error.error_diagnostics]
        fallback = Diagnostic("E0901", "this is not MLIR")
        if found and _READABLE.search(text):
            advice = "the readable form cannot be read back; print the IR with --generic"
            found[0] = replace(found[0], help=advice)
        raise quote_source(CompileError(found or fallback), text, path) from None
    for name in filter(lambda name: name.startswith("tile."), module.operation.attributes):
        if not isinstance(module.operation.attributes[name], ir.StringAttr):
            raise CompileError(Diagnostic("E0901", f"the module's `{name}` must be a string"))
    for op in walk_op(module.operation):
        migrate(op)
        if (place := op.location).is_a_file() and place.filename == _UNNAMED:
            op.location = ir.Location.file(path, place.start_line, place.start_col)
    return module


def quote_source(error: CompileError, text: str, path: str) -> CompileError:
    """The error, with the source line filled in wherever it points into this text."""
    lines = text.split("\n")

    def quote(label: Label | None) -> Label | None:
        if label is None or label.span.file != path or not 0 < label.span.line <= len(lines):
            return label
        return replace(label, source_line=lines[label.span.line - 1].removesuffix("\r"))

    return CompileError(replace(each, primary=quote(each.primary)) for each in error.diagnostics)


def _screen(text: str, path: str) -> None:
    """Refuses what would crash MLIR's parser, or make it fail without saying where."""

    def refuse(token: re.Match[str], code: str, message: str) -> NoReturn:
        line = text.count("\n", 0, token.start()) + 1
        column = token.start() - text.rfind("\n", 0, token.start())
        label = Label(Span(path, line, column, line, column + len(token[0])))
        raise quote_source(CompileError(Diagnostic(code, message, label)), text, path)

    if len(text) > MAX_CHARACTERS:
        message = f"`{path}` is longer than the limit of {MAX_CHARACTERS >> 20} MiB for IR"
        raise CompileError(Diagnostic("E0902", message))
    depth = 0
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "close":
            depth = max(depth - 1, 0)
        elif token.lastgroup == "open" and (depth := depth + 1) > MAX_NESTING:
            refuse(token, "E0902", f"IR nests deeper than the limit of {MAX_NESTING}")
        elif token.lastgroup == "nameless":
            refuse(token, "E0901", "an op's name has the form `dialect.op`")
        elif token.lastgroup == "unquoted":
            form = f'"{token[0]}"(operands) {{attributes}} : (types) -> type'
            refuse(token, "E0901", f"tile ops have only the generic form, `{form}`")


def _diagnostic(report: ir.DiagnosticInfo, text: str, path: str) -> Diagnostic:
    place, label = report.location, None
    while place.is_a_callsite():
        place = place.callee
    if place.is_a_file() and place.start_line:
        file, line, column = place.filename, place.start_line, place.start_col
        if file == _UNNAMED:
            # MLIR counts columns in bytes.
            before = "".join(text.split("\n")[line - 1 : line]).encode(errors="replace")
            file, column = path, len(before[: column - 1].decode(errors="ignore")) + 1
        label = Label(Span(file, line, column, line, column + 1))
    return Diagnostic("E0901", str(report.message), label)
