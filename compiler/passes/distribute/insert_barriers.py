"""`insert-barriers`: keep program order between threads, in shared and in global memory.

The pass carries forward the accesses made since the last barrier, round loops too, and puts a
barrier before any access that conflicts with one of them.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.analysis import Aliases, Facts
from tilery.compiler.analysis.accesses import view_of
from tilery.compiler.analysis.memory import ANYWHERE, Roots, overlap
from tilery.compiler.ir.addressing import ACCESSES, accessed
from tilery.compiler.ir.editing import before, loops_around
from tilery.compiler.layouts.algebra import has_replicas
from tilery.compiler.passes.distribute.allocate_shared import allocation_of, extent
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    blocks_of,
    constant_value,
    is_unused,
    ops_in,
    view_parts,
    walk_op,
)
from tilery.dialect.types import Layout, type_of

_SHARED_WRITES = (block_ops.STORE_SHARED, block_ops.RING_FILL)
_SHARED_READS = (block_ops.LOAD_SHARED, block_ops.MMA_START, tile.PRINT)


@dataclass(frozen=True)
class Touch:
    memory: range | Roots
    writes: bool
    family: Hashable = None
    """Touches of one family need no barrier between them."""

    def conflicts(self, other: "Touch") -> bool:
        if not (self.writes or other.writes) or (self.family and self.family == other.family):
            return False
        if isinstance(self.memory, range) and isinstance(other.memory, range):
            return self.memory.start < other.memory.stop and other.memory.start < self.memory.stop
        if isinstance(self.memory, range) or isinstance(other.memory, range):
            return False
        return overlap(self.memory, other.memory)


Pending = frozenset[Touch]


class _Inserter:
    def __init__(self, kernel: Kernel) -> None:
        self._aliases, self._facts = Aliases(kernel), Facts(kernel)
        self._touches: dict[ir.Operation, Pending] = {}
        self._back_edges: dict[ir.Operation, Pending] = {}

    def visit(self, block: ir.Block, pending: Pending) -> Pending:
        turn = None
        for op in ops_in(block):
            row = OPS.get(op.name)
            if row is block_ops.BARRIER:
                pending = frozenset()
            elif row in (block_ops.TAKE_TURN, block_ops.PASS_TURN):
                turn = op if row is block_ops.TAKE_TURN else None
            elif op.name == "scf.if":
                arms = [self.visit(arm, pending) for arm in blocks_of(op)]
                pending = frozenset().union(*arms, pending if len(arms) < 2 else ())
            elif touches := self._touched(op):
                if any(new.conflicts(old) for new in touches for old in pending):
                    # A warpgroup that waited during its turn would wait for ever.
                    with before(turn or op):
                        block_ops.BARRIER()
                    pending = frozenset(touch for touch in pending if turn and not touch.writes)
                pending = pending | touches if row else self._visit_loop(op, pending)
        return pending

    def _visit_loop(self, loop: ir.Operation, entering: Pending) -> Pending:
        while True:
            assumed = entering | self._back_edges.get(loop, frozenset())
            pending, leaving = assumed, entering
            for block in blocks_of(loop):
                pending = self.visit(block, pending)
                leaving |= pending
            if pending <= assumed:
                return leaving
            self._back_edges[loop] = assumed | pending

    def _touched(self, op: ir.Operation) -> Pending:
        if op not in self._touches:
            inner = (self._touched(other) for other in list(walk_op(op))[1:] if other.name in OPS)
            own = self._shared(op) | self._global(op) if op.name in OPS else frozenset()
            self._touches[op] = own.union(*inner)
        return self._touches[op]

    @staticmethod
    def _shared(op: ir.Operation) -> Pending:
        row, touches = OPS[op.name], set()
        if row in _SHARED_WRITES + _SHARED_READS:
            for owner in filter(None, map(allocation_of, op.operands)):
                # A ring orders its own slots. A TMA ring's bytes are never used for anything else.
                ring = attributes_of(owner)["ring"]
                if ring != "tma":
                    family = ring and (ring, owner.result)
                    touches.add(Touch(extent(owner), row in _SHARED_WRITES, family))
        return frozenset(touches)

    def _global(self, op: ir.Operation) -> Pending:
        row = OPS[op.name]
        if row is block_ops.RING_FILL:
            return frozenset({Touch(self._aliases[op.operands[1]], False)})
        if row not in ACCESSES:
            return frozenset()
        if attributes_of(op)["ordering"] in ("acquire", "release", "acq_rel"):
            return frozenset({Touch(ANYWHERE, True)})
        writes = Effect.WRITE in row.effect
        return frozenset({Touch(self._aliases.touched_by(op), writes, self._family(op, writes))})

    def _family(self, op: ir.Operation, writes: bool) -> Hashable:
        if OPS[op.name] is tile.ATOMIC_RMW:
            mode = attributes_of(op)["mode"]
            return mode if mode != "xchg" and is_unused(op.result) else None
        # Through one view and one layout, an element always meets the same thread.
        view, kind = view_of(op), type_of(accessed(op))
        if view is None or not isinstance(kind.layout, Layout):
            return None
        if (has_replicas(kind.layout) and not writes) or self._may_overlap_itself(view):
            return None
        moves = loops_around(view.owner.operation) and any(
            self._facts.launch_expression(part) is None for part in view.owner.operands
        )
        return None if moves else (view, kind)

    def _may_overlap_itself(self, view: ir.Value) -> bool:
        """Whether two elements may share an address. The launch rules that out for outputs."""
        strides = view_parts(view)[2]
        is_line = len(strides) == 1 and bool(constant_value(strides[0]))
        return not is_line and any(root.kind != "output" for root in self._aliases[view])


def insert_barriers(kernel: Kernel) -> None:
    _Inserter(kernel).visit(kernel.body, frozenset())
