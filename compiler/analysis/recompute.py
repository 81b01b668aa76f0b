"""Tiles that any thread can compute from scalars alone, and so in any layout with no conversion."""

from mlir import ir

from tilery.dialect import tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of

_FREE = (tile.CONSTANT, tile.IOTA, tile.RESHAPE, tile.PERMUTE, tile.BROADCAST, tile.CAT)


def cheap_values(kernel: Kernel) -> set[ir.Value]:
    cheap: set[ir.Value] = set()
    for op in walk(kernel.body):
        row = OPS.get(op.name)
        is_tile = row and (row.elementwise or row in _FREE) and type_of(op.result).shape
        if is_tile and all(value in cheap or not type_of(value).shape for value in op.operands):
            cheap.add(op.result)
    return cheap
