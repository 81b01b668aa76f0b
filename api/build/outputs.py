"""A build's folder. A stamp in it records what was built from what."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import tilery
from tilery.build.project import Project
from tilery.cache import compiler_fingerprint
from tilery.dialect.contract.errors import TileryError
from tilery.files import write_file


class Folder:
    def __init__(self, path: str, project: Project) -> None:
        self.path, self._project = Path(path), project
        self._stamp = self.path / f".{project.name}.stamp"
        self._key = _digest(json.dumps([_fingerprint(), *project.inputs.values()]).encode())
        self._recorded_key, self._recorded = self._read_stamp()

    def is_up_to_date(self) -> bool:
        """Also mends the list of dependencies, which says where the folder and the sources lie."""
        if self._recorded_key != self._key or not all(map(self._is_as_recorded, self._recorded)):
            return False
        self._replace(self._dependencies(self._recorded))
        return True

    def write(self, files: Mapping[str, bytes]) -> None:
        """Leaves alone each file that is right already, so that what uses it is not rebuilt."""
        digests = {name: _digest(contents) for name, contents in files.items()}
        stamp = json.dumps({"key": self._key, "files": digests}, indent=1).encode()
        # The stamp comes last, so a build that stops halfway is done again.
        self._replace({**files, **self._dependencies(files), self._stamp.name: stamp})
        for name in self._recorded.keys() - files.keys():
            if self._is_as_recorded(name):  # else someone has made it their own
                (self.path / name).unlink()

    def _replace(self, files: Mapping[str, bytes]) -> None:
        sources = set(map(os.path.realpath, self._project.inputs))
        for path in (self.path / name for name in files):
            if os.path.realpath(path) in sources:
                raise TileryError(f"`{path}` is a source file, and would be overwritten")
        self.path.mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            if self._contents(name) != contents:
                write_file(self.path / name, contents)

    def _dependencies(self, files: Mapping[str, object]) -> dict[str, bytes]:
        """A rule as Make, Ninja and CMake read it, with the paths as the command was given them."""
        targets = " ".join(_for_make(self.path / name) for name in files)
        inputs = "".join(f" \\\n  {_for_make(path)}" for path in self._project.inputs)
        return {f"{self._project.name}.d": os.fsencode(f"{targets}:{inputs}\n")}

    def _read_stamp(self) -> tuple[str | None, dict[str, str]]:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            stamp = json.loads(self._contents(self._stamp.name) or b"")
            return stamp["key"], {Path(name).name: each for name, each in stamp["files"].items()}
        return None, {}

    def _is_as_recorded(self, name: str) -> bool:
        contents = self._contents(name)
        return contents is not None and _digest(contents) == self._recorded[name]

    def _contents(self, name: str) -> bytes | None:
        with suppress(OSError):
            return (self.path / name).read_bytes()
        return None


def _fingerprint() -> str:
    """Of the compiler, and of the code that chooses variants and writes launchers."""
    runtime = Path(tilery.dialect.__file__).parent.with_name("runtime")
    paths = [*Path(tilery.__file__).parent.glob("*.py"), *Path(__file__).parent.glob("*.py")]
    code = b"".join(path.read_bytes() for path in sorted([*paths, *runtime.glob("*.py")]))
    return compiler_fingerprint() + _digest(code)


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _for_make(path: Path) -> str:
    if "\n" in (text := str(path)):
        raise TileryError(f"a list of dependencies cannot hold the line break in {text!r}")
    return re.sub(r"[ #:]", r"\\\g<0>", text).replace("$", "$$")
