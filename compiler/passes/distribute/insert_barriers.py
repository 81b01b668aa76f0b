"""`insert-barriers`: keep program order between threads, in shared and in global memory.

The pass carries forward the accesses made since the last barrier, round loops too, and puts a
barrier before any access that conflicts with one of them. It also marks the uses of rings that
need a proxy fence.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.analysis import Memory
from tilery.compiler.analysis.memory import ANYWHERE, Roots, writes
from tilery.compiler.analysis.multiplies import buffers_used
from tilery.compiler.ir.control_flow import Branch
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import ACCESSES, FILLS, Allocation, MemoryOp, Multiply, operand
from tilery.compiler.layouts.algebra import has_replicas
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, Effect, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, find_all, ops_in, walk, walk_op
from tilery.dialect.types import Layout

_SHARED_WRITES = (block_ops.STORE_SHARED, *FILLS)
_SHARED_READS = (
    block_ops.LOAD_SHARED,
    block_ops.GATHER_SHARED,
    block_ops.MMA_START,
    block_ops.MMA_WAIT,
    tile.PRINT,
)


@dataclass(frozen=True)
class _Touch:
    memory: range | Roots
    """Bytes of shared memory, or roots in global memory."""
    writes: bool
    family: Hashable = None
    """Touches of one family need no barrier between them."""


_Pending = frozenset[_Touch]


def insert_barriers(kernel: Kernel) -> None:
    """Adds the barriers and fences that program order needs."""
    _Inserter(kernel).visit(kernel.body, frozenset())
    _fence_rings(kernel)


def _fence_rings(kernel: Kernel) -> None:
    """The copy engine and `wgmma` do not wait for threads' accesses that are still queued."""
    by_threads, by_wgmma = set[ir.Value](), set[ir.Value]()
    for op in find_all(kernel.body, block_ops.LOAD_SHARED, block_ops.MMA_START):
        multiply = Multiply.of(op)
        readers = by_wgmma if multiply and multiply.instruction.is_asynchronous else by_threads
        readers.update(buffer.result for buffer in buffers_used(op))
    is_fenced = False
    for op in walk(kernel.body):
        # One fence serves a run of releases.
        is_fenced &= block_ops.RING_RELEASE.matches(op)
        if OPS.get(op.name) in (block_ops.RING_ACQUIRE, block_ops.RING_RELEASE):
            ring = Allocation(operand(op, "ring").owner)
            kind, readers = ("gather", by_wgmma) if op.results else ("tma", by_threads)
            needs_fence = ring.ring == kind and ring.result in readers and not is_fenced
            set_attribute(op, "fence", needs_fence)
            is_fenced |= needs_fence and not op.results


class _Inserter:
    def __init__(self, kernel: Kernel) -> None:
        self._memory = Memory(kernel)
        self._touches: dict[ir.Operation, _Pending] = {}
        self._back_edges: dict[ir.Operation, _Pending] = {}

    def visit(self, block: ir.Block, pending: _Pending) -> _Pending:
        turn = None
        for op in ops_in(block):
            row = OPS.get(op.name)
            if row is block_ops.BARRIER:
                pending = frozenset()
            elif row in (block_ops.TAKE_TURN, block_ops.PASS_TURN):
                turn = op if row is block_ops.TAKE_TURN else None
            elif branch := Branch.of(op):
                skipped = pending if branch.else_block is None else frozenset()
                pending = skipped.union(*(self.visit(arm, pending) for arm in blocks_of(op)))
            elif touches := self._touched(op):
                if any(self._conflict(new, old) for new in touches for old in pending):
                    # A warpgroup that waited during its turn would wait for ever.
                    with before(turn or op):
                        block_ops.BARRIER()
                    pending = frozenset(touch for touch in pending if turn and not touch.writes)
                pending = pending | touches if row else self._visit_loop(op, pending)
        return pending

    def _conflict(self, a: _Touch, b: _Touch) -> bool:
        if not (a.writes or b.writes) or (a.family and a.family == b.family):
            return False
        if isinstance(a.memory, range) and isinstance(b.memory, range):
            return a.memory.start < b.memory.stop and b.memory.start < a.memory.stop
        if isinstance(a.memory, range) or isinstance(b.memory, range):
            return False
        return self._memory.overlap(a.memory, b.memory)

    def _visit_loop(self, loop: ir.Operation, entering: _Pending) -> _Pending:
        while True:
            assumed = entering | self._back_edges.get(loop, frozenset())
            pending, leaving = assumed, entering
            for block in blocks_of(loop):
                pending = self.visit(block, pending)
                leaving |= pending
            if pending <= assumed:
                return leaving
            self._back_edges[loop] = assumed | pending

    def _touched(self, op: ir.Operation) -> _Pending:
        if op not in self._touches:
            if op.name in OPS:
                self._touches[op] = self._shared(op) | self._global(op)
            else:
                inner = (self._touched(each) for each in walk_op(op) if each.name in OPS)
                self._touches[op] = frozenset().union(*inner)
        return self._touches[op]

    @staticmethod
    def _shared(op: ir.Operation) -> _Pending:
        row, touches = OPS[op.name], set()
        if row in _SHARED_WRITES + _SHARED_READS:
            for buffer in buffers_used(op):
                # A ring orders its own slots, and a producer's is never used for anything else.
                if not buffer.has_producer:
                    family = (buffer.ring, buffer.result) if buffer.ring else None
                    touches.add(_Touch(buffer.extent, row in _SHARED_WRITES, family))
        return frozenset(touches)

    def _global(self, op: ir.Operation) -> _Pending:
        access = MemoryOp.of(op)
        if access is None:
            is_fence = writes(op) and Effect.SCHEDULE not in OPS[op.name].effect
            return frozenset({_Touch(ANYWHERE, True)} if is_fence else ())
        if access.row in FILLS:
            return frozenset({_Touch(self._memory.touched_by(op), False)})
        if access.row not in ACCESSES:
            return frozenset()
        if access.ordering in ("acquire", "release", "acq_rel"):
            return frozenset({_Touch(ANYWHERE, True)})
        return frozenset({_Touch(self._memory.touched_by(op), access.writes, self._family(access))})

    def _family(self, access: MemoryOp) -> Hashable:
        if access.mode:
            commutes = access.is_mere_update and access.mode != "xchg"
            return (access.mode, access.type.element) if commutes else None
        # Through one view and one layout, an element always meets the same thread.
        view, layout = access.view, access.type.layout
        if view is None or not isinstance(layout, Layout):
            return None
        if has_replicas(layout) and not access.writes:
            return None
        return (view, access.type) if self._memory.has_fixed_places(view) else None
