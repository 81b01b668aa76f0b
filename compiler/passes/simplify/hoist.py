"""Moves out of each loop what does not change from one trip to the next.

Only ops directly in the body move: what an `if` guards may be rare. Tiles that cost nothing to
make again (constants, broadcasts) move only with something that uses them, as they would otherwise
hold registers for the whole loop. An `assume`, or a load from raw memory, would be wrong to run
unasked, so it moves only if the body surely runs.
"""

from collections import Counter

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.memory import Roots
from tilery.compiler.ir.control_flow import LOOPS, ForLoop, WhileLoop
from tilery.compiler.ir.views import FREE_OPS, MemoryOp
from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in, view_parts, walk
from tilery.dialect.types import type_of

_FREE = (*FREE_OPS, tile.IOTA)
_TIED_TO_THEIR_PLACE = (tile.MAPPED_INDEX, tile.FORMAT)


def hoist_invariants(kernel: Kernel) -> None:
    """Before:  for %i { %a = muli %n, %n; ... }
    After:   %a = muli %n, %n; for %i { ... }
    """
    if loops := [op for op in walk(kernel.body) if op.name in LOOPS]:
        hoister = _Hoister(kernel)
        for loop in reversed(loops):
            hoister.hoist_from(loop)


class _Hoister:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._facts = kernel, Facts(kernel)
        self._memory = Memory(kernel, self._facts)

    def hoist_from(self, loop: ir.Operation) -> None:
        changed = self._memory.changed_by([loop])
        for block in blocks_of(loop):
            varying, invariant = set(block.arguments), []
            for op in ops_in(block):
                if varying.isdisjoint(op.operands) and self._may_move(op, changed):
                    invariant.append(op)
                else:
                    varying.update(op.results)
            needed: set[ir.Value] = set()
            for op in reversed(invariant):
                is_free = OPS[op.name] in _FREE and type_of(op.result).shape
                if op.result in needed or not is_free:
                    needed.update(op.operands, [op.result])
            for op in invariant:
                if op.result in needed:
                    op.move_before(loop)
                    if tile.LOAD_VIEW.matches(op):
                        notes.record(op, "hoist", "loaded once, before the loop")

    def _may_move(self, op: ir.Operation, changed: Roots) -> bool:
        row = OPS.get(op.name)
        if row is tile.ASSUME:
            return self._surely_runs(op)
        if row is tile.LOAD_VIEW:
            if not self._memory.may_move(op, changed):
                return False
            return self._is_whole_parameter(MemoryOp(op).view) or self._surely_runs(op)
        return row is not None and row.effect is Effect.NONE and row not in _TIED_TO_THEIR_PLACE

    def _surely_runs(self, op: ir.Operation) -> bool:
        """Whether the op runs at least once whenever its loop is reached."""
        if loop := ForLoop.of(op.parent):
            return self._facts.proves_less(loop.start, loop.stop, at=loop.op)
        return bool(op.block == WhileLoop(op.parent).before)

    def _is_whole_parameter(self, view: ir.Value) -> bool:
        """Whether the view is a tensor parameter, its axes in any order, and so safe to read."""
        symbols = self._facts.symbols
        base, extents, strides = view_parts(view)
        address = symbols[base].atom
        if address is None or address.kind != "input" or address.data[0] != "address":
            return False
        parameter = self._kernel.signature.parameter(address.data[1])
        axes = [
            tuple(symbols.input((part, parameter.name, axis)) for part in ("extent", "stride"))
            for axis in range(len(parameter.shape))
        ]
        found = Counter((symbols[e], symbols[s]) for e, s in zip(extents, strides))
        return parameter.kind == "tensor" and found == Counter(axes)
