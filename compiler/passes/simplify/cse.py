"""Common subexpressions: an op that repeats an earlier one is replaced by it."""

from typing import Any

from mlir import ir

from tilery.compiler.analysis import Memory
from tilery.compiler.analysis.memory import Roots, is_weak_load
from tilery.compiler.ir.control_flow import LOOPS
from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in

_COMMUTATIVE = (tile.ADDI, tile.MULI, tile.ANDI, tile.ORI, tile.XORI, tile.MINI, tile.MAXI)


def merge_common_ops(kernel: Kernel) -> None:
    """Pure ops merge, and so do weak loads unless something between them may write the memory."""
    _Merger(kernel).visit(kernel.body)


class _Merger:
    def __init__(self, kernel: Kernel) -> None:
        self._memory = Memory(kernel)
        self._available: dict[tuple[Any, ...], tuple[ir.Value, int]] = {}
        self._writes = 0
        """Counts writes, and so serves as a clock."""
        self._last_write: dict[Roots, int] = {}

    def visit(self, block: ir.Block) -> None:
        shadowed = []
        for op in ops_in(block):
            row = OPS.get(op.name)
            if row is None:
                self._visit_regions(op)
            elif row.effect is Effect.NONE or is_weak_load(op):
                operands = frozenset(op.operands) if row in _COMMUTATIVE else tuple(op.operands)
                stored = op.attributes
                key = row, operands, op.result.type, *((name, stored[name]) for name in stored)
                earlier = self._available.get(key)
                if earlier and (row.effect is Effect.NONE or self._unwritten(op, earlier[1])):
                    op.result.replace_all_uses_with(earlier[0])
                    op.erase()
                else:
                    shadowed.append((key, earlier))
                    self._available[key] = op.result, self._writes
            else:
                self._note_write(op)
        for key, earlier in reversed(shadowed):
            if earlier:
                self._available[key] = earlier
            else:
                del self._available[key]

    def _visit_regions(self, op: ir.Operation) -> None:
        if op.name in LOOPS:
            # A write late in the body comes before the start of the next trip.
            self._note_write(op)
        for block in blocks_of(op):
            self.visit(block)

    def _note_write(self, op: ir.Operation) -> None:
        if changed := self._memory.changed_by([op]):
            self._writes += 1
            self._last_write[changed] = self._writes

    def _unwritten(self, load: ir.Operation, since: int) -> bool:
        later = (roots for roots, at in self._last_write.items() if at > since)
        return self._memory.may_move(load, frozenset().union(*later))
