"""The disk cache. It can only save time: any entry may be missing, damaged or unwritable.

An entry is a file named by the hash of its key and of the compiler. It starts with the hash of
its contents, and is published by a rename, so readers see all of it or none.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tilery import dialect
from tilery.dialect.contract import records
from tilery.dialect.contract.storage import cache_folder, publish

T = TypeVar("T")

MAX_BYTES = 512 << 20
"""Room for some thousands of kernels, and little beside the toolchain's own size."""
_SHARDS = 256
"""Each holds its share of `MAX_BYTES`, so that a write looks at few files."""

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]{48,64}[.0-9]+")
"""An entry, or the draft of one that a process died writing."""
_TOOLCHAIN = ("xtc_", "nvidia_cuda_nvcc", "nvidia_nvvm", "lark-")


@cache
def compiler_fingerprint() -> str:
    """Changes with Tilery's source, and with the versions of the tools that it runs."""
    digest = hashlib.sha256()
    here = os.path.dirname(__file__)
    layers = os.path.dirname(dialect.__path__[0])
    paths = [os.path.join(here, name) for name in ("compilation.py", "ir_files.py", "user_ops.py")]
    for layer in ("dialect", "frontend", "compiler"):
        for parent, folders, names in os.walk(os.path.join(layers, layer)):
            folders[:] = set(folders) - {"__pycache__"}
            paths += [os.path.join(parent, n) for n in names if n.endswith((".py", ".lark", ".rs"))]
    for path in sorted(paths):
        with suppress(OSError), open(path, "rb", 0) as file:
            digest.update(file.read())
    tools = {os.environ.get(name, "") for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")}
    for place in sys.path:
        with suppress(OSError):
            tools.update(name for name in os.listdir(place) if name.startswith(_TOOLCHAIN))
    digest.update(repr(sorted(tools)).encode())
    return digest.hexdigest()


def _path(key: Any) -> Path | None:
    root = cache_folder()
    if root is None:
        return None
    text = json.dumps([compiler_fingerprint(), records.to_data(key)], sort_keys=True)
    name = hashlib.sha256(text.encode()).hexdigest()
    return root / name[:2] / name


def read(key: Any) -> bytes | None:
    """`key` is anything that `records.to_data` takes."""
    if path := _path(key):
        with suppress(OSError), open(path, "rb") as file:
            digest, contents = file.read(32), file.read()
            if hashlib.sha256(contents).digest() == digest:
                with suppress(OSError):
                    os.utime(path)
                return contents
    return None


def write(key: Any, contents: bytes) -> None:
    """Adds an entry if it can, and drops old ones to make room."""
    if path := _path(key):
        with suppress(OSError):
            _make_room(path.parent, len(contents))
        with suppress(OSError):
            path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        publish(path, hashlib.sha256(contents).digest() + contents)


def _make_room(shard: Path, needed: int) -> None:
    """Removes the entries used longest ago, and nothing that is not an entry."""
    entries = []
    for name in filter(_ENTRY_NAME.fullmatch, os.listdir(shard)):
        with suppress(OSError):
            status = os.stat(path := os.path.join(shard, name))
            entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        if (needed := needed + size) > MAX_BYTES // _SHARDS:
            with suppress(OSError):
                os.unlink(path)


def cached_bytes(key: Any, make: Callable[[], bytes]) -> bytes:
    """The entry, which is made and kept if it is missing."""
    contents = read(key)
    if contents is None:
        write(key, contents := make())
    return contents


def cached_record(kind: type[T], key: Any, make: Callable[[], T]) -> T:
    """`kind` is anything that `records.from_data` takes."""
    with suppress(ValueError):
        if contents := read(key):
            return records.from_data(kind, json.loads(contents))
    value = make()
    write(key, json.dumps(records.to_data(value)).encode())
    return value
