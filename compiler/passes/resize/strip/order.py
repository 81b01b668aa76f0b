"""When memory accesses may be done piece by piece without changing what a block reads."""

from mlir import ir

from tilery.compiler.analysis import Aliases, Facts
from tilery.compiler.ir.addressing import ACCESSES, VIEW_ACCESSES, accessed
from tilery.compiler.ir.rebuild import LOOPS, unassumed
from tilery.compiler.passes.resize.strip.overlap import apart_at_launch, are_like_vectors
from tilery.dialect import tile
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    blocks_of,
    constant_value,
    is_unused,
    terminator,
    view_parts,
    walk,
)
from tilery.dialect.types import type_of


class Hazards:
    """With `may_check`, it rules out overlaps by launch checks, which collect in `checks`."""

    def __init__(self, kernel: Kernel, facts: Facts, may_check: bool) -> None:
        self._may_check = may_check
        self.checks: dict[LaunchCheck, None] = {}
        self.kernel, self.facts, self._aliases = kernel, facts, Aliases(kernel)
        ops = list(walk(kernel.body))
        self.position = {op: place for place, op in enumerate(ops)}
        self.writes = [
            op for op in ops if OPS.get(op.name) in ACCESSES and Effect.WRITE in OPS[op.name].effect
        ]

    def conflict(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether the order of two ops can show in memory."""
        if not all(OPS.get(op.name) in ACCESSES for op in (a, b)):
            return False
        if any(attributes_of(op)["ordering"] not in ("weak", "relaxed") for op in (a, b)):
            return True
        if not any(Effect.WRITE in OPS[op.name].effect for op in (a, b)) or _commute(a, b):
            return False
        if not self._aliases.may_alias(a.operands[0], b.operands[0]):
            return False
        return not self._checked_apart(a, b) or are_like_vectors(self.facts, a, b)

    def _checked_apart(self, a: ir.Operation, b: ir.Operation) -> bool:
        if not self._may_check or a.operands[0] == b.operands[0]:
            return False
        check = apart_at_launch(self.facts, *sorted((a, b), key=self.position.__getitem__))
        self.checks.update(dict.fromkeys([check] if check else ()))
        return check is not None

    def same_places(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether an address that both accesses touch is at the same place in both tiles."""
        first, second = (type_of(accessed(op)) for op in (a, b))
        if (first.shape, first.element.bytes) != (second.shape, second.element.bytes):
            return False
        target, other = a.operands[0], b.operands[0]
        if OPS[a.name] not in VIEW_ACCESSES or OPS[b.name] not in VIEW_ACCESSES:
            return target == other and first.size in self.facts.contiguity(
                target, first.element.bytes
            )
        # Tiles of one view are the same or apart, whatever their indices.
        if list(target.owner.operands) == list(other.owner.operands):
            return self._is_one_to_one(target)
        return self._checked_apart(a, b) and are_like_vectors(self.facts, a, b)

    def writes_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The writes that may change what `load` read by the time that `use` has run."""
        ends = (terminator(blocks_of(loop)[-1]) for loop in self.loops_between(load, use))
        end = max(self.position[op] for op in (use, *ends))
        later = (w for w in self.writes if self.position[load] < self.position[w] <= end)
        return [write for write in later if self.conflict(load, write)]

    def loops_between(self, load: ir.Operation, use: ir.Operation) -> list[ir.Operation]:
        """The loops that repeat `use` but not `load`."""
        loops, around = [], use.parent
        while around != self.kernel.op and self.position[around] > self.position[load]:
            loops += [around] if around.name in LOOPS else []
            around = around.parent
        return loops

    def _is_one_to_one(self, view: ir.Value) -> bool:
        base, _, strides = view_parts(view)
        if list(map(constant_value, strides)) == [1]:
            return True
        # A launch refuses an output that overlaps itself.
        inputs = self.kernel.inputs()
        kind, name, *_ = inputs.get(unassumed(base), ("", ""))
        if kind != "address" or not (parameter := self.kernel.signature.parameter(name)).is_output:
            return False
        axes = range(len(parameter.shape))
        own = [("stride", name, k) if k not in parameter.unit_axes else 1 for k in axes]
        found = [inputs.get(unassumed(stride), constant_value(stride)) for stride in strides]
        return len(found) == len(own) and all(stride in found for stride in own)


def _commute(a: ir.Operation, b: ir.Operation) -> bool:
    """Updates of one kind give the same memory in any order, provided that nobody looks."""
    if not all(OPS[op.name] is tile.ATOMIC_RMW and is_unused(op.result) for op in (a, b)):
        return False
    alike = type_of(a.result).element is type_of(b.result).element
    return alike and attributes_of(a)["mode"] == attributes_of(b)["mode"] != "xchg"
