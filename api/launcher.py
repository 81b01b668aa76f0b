"""What makes a kernel callable. Once it is hot, repeat launches move to native code."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tilery.runtime.dispatch import Dispatcher
from tilery.runtime.shortcuts import Shortcut
from tilery.runtime.streams import Launch

if TYPE_CHECKING:
    from tilery.fast_launch.engine import NativeLauncher

HOT_REPEATS = 1000
"""Making the native launcher pauses the process once, so a kernel has to earn it."""
WARM_REPEATS = 8
"""Enough if MLIR is loaded already, since importing it is most of the pause."""


def _decline(args: Any, keywords: Any) -> None:
    return None


class Launcher:
    """The base of everything that is called like a kernel."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.may_go_native = os.environ.get("TILERY_NATIVE_LAUNCH") != "off"
        self._repeats = 0
        self._native: NativeLauncher | None = None
        self._try_natively: Callable[[Any, Any], Any] = _decline

    def __call__(self, /, *args: Any, **keywords: Any) -> Launch:
        """Launches where the arguments live. Keywords are parameters, generics, grid and stream."""
        outcome = self._try_natively(args, keywords)
        if type(outcome) is Launch:
            return outcome
        launch, shortcut, values = self.dispatcher.launch(args, keywords)
        if shortcut is not None:
            self._repeats += 1
            needed = WARM_REPEATS if "mlir.ir" in sys.modules else HOT_REPEATS
            if self._repeats >= needed and self.may_go_native:
                self._teach(outcome, shortcut, values)
        return launch

    def _teach(self, key: Any, shortcut: Shortcut, values: Sequence[Any]) -> None:
        if self._native is not None:
            self._native.learn(key, shortcut, values)
            return
        try:
            from tilery.fast_launch.engine import NativeLauncher

            self._native = NativeLauncher()
        except (ImportError, RuntimeError):  # a host that forbids generating code, say
            self.may_go_native = False
        else:
            self._try_natively = self._native.launch
