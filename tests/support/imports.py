"""The graph of imports between Tilery's modules, read from source: function-level ones count."""

import ast
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGES = {"api": "tilery"} | {
    folder: f"tilery.{folder}" for folder in ("compiler", "dialect", "frontend", "runtime")
}


@cache
def modules_in(folder):
    """The paths of the modules under one top-level folder, by their names."""
    found = {}
    for path in sorted((ROOT / folder).rglob("*.py")):
        parts = path.relative_to(ROOT / folder).with_suffix("").parts
        found[".".join([_PACKAGES[folder], *parts]).removesuffix(".__init__")] = path
    return found


@cache
def import_graph(folder):
    """For each module under the folder, the modules of Tilery that it imports."""
    known = {name for each in _PACKAGES for name in modules_in(each)}
    return {name: _imported_by(path, known) - {name} for name, path in modules_in(folder).items()}


def _imported_by(path, known):
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(member if member in known else node.module for member in members)
    return names & known


def find_circle(graph):
    """Modules that import one another in a circle, or None."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return None


def is_within(name, *packages):
    """Whether the module is one of these, or inside one."""
    return any(name == package or name.startswith(f"{package}.") for package in packages)
