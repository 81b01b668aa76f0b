"""Finds a crate's files as rustc does, by following `mod name;` through host code."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tilery.dialect.contract.errors import CompileError
from tilery.frontend.parser.scanning import find, finder
from tilery.frontend.source import Place, Source

_LANDMARKS = finder(
    r"#m(){}\[\];",
    r'\#\s*\[\s*path\s*=\s*"(?P<path>[^"\\]*)"\s*\]|(?P<condition>\#\s*\[\s*cfg(?:_attr)?\b)'
    r"|\bmod\s+(?:r\#)?(?P<name>\w+)\s*[;{]|\bmacro_rules!|[(){}\[\];]",
)
_OWN_THEIR_FOLDER = ("lib.rs", "main.rs", "mod.rs")


class ModuleFile(NamedTuple):
    """What a `mod name;` stands for."""

    place: Place
    candidates: list[str]
    """The first of these paths that exists is the file."""
    is_optional: bool
    """It is under a `#[cfg]`, so there may be no such file."""

    def missing(self) -> CompileError:
        message = f"cannot find the file of the module `{self.place.text}`"
        help = f"create {' or '.join(f'`{path}`' for path in self.candidates[:2])}"
        return self.place.error("E0105", message, help=help)


class _Scope(NamedTuple):
    """What an open bracket is inside."""

    folders: tuple[str, ...] = ()
    """Those of the inline modules."""
    is_optional: bool = False
    is_macro: bool = False


def declared_files(source: Source) -> Iterator[ModuleFile]:
    folder, name = os.path.split(source.path)
    # Any other file keeps its modules in a folder of its name, unless it is a crate's root.
    beneath = [] if name in _OWN_THEIR_FOLDER else [os.path.join(folder, os.path.splitext(name)[0])]
    scopes, item, path = [_Scope()], _Scope(), None
    for landmark in find(_LANDMARKS, source, 0):
        text, outer = landmark[0], scopes[-1]
        if landmark["path"] is not None:
            path = landmark["path"]
        elif text == "macro_rules!":
            item = item._replace(is_macro=True)
        elif landmark["condition"] or text in "([":
            item = item._replace(is_optional=item.is_optional or bool(landmark["condition"]))
            scopes.append(outer._replace(is_macro=outer.is_macro or item.is_macro))
        elif text in ")]":
            scopes = scopes[:-1] or scopes
        else:
            module = landmark["name"]
            inner = _Scope(
                (*outer.folders, path or module) if module else outer.folders,
                outer.is_optional or item.is_optional,
                outer.is_macro or item.is_macro,
            )
            if text.endswith("{"):
                scopes.append(inner)
            elif text == "}":
                scopes = scopes[:-1] or scopes
            elif module and not inner.is_macro:
                bases = [folder] if path and not outer.folders else [*beneath, folder]
                stems = [os.path.normpath(os.path.join(base, *inner.folders)) for base in bases]
                endings = [""] if path else [".rs", f"{os.sep}mod.rs"]
                candidates = [stem + ending for stem in stems for ending in endings]
                yield ModuleFile(
                    Place(source, *landmark.span("name")), candidates, inner.is_optional
                )
            item, path = _Scope(), None


def rust_files_in(folder: str) -> Iterator[str]:
    """At any depth, in order; but for hidden ones, and what Cargo has built."""
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(name for name in folders if name != "target" and name[0] != ".")
        for name in sorted(names):
            if re.fullmatch(r"[^.].*\.rs", name):
                yield os.path.normpath(os.path.join(parent, name))


def _raise(error: OSError) -> None:
    raise error
