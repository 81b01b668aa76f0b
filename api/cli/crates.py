"""From the paths that `tilery check` is given to its files, and which of them see one another."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from tilery.cli.selection import read_input
from tilery.compilation import Source
from tilery.frontend import crates
from tilery.frontend import source as front_end
from tilery.frontend.names import LIBRARIES
from tilery.frontend.parser import module_names
from tilery.frontend.parser.scanning import may_hold_device_code

Collector = Callable[[], AbstractContextManager[None]]
"""Keeps a `CompileError`, and goes on after it."""


def is_rust(source: Source) -> bool:
    return not (source.is_bytecode or source.is_ir)


def read_files(paths: Sequence[str], collecting: Collector, warnings: list[str]) -> list[Source]:
    """The files named, those in the folders named, and all that they declare with `mod`.

    Of those that are not named, only the ones with device code are kept.
    """
    pending = [
        file
        for path in paths
        for file in (crates.rust_files_in(path) if os.path.isdir(path) else [path])
    ]
    # A file that is checked away from its crate, such as a test, may lack its host modules.
    is_crate = any(os.path.basename(path) in ("lib.rs", "main.rs") for path in pending)
    named, sources, seen = set(paths), [], set()
    for path in pending:
        if (real := os.path.realpath(path)) in seen:
            continue
        seen.add(real)
        with collecting():
            source = read_input(path)
            # Host code, such as generated bindings, may be far longer than a kernel's file may.
            if path in named or may_hold_device_code(source.text):
                sources.append(source)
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
        self._steps = {
            source: list(_path_steps(source.text)) for source in filter(is_rust, sources)
        }
        for source in self._steps:
            with collecting():
                self._own[source] = module_names(source.text, source.path)
                for name in self._own[source]:
                    self._holders.setdefault(name, []).append(source)

    def seen_by(self, source: Source) -> list[Source]:
        """The file itself, then those that it needs."""
        needed, known = [source], set(self._own.get(source, ()))
        for each in needed:
            for outer, name in self._steps.get(each, ()):
                if name in self._holders and name not in known:
                    # Of several modules with one name, `outer::name` is that in the file `outer`.
                    holder = min(self._holders[name], key=lambda s: _module_name(s.path) != outer)
                    known.update(self._own[holder])
                    needed.append(holder)
        return needed


def _path_steps(text: str) -> Iterator[tuple[str, str]]:
    """Each name in a `use` or in a path, with the name before it; but not in a library's."""
    for imported, written in re.findall(r"\buse\b([^;]*)|\b(\w++(?:\s*+::\s*+\w++)+)", text):
        words = re.findall(r"\w+", imported or written)
        if words and words[0] not in LIBRARIES:
            yield from zip(["", *words], words)


def _module_name(path: str) -> str:
    folder, name = os.path.split(os.path.splitext(path)[0])
    return os.path.basename(folder) if name == "mod" else name
