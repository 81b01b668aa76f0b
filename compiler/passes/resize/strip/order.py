"""When memory accesses may be done piece by piece without changing what a block reads."""

from dataclasses import replace

from mlir import ir

from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.memory import writes
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.views import ACCESSES, VIEW_ACCESSES, MemoryOp
from tilery.compiler.notes import record
from tilery.dialect.builder import span_of
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, find_all, terminator, walk


class Hazards:
    """With `may_check`, it rules out overlaps by launch checks, for `add_checks` to add."""

    def __init__(self, kernel: Kernel, may_check: bool) -> None:
        self.kernel, self.facts, self._may_check = kernel, Facts(kernel), may_check
        self._checks: dict[LaunchCheck, None] = {}
        self._memory = Memory(kernel, self.facts)
        self.position = {op: place for place, op in enumerate(walk(kernel.body))}
        self.writes = list(filter(writes, find_all(kernel.body, *ACCESSES)))

    def add_checks(self) -> None:
        """Puts in the signature the checks that the answers so far have relied on."""
        kernel = self.kernel
        for check in (check for check in self._checks if check not in kernel.signature.checks):
            record(kernel.op, "strip", f"checked at launch, for {check.location}: {check.message}")
            kernel.signature = replace(kernel.signature, checks=(*kernel.signature.checks, check))

    def conflict(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether the order of two ops can show in memory."""
        if not self._memory.conflict(a, b):
            return False
        if any(MemoryOp(op).ordering not in ("weak", "relaxed") for op in (a, b)):
            return True
        return not self._checked_apart(a, b) or _are_like_vectors(a, b)

    def _checked_apart(self, a: ir.Operation, b: ir.Operation) -> bool:
        if not self._may_check or MemoryOp(a).address == MemoryOp(b).address:
            return False
        check = _apart_at_launch(self._memory, *sorted((a, b), key=self.position.__getitem__))
        self._checks.update(dict.fromkeys([check] if check else ()))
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
        return self._checked_apart(a, b) and _are_like_vectors(a, b)

    def writes_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The writes that may change what `load` read by the time that `use` has run."""
        ends = (terminator(blocks_of(loop)[-1]) for loop in self.loops_between(load, use))
        end = max(self.position[op] for op in (use, *ends))
        later = (w for w in self.writes if self.position[load] < self.position[w] <= end)
        return [write for write in later if self.conflict(load, write)]

    def loops_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The loops that repeat `use` but not `load`."""
        return [loop for loop in loops_around(use) if self.position[loop] > self.position[load]]


def _apart_at_launch(memory: Memory, a: ir.Operation, b: ir.Operation) -> LaunchCheck | None:
    """The check that the accesses share no byte, if the host can work out both views.

    Plain vectors may also start at one address, which keeps an update in place legal.
    """
    first, second = memory.span(MemoryOp(a)), memory.span(MemoryOp(b))
    if first is None or second is None:
        return None
    condition: Expr = ("or", ("le", first[1], second[0]), ("le", second[1], first[0]))
    if _are_like_vectors(a, b):
        condition = ("or", condition, ("eq", first[0], second[0]))
    message = "a tile too large for the registers needs views that do not overlap"
    return LaunchCheck(condition, message, str(span_of(b) or span_of(a) or "?"))


def _are_like_vectors(a: ir.Operation, b: ir.Operation) -> bool:
    """Whether both are tiles of one size in contiguous views of rank 1."""
    kinds = [MemoryOp(op).type for op in (a, b)]
    forms = {(kind.shape, kind.element.bytes) for kind in kinds}
    if len(forms) > 1 or len(kinds[0].shape) != 1:
        return False
    return all(MemoryOp(op).unit_axis == 0 for op in (a, b))
