"""Which grid axes each value depends on, and along which axes blocks cannot run in lockstep."""

from mlir import ir

from tilery.compiler.analysis.memory import communication
from tilery.compiler.ir.control_flow import Branch, receivers
from tilery.compiler.ir.views import indices_of
from tilery.dialect import tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, find_all, ops_in

Axes = frozenset[int]

NO_AXES: Axes = frozenset()
ALL_AXES: Axes = frozenset(range(3))


class Variation:
    """An op with an effect also varies with the conditions of the branches around it."""

    def __init__(self, kernel: Kernel) -> None:
        self._axes: dict[ir.Value, Axes] = {}
        self.obstacles: dict[int, tuple[ir.Operation, str]] = {}
        """For each axis that must not be packed, the first op in the way and why."""
        self._settled = False
        while not self._settled:
            self._settled = True
            self._visit(kernel.body, NO_AXES)

    def of(self, *values: ir.Value) -> Axes:
        """The grid axes along which any of the values varies."""
        return NO_AXES.union(*(self._axes.get(value, NO_AXES) for value in values))

    def _visit(self, block: ir.Block, guards: Axes) -> None:
        for op in ops_in(block):
            if op.name in OPS:
                self._visit_tile_op(op, guards)
            elif op.name != "func.return":
                self._visit_structure(op, guards)

    def _visit_tile_op(self, op: ir.Operation, guards: Axes) -> None:
        row = OPS[op.name]
        if row is tile.EXTRACT:
            self._forbid(self.of(*indices_of(op)), op, "blocks extract different slices")
        if row is tile.GET_TILE_BLOCK_ID:
            self._axes[op.result] = frozenset({attributes_of(op)["axis"]})
        elif row is tile.ATOMIC_RMW:
            self._axes[op.result] = ALL_AXES
        elif row.has_result:
            self._axes[op.result] = self.of(*op.operands) | (guards if row.effect else NO_AXES)

    def _visit_structure(self, op: ir.Operation, guards: Axes) -> None:
        control = NO_AXES
        for operand, flow in zip(op.operands, receivers(op)):
            self._grow(flow, self.of(operand))
            if not flow:
                control |= self.of(operand)
        if Branch.of(op):
            self._grow(list(op.results), control)
            guards |= control
        else:
            self._forbid(control, op, "a loop's trip count differs between blocks")
        for block in blocks_of(op):
            self._visit(block, guards)

    def _grow(self, values: list[ir.Value], axes: Axes) -> None:
        for value in values:
            if not axes <= self.of(value):
                self._axes[value] = axes | self.of(value)
                self._settled = False

    def _forbid(self, axes: Axes, op: ir.Operation, reason: str) -> None:
        for axis in axes:
            self.obstacles.setdefault(axis, (op, reason))


def keeps_blocks_apart(kernel: Kernel) -> tuple[ir.Operation, str] | None:
    """The op for which the kernel needs a thread block for each logical block, and why."""
    solitary = ((op, "the kernel uses a global") for op in find_all(kernel.body, tile.GET_GLOBAL))
    return next(solitary, None) or communication(kernel)
