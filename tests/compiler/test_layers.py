"""The import rules inside `compiler/`."""

import pytest

from support.imports import find_circle, import_graph, is_within

GRAPH = import_graph("compiler")
FOUNDATIONS = ("target", "layouts", "ir", "analysis")
"""Each may import those before it."""
SERVICES = ("notes", "pass_manager", "step_down")


def inside(*names):
    return [f"tilery.compiler.{name}" for name in names]


def imports_of(package):
    return [
        (module, imported)
        for module, found in GRAPH.items()
        if is_within(module, *inside(package))
        for imported in found
        if not is_within(imported, "tilery.dialect")
    ]


def test_there_is_no_circle():
    assert find_circle(GRAPH) is None


def test_the_compiler_imports_only_itself_and_the_dialect():
    everything = set().union(*GRAPH.values())
    assert not {x for x in everything if not is_within(x, "tilery.compiler", "tilery.dialect")}


@pytest.mark.parametrize("package", FOUNDATIONS)
def test_a_foundation_imports_only_those_below_it(package):
    allowed = inside(*FOUNDATIONS[: FOUNDATIONS.index(package) + 1])
    assert not [pair for pair in imports_of(package) if not is_within(pair[1], *allowed)]


def test_lowering_imports_no_pass():
    allowed = inside(*FOUNDATIONS, *SERVICES, "lowering")
    assert not [pair for pair in imports_of("lowering") if not is_within(pair[1], *allowed)]


def test_a_pass_imports_no_other_pass():
    """A pass is a module or a package in one of the groups. Any may tidy up with `simplify`."""

    def is_allowed(module, imported):
        own = ".".join(module.split(".")[:5])
        if is_within(module, *inside("passes.simplify")):
            return is_within(imported, *inside("passes.simplify", "interpreter"))
        return is_within(imported, own) or imported in inside("passes.simplify")

    pairs = imports_of("passes")
    others = [pair for pair in pairs if not is_within(pair[1], *inside(*FOUNDATIONS, *SERVICES))]
    assert not [pair for pair in others if not is_allowed(*pair)]
