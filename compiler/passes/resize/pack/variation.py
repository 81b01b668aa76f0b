"""Which grid axes each value depends on, and along which axes blocks cannot run in lockstep."""

from mlir import ir

from tilery.compiler.analysis.memory import communication
from tilery.compiler.analysis.solver import Plan, Solver, given
from tilery.compiler.ir.control_flow import LOOPS, Branch, ancestors, controls, owner_of, sources
from tilery.compiler.ir.views import indices_of
from tilery.dialect import tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, row_of, walk

Axes = frozenset[int]

NO_AXES: Axes = frozenset()
ALL_AXES: Axes = frozenset(range(3))


class Variation(Solver[Axes]):
    """An op with an effect also varies with the conditions of the branches around it."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.obstacles: dict[int, tuple[ir.Operation, str]] = {}
        """For each axis that must not be packed, the first op in the way and why."""
        for op in walk(kernel.body):
            if tile.EXTRACT.matches(op):
                self._forbid(indices_of(op), op, "blocks extract different slices")
            elif op.name in LOOPS:
                self._forbid(controls(op), op, "a loop's trip count differs between blocks")

    def of(self, *values: ir.Value) -> Axes:
        """The grid axes along which any of the values varies."""
        return NO_AXES.union(*(self[value] for value in values))

    def join(self, first: Axes, second: Axes) -> Axes:
        return first | second

    def plan(self, value: ir.Value) -> Plan[Axes]:
        op, row = owner_of(value), row_of(value)
        if row is tile.GET_TILE_BLOCK_ID:
            return given(frozenset({attributes_of(op)["axis"]}))
        if row is tile.ATOMIC_RMW:
            return given(ALL_AXES)
        origins = list(op.operands) if row else sources(value)
        deciding = ancestors(op) if row and row.effect else [op]
        origins += (branch.condition for branch in map(Branch.of, deciding) if branch)
        return (origins, None) if origins else given(NO_AXES)

    def _forbid(self, values: list[ir.Value], op: ir.Operation, reason: str) -> None:
        for axis in self.of(*values):
            self.obstacles.setdefault(axis, (op, reason))


def keeps_blocks_apart(kernel: Kernel) -> tuple[ir.Operation, str] | None:
    """The op for which the kernel needs a thread block for each logical block, and why."""
    solitary = ((op, "the kernel uses a global") for op in find_all(kernel.body, tile.GET_GLOBAL))
    return next(solitary, None) or communication(kernel)
