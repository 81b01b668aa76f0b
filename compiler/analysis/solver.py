"""Computes a fact about a value on demand, from the facts about the values that it depends on.

Nothing here recurses, so a chain of any length is fine. Values that a loop carries depend on
themselves: they start from what enters the loop, and weaken until nothing changes.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Generic, TypeAlias, TypeVar

from mlir import ir

T = TypeVar("T")

Plan: TypeAlias = tuple[Sequence[ir.Value], Callable[..., T] | None]
"""The values that a fact depends on, and how to compute it from theirs. None means their join."""


def given(fact: T) -> Plan[T]:
    """A fact that depends on no other."""
    return (), lambda: fact


def same_as(value: ir.Value) -> Plan[T]:
    """The fact of another value."""
    return (value,), lambda fact: fact


class Solver(Generic[T]):
    """`solver[value]` is the fact. It is remembered, so drop the solver once an op is erased."""

    def __init__(self) -> None:
        self._known: dict[ir.Value, T] = {}

    def plan(self, value: ir.Value) -> Plan[T]:
        raise NotImplementedError

    def join(self, first: T, second: T) -> T:
        """What holds of a value that is sometimes the one and sometimes the other."""
        raise NotImplementedError

    def widen(self, value: ir.Value, before: T, after: T) -> T:
        """A weakening of a carried value's fact that can only happen a few times."""
        return after

    def __getitem__(self, value: ir.Value) -> T:
        if value not in self._known:
            self._solve(value)
        return self._known[value]

    def _solve(self, root: ir.Value) -> None:
        known = self._known
        plans: dict[ir.Value, Plan[T]] = {}
        unsettled: list[ir.Value] = []
        stack = [(root, False)]
        while stack:
            value, expanded = stack.pop()
            if expanded:
                inputs, compute = plans[value]
                if all(operand in known for operand in inputs):
                    facts = [known[operand] for operand in inputs]
                    known[value] = compute(*facts) if compute else reduce(self.join, facts)
                else:
                    unsettled.append(value)
            elif value not in known and value not in plans:
                plans[value] = self.plan(value)
                stack.append((value, True))
                stack.extend((operand, False) for operand in plans[value][0])
        if unsettled:
            self._settle(unsettled, plans)

    def _settle(self, values: list[ir.Value], plans: dict[ir.Value, Plan[T]]) -> None:
        known = self._known
        readers = defaultdict(list)
        for place, value in enumerate(values):
            for operand in plans[value][0]:
                readers[operand].append(place)
        queue = list(range(len(values)))
        queued = set(queue)
        while queue:
            place = heapq.heappop(queue)
            queued.remove(place)
            value = values[place]
            inputs, compute = plans[value]
            facts = [known[operand] for operand in inputs if operand in known]
            if len(facts) < (len(inputs) if compute else 1):
                continue
            fact = compute(*facts) if compute else reduce(self.join, facts)
            if value in known:
                if not compute and isinstance(value, ir.BlockArgument):
                    fact = self.widen(value, known[value], self.join(known[value], fact))
                if fact == known[value]:
                    continue
            known[value] = fact
            for reader in readers[value]:
                if reader not in queued:
                    queued.add(reader)
                    heapq.heappush(queue, reader)
