"""Globals"""

import math
from typing import Any, NamedTuple

from tilery.dialect import composites, rules, tile
from tilery.dialect.elements import I32, POINTER, Element
from tilery.frontend.builtins import pointers
from tilery.frontend.builtins.access import ORDER
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.emission.values import Tile, apply, broadcast, reshape

_GLOBAL = "cell: &Global<E, S>"
_OLD = "(Tile<E, S>, Token)"


class Global(NamedTuple):
    data: bytes
    symbol: str | None = None
    """Set once it is the value of a `static`."""


@builtin(
    "Global::new",
    "<E: ElementType, S>(value: E) -> Global<E, S>",
    "Initialises every element of a `static`, which outlives launches.",
)
def _filled(call: Call, value: Tile) -> Global:
    call.check_shape(call["S"])
    return Global(_stored([call.constant(value, 0)], call["E"]) * math.prod(call["S"]))


@builtin(
    "+Global::from_array",
    "<E: ElementType, N>(values: [E; N]) -> Global<E, {[N]}>",
    "Likewise, with a value for each element.",
)
def _listed(call: Call, values: tuple[Tile, ...]) -> Global:
    call.check_shape((len(values),))
    return Global(_stored([call.constant(value, 0) for value in values], call["E"]))


def _stored(numbers: list[float], element: Element) -> bytes:
    import ml_dtypes
    import numpy

    return numpy.array(numbers, getattr(ml_dtypes, element.numpy, element.numpy)).tobytes()


def _addresses(call: Call, cell: Global) -> Tile:
    rules.require(cell.symbol, "a `Global` must be a `static`")
    base, shape = Tile(POINTER, (), composites.global_array(str(cell.symbol), cell.data)), call["S"]
    if not shape:
        return base
    places = reshape(apply(tile.IOTA, element=I32, shape=(math.prod(shape),)), shape)
    return pointers.offset(broadcast(base, shape), places, call["E"])


@builtin(".load", f"<E, S>({_GLOBAL}, {ORDER}) -> {_OLD}", "Reads it.")
def _load(call: Call, cell: Global, ordering: str, scope: str) -> Any:
    return pointers.gather(call, _addresses(call, cell), ordering, (scope,), None, None)


@builtin(".store", f"<E, S>({_GLOBAL}, value: Tile<E, S>, {ORDER}) -> Token", "Writes it.")
def _store(call: Call, cell: Global, value: Tile, ordering: str, scope: str) -> Any:
    return pointers.scatter(call, _addresses(call, cell), value, ordering, (scope,), None)


@builtin(
    ".atomic_add", f"<E, S>({_GLOBAL}, value: Tile<E, S>, {ORDER}) -> {_OLD}", "The old value."
)
def _add(call: Call, cell: Global, value: Tile, ordering: str, scope: str) -> Any:
    mode = "addf" if value.element.is_float else "add"
    return pointers.update(call, _addresses(call, cell), value, mode, ordering, scope, None)
