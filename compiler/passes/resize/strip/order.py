"""When memory accesses may be done piece by piece without changing what a block reads."""

from mlir import ir

from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.memory import writes
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.views import ACCESSES, VIEW_ACCESSES, MemoryOp
from tilery.compiler.passes.resize.strip.overlap import apart_at_launch, are_like_vectors
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    blocks_of,
    find_all,
    terminator,
    walk,
)


class Hazards:
    """With `may_check`, it rules out overlaps by launch checks, which collect in `checks`."""

    def __init__(self, kernel: Kernel, facts: Facts, may_check: bool) -> None:
        self._may_check = may_check
        self.checks: dict[LaunchCheck, None] = {}
        self.kernel, self.facts, self._memory = kernel, facts, Memory(kernel, facts)
        self.position = {op: place for place, op in enumerate(walk(kernel.body))}
        self.writes = list(filter(writes, find_all(kernel.body, *ACCESSES)))

    def conflict(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether the order of two ops can show in memory."""
        if not self._memory.conflict(a, b):
            return False
        if any(MemoryOp(op).ordering not in ("weak", "relaxed") for op in (a, b)):
            return True
        return not self._checked_apart(a, b) or are_like_vectors(a, b)

    def _checked_apart(self, a: ir.Operation, b: ir.Operation) -> bool:
        if not self._may_check or MemoryOp(a).address == MemoryOp(b).address:
            return False
        check = apart_at_launch(self._memory, *sorted((a, b), key=self.position.__getitem__))
        self.checks.update(dict.fromkeys([check] if check else ()))
        return check is not None

    def same_places(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether an address that both accesses touch is at the same place in both tiles."""
        first, second = (MemoryOp(op).type for op in (a, b))
        if (first.shape, first.element.bytes) != (second.shape, second.element.bytes):
            return False
        target, other = MemoryOp(a).address, MemoryOp(b).address
        if OPS[a.name] not in VIEW_ACCESSES or OPS[b.name] not in VIEW_ACCESSES:
            runs = self.facts.contiguity(target, first.element.bytes) if target == other else ()
            return first.size in runs
        # Tiles of one view are the same or apart, whatever their indices.
        if list(target.owner.operands) == list(other.owner.operands):
            return not self._memory.overlaps_itself(target)
        return self._checked_apart(a, b) and are_like_vectors(a, b)

    def writes_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The writes that may change what `load` read by the time that `use` has run."""
        ends = (terminator(blocks_of(loop)[-1]) for loop in self.loops_between(load, use))
        end = max(self.position[op] for op in (use, *ends))
        later = (w for w in self.writes if self.position[load] < self.position[w] <= end)
        return [write for write in later if self.conflict(load, write)]

    def loops_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The loops that repeat `use` but not `load`."""
        return [loop for loop in loops_around(use) if self.position[loop] > self.position[load]]
