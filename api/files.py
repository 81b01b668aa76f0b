"""Reads and writes the files that a caller names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeAlias

from tilery.dialect.contract.errors import ArgumentError, FileError, MissingFileError
from tilery.dialect.contract.storage import write_whole

FilePath: TypeAlias = str | os.PathLike[str]


def path_text(path: Any) -> str:
    """Refuses a number, which `open` would take for a descriptor, and close."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError.expected("a file's path", path)
    return os.fsdecode(path)


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    """The file, for reading. Any failure is a `FileError`."""
    name = path_text(path)
    with _naming(name), open(name, "rb") as file:
        yield file


def write_file(path: FilePath, contents: bytes) -> None:
    """The file appears whole or not at all. Any failure is a `FileError`."""
    name = path_text(path)
    with _naming(name):
        write_whole(name, contents)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        raise kind(error.errno, error.strerror, name) from None
