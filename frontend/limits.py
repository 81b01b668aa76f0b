"""The stated limits. Each lies far above real kernels, and passing one is error E0005."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tilery.dialect.contract.errors import CompileError
from tilery.frontend.source import Located


class LimitError(CompileError):
    """Unlike other errors, it ends the search for more."""


class Limit(NamedTuple):
    most: int
    what: str

    def error(self, place: Located) -> LimitError:
        message = f"more than {self.most:,} {self.what}"
        return LimitError(place.error("E0005", message, "the limit is passed here").diagnostics)

    def enforce(self, count: int, place: Located) -> None:
        if count > self.most:
            raise self.error(place)


FILE_SIZE = Limit(1 << 21, "characters in a file")
STATEMENT = Limit(50_000, "tokens in a statement")
BRACKETS = Limit(128, "levels of nested brackets")
NESTING = Limit(1000, "levels of nested expressions, counting inlined calls")
BRANCHES = Limit(100, "levels of nested branches and loops")
INLINING = Limit(64, "levels of inlined calls")
INSTANCES = Limit(1000, "instantiations of functions in a kernel")
EXPRESSIONS = Limit(500_000, "expressions in a kernel after inlining")
INDIRECT_CALLS = Limit(2000, "calls of closures in a kernel after inlining")
TYPE_SIZE = Limit(1024, "parts in a type or an array")
PARAMETERS = Limit(1024, "parameters, or generics, of an entry")
RANK = Limit(6, "axes in a shape")
LIMITS = [limit for limit in globals().values() if isinstance(limit, Limit)]

MAX_ERRORS = 20

_FRAMES_PER_LEVEL = 20
_stack_lock = threading.RLock()


def _unlock_after_fork() -> None:
    """The thread that held the lock, if any, does not exist in the child."""
    global _stack_lock
    _stack_lock = threading.RLock()


os.register_at_fork(after_in_child=_unlock_after_fork)


@contextmanager
def deep_stack() -> Iterator[None]:
    """Gives recursion room to reach `NESTING`. Calls between Python functions use no C stack."""
    with _stack_lock:
        before = sys.getrecursionlimit()
        sys.setrecursionlimit(before + _FRAMES_PER_LEVEL * NESTING.most)
        try:
            yield
        finally:
            sys.setrecursionlimit(before)
