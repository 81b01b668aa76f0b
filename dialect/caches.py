"""Caches of MLIR's types and attributes, each of which belongs to one context."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_caches: list[Any] = []
_served: object = None


def cache_in_context(function: F) -> F:
    """As `functools.cache`, for a function that takes or gives a type or an attribute."""
    _caches.append(cached := cache(function))
    return cast(F, cached)


def serve(context: object) -> None:
    """Empties the caches, unless they were filled in this context."""
    global _served
    if context is not _served:
        _served = context
        for each in _caches:
            each.cache_clear()
