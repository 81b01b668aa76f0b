"""The errors that users see. A diagnostic is data; `rendering` turns it into text."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from tilery.dialect.contract.frozen import frozen


@frozen
class Span:
    """A stretch of source. Lines and columns count from 1; the end is one past the last column."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@frozen
class Label:
    span: Span
    text: str = ""
    source_line: str | None = None
    """The line that the span starts on, once someone who holds the source has filled it in."""


@frozen
class Diagnostic:
    code: str
    message: str
    primary: Label | None = None
    secondary: tuple[Label, ...] = ()
    notes: tuple[str, ...] = ()
    help: str | None = None

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """How IPython and Jupyter show it."""
        from tilery.dialect.contract.rendering import render

        printer.text(render(self, color=True))


class TileryError(Exception):
    """The base of every error that Tilery raises."""


class CompileError(TileryError):
    """The source or IR is wrong, or the target cannot run it."""

    def __init__(self, diagnostics: Diagnostic | Iterable[Diagnostic]) -> None:
        found = [diagnostics] if isinstance(diagnostics, Diagnostic) else list(diagnostics)
        super().__init__(found)
        self.diagnostics = found

    def with_labels(self, changed: Callable[[Label], Label]) -> "CompileError":
        """The same error, with the function applied to each label."""
        return CompileError(
            replace(
                each,
                primary=each.primary and changed(each.primary),
                secondary=tuple(map(changed, each.secondary)),
            )
            for each in self.diagnostics
        )

    def __str__(self) -> str:
        from tilery.dialect.contract.rendering import render

        return "\n\n".join(render(diagnostic) for diagnostic in self.diagnostics)

    def _render_traceback_(self) -> list[str]:
        """What IPython and Jupyter show in place of the compiler's own frames."""
        from tilery.dialect.contract.rendering import render

        reports = [render(diagnostic, color=True) for diagnostic in self.diagnostics]
        return "\n\n".join([*reports, *getattr(self, "__notes__", ())]).split("\n")


class LaunchError(TileryError):
    """The arguments are wrong, or a check that moved to launch failed. Nothing ran."""


class ArgumentError(LaunchError, TypeError, ValueError):
    """A function other than a kernel got a wrong argument. Python's own names catch it too."""

    @classmethod
    def expected(cls, what: str, found: object) -> "ArgumentError":
        is_plain = isinstance(found, int | float | str | list | tuple | None)
        shown = f"{found!r:.40}" if is_plain else type(found).__name__
        return cls(f"expected {what}, found {shown}")


class SharingError(ArgumentError, BufferError):
    """An array's memory cannot be shared, for which DLPack asks for a `BufferError`."""


class FileError(TileryError, OSError):
    """A file cannot be read or written."""

    def __str__(self) -> str:
        return f"`{self.filename}`: {self.strerror}"


class MissingFileError(FileError, FileNotFoundError):
    """A file, or the folder for one, does not exist."""


class KernelError(TileryError):
    """A check failed while the kernel ran."""


class DeviceError(TileryError):
    """The GPU or its driver is missing, too old or out of memory."""
