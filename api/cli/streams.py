"""The command's input and output: files, `-`, and colour on a terminal."""

import os
import sys
from typing import TextIO

from tilery.cli.arguments import UsageError
from tilery.dialect.contract.errors import CompileError
from tilery.explain.highlighting import for_terminal, language_of
from tilery.files import write_file


def show(text: str, stage: str | None = None, stream: TextIO | None = None) -> None:
    """Prints text, highlighted on a terminal if it is the code of some stage."""
    stream = stream or sys.stdout
    if stage not in (None, "manifest") and _takes_colour(stream):
        text = for_terminal(text, language_of(stage))
    stream.flush()
    stream.buffer.write(_encoded(text))
    stream.buffer.flush()


def write_output(path: str, content: str | bytes, stage: str | None = None) -> None:
    if path != "-":
        write_file(path, _encoded(content) if isinstance(content, str) else content)
    elif isinstance(content, str):
        show(content, stage)
    elif sys.stdout.isatty():
        raise UsageError("this output is binary: name a file with -o")
    else:
        sys.stdout.buffer.write(content)


def report(error: Exception | str) -> None:
    if isinstance(error, CompileError):
        from tilery.dialect.contract.rendering import render

        colour = _takes_colour(sys.stderr)
        text = "".join(f"{render(diagnostic, colour)}\n\n" for diagnostic in error.diagnostics)
    else:
        text = f"error: {error}\n"
    show(text, stream=sys.stderr)


def warn(*messages: str) -> None:
    show("".join(f"warning: {message}\n" for message in messages), stream=sys.stderr)


def _takes_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
