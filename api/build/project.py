"""Reads a build's TOML file. It loads no compiler, so that a build with nothing to do is quick."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from tilery.build import LANGUAGES
from tilery.build.names import check_identifier
from tilery.compilation import Source, read_source, source_from
from tilery.dialect.contract.errors import TileryError
from tilery.dialect.contract.targets import full_arch
from tilery.files import opened

SUFFIXES = {"bundle": "tilery", "manifest": "json", "ptx": "ptx", "cubin": "cubin"}
"""Of the outputs that are written for each kernel and target."""

_KINDS = {str: "a string", bool: "true or false", dict: "a table", list: "a list"}


@dataclass(frozen=True)
class KernelTable:
    """One `[[kernel]]`."""

    place: str
    """For errors."""
    sources: tuple[Source, ...]
    entry: str | None
    name: str | None
    generics: dict[str, Any]
    options: dict[str, Any]
    like: list[dict[str, str]]
    strided: bool
    disjoint: bool


@dataclass(frozen=True)
class Project:
    name: str
    archs: list[str]
    emit: list[str]
    line_info: bool
    kernels: list[KernelTable]
    inputs: dict[Path, str]
    """The text of each file that the outputs depend on."""


class _Table:
    """Hands out a table's values, each checked for its type."""

    def __init__(self, values: dict[str, Any], place: str, keys: str) -> None:
        self._values, self.place = values, place
        for key in values:
            _check_choice(key, keys.split(), "key", place)

    def one(self, key: str, kind: type, default: Any = None) -> Any:
        value = self._values.get(key, default)
        if value is not None and not isinstance(value, kind):
            raise TileryError(f"{self.place}: `{key}` must be {_KINDS[kind]}, not {value!r:.40}")
        return value

    def many(self, key: str, kind: type, default: Iterable[Any] = ()) -> list[Any]:
        """A list, for which one item may stand."""
        value = self._values.get(key, list(default))
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, kind) for item in items):
            wanted = f"{_KINDS[kind]}, or a list of them"
            raise TileryError(f"{self.place}: `{key}` must be {wanted}, not {value!r:.40}")
        return items

    def needs(self, key: str, value: Any, example: str) -> Any:
        if not value:
            raise TileryError(f"{self.place}: `{key}` is missing or empty; write {example}")
        return value


def read_project(path: str) -> Project:
    """Paths in it start from its own folder, and stay so in the outputs, wherever that lies."""
    text = read_source(path).text
    try:
        top = _Table(tomllib.loads(text), path, "name arch emit line_info with kernel")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TileryError(f"{path} is not valid TOML: {error}") from None
    name = top.one("name", str, "kernels")
    check_identifier(name, f"{path}: the name")
    archs = top.needs("arch", top.many("arch", str), '`arch = ["sm_80", "sm_90a"]`')
    emit = top.needs("emit", top.many("emit", str, ["c"]), '`emit = ["c"]`')
    for kind in emit:
        _check_choice(kind, [*LANGUAGES, *SUFFIXES], "output", path)
    files = _Files(Path(path).parent)
    kernels = []
    for number, values in enumerate(top.needs("kernel", top.many("kernel", dict), "`[[kernel]]`")):
        keys = "file entry name generics options like strided disjoint with"
        table = _Table(values, f"{path}, kernel {number + 1}", keys)
        kernels.append(_kernel(table, files, top.many("with", str)))
    targets = list(dict.fromkeys(map(full_arch, archs)))
    inputs = {Path(path): text} | files.texts
    return Project(name, targets, emit, top.one("line_info", bool, True), kernels, inputs)


def _kernel(table: _Table, files: "_Files", shared: list[str]) -> KernelTable:
    file = table.needs("file", table.one("file", str), '`file = "kernels.rs"`')
    if (name := table.one("name", str)) is not None:
        check_identifier(name, f"{table.place}: the name")
    like = [{key: str(value) for key, value in each.items()} for each in table.many("like", dict)]
    if (strided := table.one("strided", bool, False)) and like:
        raise TileryError(f"{table.place}: `strided` assumes nothing, so it cannot go with `like`")
    return KernelTable(
        table.place,
        files.read((file, *table.many("with", str), *shared), table.place),
        table.one("entry", str),
        name,
        table.one("generics", dict, {}),
        table.one("options", dict, {}),
        like,
        strided,
        table.one("disjoint", bool, False),
    )


class _Files:
    """Reads each source once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[str, Source] = {}

    @property
    def texts(self) -> dict[Path, str]:
        return {self._folder / name: source.text for name, source in self._sources.items()}

    def read(self, names: Iterable[str], place: str) -> tuple[Source, ...]:
        unique = dict.fromkeys(map(os.path.normpath, names))
        for name in unique:
            if name not in self._sources:
                try:
                    with opened(self._folder / name) as file:
                        self._sources[name] = source_from(file, name)
                except TileryError as error:
                    raise TileryError(f"{place}: {error}") from None
        return tuple(self._sources[name] for name in unique)


def _check_choice(given: str, known: list[str], what: str, place: str) -> None:
    if given not in known:
        close = get_close_matches(given, known, n=1)
        hint = f"did you mean `{close[0]}`?" if close else f"the {what}s are {', '.join(known)}"
        raise TileryError(f"{place}: unknown {what} {given!r:.40}; {hint}")
