"""Runs as Python starts under `python -m tilery.cutile`, and waits for `import cuda.tile`."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


class _Watcher:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "cuda.tile":
            return None
        sys.meta_path.remove(self)
        try:
            spec: Any = find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_enable(module: ModuleType) -> None:
            from tilery.cutile import enable

            execute(module)
            enable()

        spec.loader.exec_module = execute_and_enable
        return spec  # type: ignore[no-any-return]


def _run_the_hidden_one() -> None:
    """This file shadows any `sitecustomize` that the installation has."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _Watcher())
_run_the_hidden_one()
