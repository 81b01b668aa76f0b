"""The import rules of `runtime/` and `api/`. Imports in functions, or for types, count too."""

import pytest

from support.imports import find_circle, import_graph, is_within

RUNTIME_LAYERS = {
    "values": "keys dtypes arguments overlap dlpack",
    "devices": "driver faults devices streams libraries captures",
    "memory": "storage copies tensor interop creation graphs",
    "checks": "request generics assumptions variants binding resizing",
    "launches": "parameters modules functions plans shortcuts dispatch",
}
"""Each may import itself and those before it."""


@pytest.mark.parametrize("folder", ["runtime", "api"])
def test_there_is_no_circle(folder):
    assert find_circle(import_graph(folder)) is None


def test_the_runtime_imports_only_what_is_free_of_mlir():
    allowed = ("tilery.runtime", "tilery.dialect.contract", "tilery.dialect.elements")
    imported = set().union(*import_graph("runtime").values())
    assert not [name for name in imported if not is_within(name, *allowed)]


def test_no_layer_of_the_runtime_imports_a_later_one():
    depths = {
        f"tilery.runtime.{name}": depth
        for depth, names in enumerate(RUNTIME_LAYERS.values())
        for name in names.split()
    }
    graph = import_graph("runtime")
    assert set(depths) == set(graph) - {"tilery.runtime"}
    pairs = [(module, imported) for module in depths for imported in graph[module] & set(depths)]
    assert not [
        (module, imported) for module, imported in pairs if depths[imported] > depths[module]
    ]


def test_the_library_does_not_import_the_command_line():
    for module, imported in import_graph("api").items():
        is_a_command = is_within(module, "tilery.cli") or module.endswith("__main__")
        assert is_a_command or not [name for name in imported if is_within(name, "tilery.cli")]


def test_the_native_launcher_knows_only_the_runtime():
    allowed = ("tilery.fast_launch", "tilery.runtime", "tilery.dialect")
    for module, imported in import_graph("api").items():
        if is_within(module, "tilery.fast_launch"):
            assert not [name for name in imported if not is_within(name, *allowed)]
