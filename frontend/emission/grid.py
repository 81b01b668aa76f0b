"""A block's place in the grid, which has as many axes as the outputs have.

The hardware's grid has three. With `Signature.extra_axes`, its last stands for the outputs' axes
from the third on, in row-major order.
"""

from collections.abc import Iterator
from functools import reduce
from itertools import zip_longest

from tilery.dialect import tile
from tilery.dialect.contract.conditions import tile_counts
from tilery.dialect.contract.signature import LaunchCheck, Signature
from tilery.dialect.definition import OpDef
from tilery.dialect.elements import I32
from tilery.dialect.parameter_rules import enclosing_kernel
from tilery.frontend.emission.arithmetic import binary
from tilery.frontend.emission.values import Tile, apply, constant

_LAST = 2


def grid_rank() -> int:
    outputs = (p for p in enclosing_kernel().signature.parameters if p.is_output)
    return max([_LAST + 1, *(len(output.shape) for output in outputs)])


def block_id(axis: int) -> Tile:
    if axis < _LAST or not (counts := _folded_counts()):
        return _from_hardware(tile.GET_TILE_BLOCK_ID, axis) if axis <= _LAST else constant(0)
    index = _from_hardware(tile.GET_TILE_BLOCK_ID, _LAST)
    index = reduce(lambda rest, count: binary("/", rest, count), counts[axis - _LAST :], index)
    return binary("%", index, block_count(axis)) if axis > _LAST else index


def block_count(axis: int) -> Tile:
    counts = _folded_counts() if axis >= _LAST else []
    if axis > _LAST:
        return next(iter(counts[axis - _LAST - 1 :]), constant(1))
    total = _from_hardware(tile.GET_NUM_TILE_BLOCKS, axis)
    return reduce(lambda rest, count: binary("ceil_div", rest, count), counts, total)


def _from_hardware(op: OpDef, axis: int) -> Tile:
    return apply(op, element=I32, shape=(), axis=axis)


def _folded_counts() -> list[Tile]:
    """The number of tiles along each axis past the third, if there may be several."""
    kernel = enclosing_kernel()
    output = kernel.signature.folded_output()
    if output is None:
        return []
    arguments = {name: value for value, name in kernel.inputs().items()}
    return [
        binary("ceil_div", Tile(I32, (), arguments["extent", output.name, axis]), size)
        for axis, size in enumerate(output.tile or ())
        if axis > _LAST
    ]


def agreement_checks(signature: Signature, location: str) -> Iterator[LaunchCheck]:
    """That the outputs agree on each folded axis. A host compares only the products."""
    folded = signature.folded_output()
    if folded is None:
        return
    for output in signature.parameters:
        if not output.is_output or output.is_shared or output is folded:
            continue
        pairs = zip_longest(tile_counts(output), tile_counts(folded), fillvalue=1)
        for axis, (count, wanted) in enumerate(pairs):
            if axis >= _LAST and count is not None and count != wanted:
                message = f"`{output.name}` and `{folded.name}` need as many tiles on axis {axis}"
                yield LaunchCheck(("eq", count, wanted), message, location)
