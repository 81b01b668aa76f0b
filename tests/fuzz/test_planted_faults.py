"""Breaks the compiler on purpose. The first random kernels must notice, with no GPU."""

from functools import partial

import pytest

from fuzz.comparison import compare
from fuzz.generation import generate
from tilery.compiler.layouts import shared
from tilery.compiler.lowering import addresses, instructions, state
from tilery.compiler.passes.distribute import insert_barriers

SEEDS = range(150)


def remove_barriers(monkeypatch, in_shared):
    conflicts = insert_barriers._Inserter._conflict

    def overlooking(self, touch, other):
        return isinstance(touch.memory, range) != in_shared and conflicts(self, touch, other)

    monkeypatch.setattr(insert_barriers._Inserter, "_conflict", overlooking)


def narrow_the_swizzle(monkeypatch):
    swizzle = shared.swizzle
    monkeypatch.setattr(shared, "swizzle", lambda order, width, size: swizzle(order, 16, size))


def drop_masks(monkeypatch):
    monkeypatch.setattr(addresses.ViewAddresses, "inside", lambda view, index: None)


def let_every_replica_act(monkeypatch):
    monkeypatch.setattr(state.Lowering, "is_owner", lambda lowering, layout: None)


def drop_proxy_fences(monkeypatch):
    monkeypatch.setattr(instructions, "PROXY_FENCE", instructions.Instruction(""))


# For each: how to plant it, what a kernel must contain to be worth trying, and the symptom.
FAULTS = {
    "a removed barrier": (partial(remove_barriers, in_shared=True), "", "race"),
    "a removed global barrier": (partial(remove_barriers, in_shared=False), "store_ptr", "race"),
    "a wrong swizzle": (narrow_the_swizzle, "mma", "wrong values"),
    "a dropped mask": (drop_masks, "", "out of bounds"),
    "a replica counted twice": (let_every_replica_act, "atomic::Add", "wrong values"),
    "a dropped proxy fence": (drop_proxy_fences, "mma", "proxy fence"),
}


def simulated(case):
    return compare(case, ["simulator"])["simulator"]


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught(name, monkeypatch):
    plant, needed, symptom = FAULTS[name]
    cases = (case for case in map(generate, SEEDS) if needed in case.source)
    monkeypatch.setenv("TILERY_CACHE", "off")
    with monkeypatch.context() as patch:
        plant(patch)
        witness = next((case for case in cases if simulated(case).summary == symptom), None)
    assert witness is not None
    assert simulated(witness).verdict == "agrees"
