"""Makes `fork` safe while other threads use Tilery.

The child has only the thread that forked. Whatever another thread was in the middle of stays so for
ever: its turn with MLIR, or one of Tilery's lazy imports. So a fork waits until there is neither.
"""

import _imp
import os
import sys
import time
from _thread import RLock, get_ident
from types import FrameType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_POLL_SECONDS = 0.001
_PATIENCE_SECONDS = 30
"""Far longer than any of our imports. Past it, that thread may be waiting for this one."""

_register = os.register_at_fork
_turns: dict[int, RLock] = {}


def _before_fork() -> None:
    # A module that is imported while we wait, such as `concurrent.futures`, may add hooks. Python
    # would then call those for after this fork, but not those for before it.
    missed: list[Callable[[], object]] = []

    def register_late(**hooks: "Any") -> None:
        _register(**hooks)
        missed.extend([hooks["before"]] if "before" in hooks else [])

    vars(os)["register_at_fork"] = register_late
    try:
        _wait_for_quiet()
    finally:
        vars(os)["register_at_fork"] = _register
    for hook in reversed(missed):
        hook()


def _wait_for_quiet() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        turn = _mlir_turn()
        turn.acquire()
        _imp.acquire_lock()  # so that no import starts after the look below
        is_quiet = not _is_another_thread_importing()
        if (is_quiet and _mlir_turn(turn) is turn) or time.monotonic() > deadline:
            _turns[get_ident()] = turn
            return
        _imp.release_lock()
        turn.release()
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    if turn := _turns.pop(get_ident(), None):
        _imp.release_lock()
        turn.release()


def _in_child() -> None:
    _after_fork()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _mlir_turn(default: RLock | None = None) -> RLock:
    """The lock of `session()`, if that has been imported."""
    return getattr(sys.modules.get("tilery.dialect.context"), "turn", default or RLock())


def _is_another_thread_importing() -> bool:
    threads = sys._current_frames()
    return any(_imports_for_us(frame) for thread, frame in threads.items() if thread != get_ident())


def _imports_for_us(frame: FrameType | None) -> bool:
    """Whether an import is under way that Tilery's code started."""
    is_importing = False
    while frame:
        module = frame.f_globals.get("__name__", "")
        if is_importing and _is_ours(module):
            return True
        is_importing |= frame.f_code.co_filename.startswith("<frozen importlib")
        frame = frame.f_back
    return False


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "tilery"


def _unlock_cached_properties() -> None:
    """Before Python 3.12, each `cached_property` has a lock that all its instances share."""
    from functools import cached_property

    modules = [module for name, module in list(sys.modules.items()) if _is_ours(name)]
    classes = {
        each for module in modules for each in vars(module).values() if isinstance(each, type)
    }
    for member in (member for kind in classes for member in vars(kind).values()):
        if isinstance(member, cached_property):
            vars(member)["lock"] = RLock()


def make_forks_safe() -> None:
    """Call it once, before anything is imported lazily."""
    # Hooks run last to first. That of `logging` takes a lock which importing Lark needs, so it must
    # run after the wait.
    import logging  # noqa: F401

    _register(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
