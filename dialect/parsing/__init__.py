"""Reads IR, in the readable form or in MLIR's own. Other text gives a located `CompileError`."""

from dataclasses import replace

from mlir import ir

from tilery.dialect.contract.errors import CompileError, Diagnostic, Label
from tilery.dialect.parsing import generic, readable
from tilery.dialect.parsing.tokens import MAX_NESTING as MAX_NESTING

MAX_CHARACTERS = 1 << 25


def parse_module(text: str, path: str = "<ir>") -> ir.Module:
    """Parses IR of any stage and checks its structure; `verify` checks the tile dialect's rules.

    Ops that state no location are located in the text itself, under the name `path`.
    """
    if len(text) > MAX_CHARACTERS:
        message = f"`{path}` is longer than the limit of {MAX_CHARACTERS >> 20} MiB for IR"
        raise CompileError(Diagnostic("E0902", message))
    form = readable if readable.is_readable(text) else generic
    try:
        module = form.parse(text, path)
    except CompileError as error:
        raise quote_source(error, text, path) from None
    for name in filter(lambda name: name.startswith("tile."), module.operation.attributes):
        if not isinstance(module.operation.attributes[name], ir.StringAttr):
            raise CompileError(Diagnostic("E0901", f"the module's `{name}` must be a string"))
    return module


def quote_source(error: CompileError, text: str, path: str) -> CompileError:
    """The error, with the source line filled in wherever it points into this text."""
    lines = text.split("\n")

    def quote(label: Label) -> Label:
        if label.span.file != path or not 0 < label.span.line <= len(lines):
            return label
        return replace(label, source_line=lines[label.span.line - 1].removesuffix("\r"))

    return error.with_labels(quote)
