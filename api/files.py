"""Opens the files that a caller names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, TypeAlias

from tilery.dialect.contract.errors import ArgumentError, FileError, MissingFileError

FilePath: TypeAlias = str | os.PathLike[str]


def path_text(path: Any) -> str:
    """Refuses a number, which `open` would take for a descriptor, and close."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError.expected("a file's path", path)
    return os.fsdecode(path)


@contextmanager
def opened(path: FilePath, mode: Literal["rb", "wb"] = "rb") -> Iterator[BinaryIO]:
    name = path_text(path)
    try:
        with open(name, mode) as file:
            yield file
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(error.errno, error.strerror, name) from None
