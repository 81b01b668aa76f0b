"""Reads MLIR's own form, with MLIR's parser."""

import re
from typing import NoReturn

from mlir import ir

from tilery.dialect.builder import span_at
from tilery.dialect.contract.errors import CompileError, Diagnostic, Label, Span
from tilery.dialect.migrations import migrate
from tilery.dialect.parsing.tokens import MAX_NESTING
from tilery.dialect.traversal import walk_op

_UNNAMED = "-"
"""What MLIR calls text that it is handed as a string."""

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


def parse(text: str, path: str) -> ir.Module:
    screen(text, path)
    try:
        module = ir.Module.parse(text.encode(errors="replace"))
    except ir.MLIRError as error:
        raise translated(error, text, path) from None
    migrate(module)
    for op in walk_op(module.operation):
        if (place := op.location).is_a_file() and place.filename == _UNNAMED:
            op.location = ir.Location.file(path, place.start_line, place.start_col)
    return module


def screen(text: str, path: str) -> None:
    """Refuses what would crash MLIR's parser, or make it fail without saying where."""

    def refuse(token: re.Match[str], code: str, message: str) -> NoReturn:
        line = text.count("\n", 0, token.start()) + 1
        column = token.start() - text.rfind("\n", 0, token.start())
        label = Label(Span(path, line, column, line, column + len(token[0])))
        raise CompileError(Diagnostic(code, message, label))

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


def translated(error: ir.MLIRError, text: str, path: str) -> CompileError:
    """What MLIR's parser or verifier reported of this text."""
    found = [_diagnostic(report, text, path) for report in error.error_diagnostics]
    return CompileError(found or Diagnostic("E0901", "this is not MLIR"))


def _diagnostic(report: ir.DiagnosticInfo, text: str, path: str) -> Diagnostic:
    span = span_at(report.location)
    if span is None or not span.line:
        return Diagnostic("E0901", str(report.message))
    if span.file == _UNNAMED:
        # MLIR counts columns in bytes.
        before = "".join(text.split("\n")[span.line - 1 : span.line]).encode(errors="replace")
        column = len(before[: span.column - 1].decode(errors="ignore")) + 1
        span = Span(path, span.line, column, span.line, column + 1)
    return Diagnostic("E0901", str(report.message), Label(span))
