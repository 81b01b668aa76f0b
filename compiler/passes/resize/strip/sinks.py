"""Decides where the loops over chunks go, and which sinks share one.

Neighbouring sinks share a loop when neither needs the other's result, so that the sum and the sum
of squares of a row, or the two outputs of an update, take one pass over memory.
"""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler.ir.control_flow import Branch
from tilery.compiler.ir.rebuild import CannotRebuild, zeros
from tilery.compiler.ir.views import ACCESSES, LOADS, MemoryOp
from tilery.compiler.passes.resize.strip.chunks import ChunkBuilder, consumed_by, why_not
from tilery.compiler.passes.resize.strip.pieces import whole
from tilery.compiler.target import tuning
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.elements import VIEW
from tilery.dialect.traversal import blocks_of, is_inside, terminator, values_of, walk
from tilery.dialect.types import type_of


class SinkScheduler(ChunkBuilder):
    """Rebuilds a kernel with loops over chunks in place of its large tiles."""

    def emit_ops(self, ops: Sequence[ir.Operation]) -> None:
        """Holds sinks back while more may join them, along with the arithmetic on their results."""
        group: list[ir.Operation] = []
        deferred: list[ir.Operation] = []
        waiting: set[ir.Value] = set()

        def flush() -> None:
            if group:
                self.emit_group(group)
            super(SinkScheduler, self).emit_ops(deferred)
            for pending in (group, deferred, waiting):
                pending.clear()

        for op in ops:
            row, waits = OPS.get(op.name), not waiting.isdisjoint(op.operands)
            if self._is_sink(op):
                if waits or len(group) == tuning.MOST_SINKS or not self._can_join(group, op):
                    flush()
                group.append(op)
                waiting.update(op.results)
            elif row is not None and self.is_large(*op.results):
                waiting.update(op.results if waits else ())
            elif row is not None and not row.effect and not self.is_large(*op.operands):
                waiting.update(op.results if waits else ())
                if waits:
                    deferred.append(op)
                else:
                    super().emit_ops([op])
            else:
                is_free = row in LOADS and not waits and not MemoryOp(op).is_ordered
                if not is_free or any(self.hazards.conflict(op, sink) for sink in group):
                    flush()
                super().emit_ops([op])
        flush()

    def emit(self, op: ir.Operation) -> None:
        row = OPS.get(op.name)
        if not self.is_large(*values_of(op)):
            super().emit(op)
        elif Branch.of(op):
            self._emit_branch(op)
        elif row in (tile.EXTRACT, tile.PACK, tile.UNPACK):
            self.sinks, self.sink_cut = [op], ()
            self.values[op.result] = self.piece(op.result, whole(op.result))
        else:
            raise CannotRebuild(op, why_not(op))

    def _is_sink(self, op: ir.Operation) -> bool:
        row = OPS.get(op.name)
        if row is None or not self.is_large(*values_of(op)):
            return False
        divisible = ("weak",) if row in LOADS else ("weak", "relaxed")
        if row in ACCESSES and MemoryOp(op).ordering not in divisible:
            raise CannotRebuild(op, "an ordered access cannot be repeated or divided")
        if row is tile.REDUCE:
            return not self.is_large(op.result)
        return bool(row.effect & ~Effect.READ)

    def _can_join(self, group: list[ir.Operation], sink: ir.Operation) -> bool:
        """A shared loop loads for all of its sinks before it stores for any."""
        members = [*group, sink]
        reductions = [op for op in members if tile.REDUCE.matches(op)]
        cones = {op: self.cone(op) for op in members}
        scans = [op for cone in cones.values() for op in cone if tile.SCAN.matches(op)]
        ordered = scans + [op for op in reductions if attributes_of(op)["function"]]
        if (
            len({type_of(consumed_by(op)).shape for op in members}) > 1
            or len({attributes_of(op)["axis"] for op in reductions + scans}) > 1
            or len({attributes_of(op).get("reverse", False) for op in ordered}) > 1
        ):
            return False
        hazards, position = self.hazards, self.hazards.position
        for member in group:
            reloads = (op for op in cones[sink] if position[op] > position[member])
            if any(hazards.conflict(member, op) for op in reloads):
                return False
            overwritten = (op for op in cones[member] if hazards.conflict(sink, op))
            in_place = all(hazards.same_places(sink, op) for op in overwritten)
            if hazards.conflict(sink, member) or not in_place:
                return False
        return True

    def _emit_branch(self, op: ir.Operation) -> None:
        """Keeps the small results, and adds the values that recomputing the large ones takes."""
        wanted = [
            part
            for inner in self._cone_within(op)
            for operand in inner.operands
            for part in (operand.owner.operands if _is_view(operand) else [operand])
        ]
        arms = blocks_of(op)
        inside = [{r for inner in walk(arm) for r in inner.results} for arm in arms]
        made_within = set().union(*inside)
        extras = [v for v in dict.fromkeys(wanted) if v in made_within and not self.is_large(v)]
        kept = [k for k, result in enumerate(op.results) if not self.is_large(result)]

        def run(arm: int) -> list[ir.Value]:
            with self.scope():
                self.emit_block(arms[arm])
            passed = [self.values[terminator(arms[arm]).operands[k]] for k in kept]
            added = [self.values[v] if v in inside[arm] else zeros(type_of(v)) for v in extras]
            return passed + added

        old = [*(op.results[k] for k in kept), *extras]
        condition, types = self.values[Branch(op).condition], [value.type for value in old]
        new = builder.if_else(condition, types, lambda: run(0), lambda: run(1))
        self.values.update(zip(old, new))
        self.exported.update(extras)
        for inner in self._cone_within(op):
            for view in filter(_is_view, inner.operands):
                if is_inside(view, op):
                    super().emit(view.owner.operation)

    def _cone_within(self, branch: ir.Operation) -> list[ir.Operation]:
        start = self.hazards.position[branch]
        cones = (self.cone(terminator(arm)) for arm in blocks_of(branch))
        return [op for cone in cones for op in cone if self.hazards.position[op] > start]


def _is_view(value: ir.Value) -> bool:
    return type_of(value).element is VIEW
