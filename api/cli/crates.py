"""From the paths that `tilery check` is given to its files, and which of them see one another."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

from tilery.cli.selection import read_input
from tilery.compilation import Source
from tilery.frontend import crates
from tilery.frontend import source as front_end
from tilery.frontend.parser import module_names

Collector = Callable[[], AbstractContextManager[None]]
"""Keeps a `CompileError`, and goes on after it."""


def is_rust(source: Source) -> bool:
    return not (source.is_bytecode or source.is_ir)


def read_files(paths: Iterable[str], collecting: Collector, warnings: list[str]) -> list[Source]:
    """The files named, those in the folders named, and all that they declare with `mod`."""
    pending = [
        file
        for path in paths
        for file in (crates.rust_files_in(path) if os.path.isdir(path) else [path])
    ]
    # A file that is checked away from its crate, such as a test, may lack its host modules.
    is_crate = any(os.path.basename(path) in ("lib.rs", "main.rs") for path in pending)
    sources, seen = [], set()
    for path in pending:
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        with collecting():
            sources.append(source := read_input(path))
            if path != "-" and is_rust(source):
                for module in crates.declared_files(front_end.Source(source.text, path)):
                    if found := next(filter(os.path.isfile, module.candidates), None):
                        pending.append(found)
                    elif is_crate and not module.is_optional:
                        with collecting():
                            raise module.missing()
                    elif not module.is_optional:
                        warnings.append(f"{module.place}: `{module.place.text}` has no file")
    return sources


class Imports:
    """A file sees those whose device modules it names, so one broken file spoils no others."""

    def __init__(self, sources: Sequence[Source], collecting: Collector) -> None:
        self._holders: dict[str, list[Source]] = {}
        self._own: dict[Source, list[str]] = {}
        for source in filter(is_rust, sources):
            with collecting():
                self._own[source] = module_names(source.text, source.path)
                for name in self._own[source]:
                    self._holders.setdefault(name, []).append(source)

    def seen_by(self, source: Source) -> list[Source]:
        """The file itself, then those that it needs."""
        needed, known = [source], set(self._own.get(source, ()))
        for each in filter(is_rust, needed):
            for outer, name in _path_steps(each.text):
                if name in self._holders and name not in known:
                    # Of several modules with one name, `outer::name` is that in the file `outer`.
                    holder = min(self._holders[name], key=lambda s: _module_name(s.path) != outer)
                    known.update(self._own[holder])
                    needed.append(holder)
        return needed


def _path_steps(text: str) -> Iterable[tuple[str, str]]:
    """Each word that has a `::` beside it, or may be in a `use`'s braces, with the word before."""
    words = re.findall(r"\w+", " ".join(re.findall(r"\buse\b[^;]*|\b\w+(?:\s*::\s*\w+)+", text)))
    return zip(["", *words], words)


def _module_name(path: str) -> str:
    folder, name = os.path.split(os.path.splitext(path)[0])
    return os.path.basename(folder) if name == "mod" else name
