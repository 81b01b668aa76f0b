"""Finds the loops whose speed is that of the tensor cores."""

from mlir import ir

from tilery.dialect import block_ops, tile
from tilery.dialect.builder import body_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all


def matrix_loops(kernel: Kernel) -> list[ir.Operation]:
    """Each `scf.for` that is the nearest loop around a matrix multiply."""
    loops: dict[ir.Block, ir.Operation] = {}
    for op in find_all(kernel.body, tile.MMAF, tile.MMAI, block_ops.MMA_START):
        while op.name not in ("scf.for", "scf.while", "func.func"):
            op = op.parent
        if op.name == "scf.for":
            loops[body_of(op)] = op
    return list(loops.values())
