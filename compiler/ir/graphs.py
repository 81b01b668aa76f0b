"""Reachability and equivalence classes, over values or anything else that hashes."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


def closure(start: Iterable[T], following: Callable[[T], Iterable[T]]) -> set[T]:
    """All that can be reached from these, themselves included."""
    reached, pending = set(), list(start)
    while pending:
        if (item := pending.pop()) not in reached:
            reached.add(item)
            pending += following(item)
    return reached


class UnionFind(Generic[T]):
    """Disjoint sets. Each item starts in one of its own."""

    def __init__(self) -> None:
        self._parents: dict[T, T] = {}

    def find(self, item: T) -> T:
        """The item that stands for this one's set."""
        while (parent := self._parents.get(item)) is not None:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, kept: T, other: T) -> None:
        """Merges their sets. What stood for the first then stands for both."""
        if (root := self.find(kept)) != (merged := self.find(other)):
            self._parents[merged] = root
