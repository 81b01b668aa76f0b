"""Finds and copies the part of a kernel that a producer thread needs in order to fill rings."""

from collections.abc import Iterable

from mlir import ir

from tilery.compiler.analysis import Aliases
from tilery.compiler.ir.editing import Mapping, ancestors, clone
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.traversal import blocks_of, ops_in, terminator
from tilery.dialect.types import type_of


class Slice:
    """Ops, the control flow around them, and all that they are computed from."""

    def __init__(self, roots: Iterable[ir.Operation]) -> None:
        self.ops: set[ir.Operation] = set()
        self.values: set[ir.Value] = set()
        self._roots = set(roots)
        self._pending: list[ir.Value] = []
        for root in self._roots:
            self._need(root)
        while self._pending:
            value = self._pending.pop()
            if value not in self.values:
                self.values.add(value)
                self._trace(value)

    def _need(self, op: ir.Operation) -> None:
        for outer in (op, *ancestors(op)):
            if outer in self.ops:
                break
            self.ops.add(outer)
            self._pending += list(outer.operands)[: 3 if outer.name == "scf.for" else None]

    def _trace(self, value: ir.Value) -> None:
        is_result = isinstance(value, ir.OpResult)
        op = (value.owner if is_result else value.owner.owner).operation
        if op.name == "func.func":
            return
        self._need(op)
        if op.name == "scf.if":
            self._pending += [
                terminator(arm).operands[value.result_number] for arm in blocks_of(op)
            ]
        position = value.result_number if is_result else value.arg_number - 1
        if op.name == "scf.for" and position >= 0:
            body = builder.body_of(op)
            self._pending += [op.operands[3 + position], terminator(body).operands[position]]
            self._pending += [body.arguments[1 + position], op.results[position]]

    def suits_one_thread(self, aliases: Aliases) -> bool:
        """Whether a thread can run the slice by itself, ahead of the rest of the kernel."""
        for op in self.ops - self._roots:
            row = OPS.get(op.name)
            if row in (tile.LOAD_VIEW, tile.LOAD_PTR):
                if attributes_of(op)["ordering"] != "weak" or aliases.may_be_written(
                    op.operands[0]
                ):
                    return False
            elif op.name == "scf.while" or (row and row.effect is not Effect.NONE):
                return False
        return all(type_of(value).size == 1 for value in self.values)

    def copy(self, ops: Iterable[ir.Operation], mapping: Mapping) -> None:
        for op in ops:
            if op in self.ops and OPS.get(op.name) is not block_ops.ALLOCATE:
                if op.name in OPS:
                    clone(op, mapping)
                else:
                    self._copy_structure(op, mapping)

    def _copy_structure(self, op: ir.Operation, mapping: Mapping) -> None:
        kept = [i for i, result in enumerate(op.results) if result in self.values]

        def mapped(values: Iterable[ir.Value]) -> list[ir.Value]:
            return [mapping.get(value, value) for value in values]

        def run(block: ir.Block) -> list[ir.Value]:
            self.copy(ops_in(block), mapping)
            return mapped(terminator(block).operands[i] for i in kept)

        def iterate(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            body = builder.body_of(op)
            mapping.update(zip((body.arguments[i + 1] for i in (-1, *kept)), (index, *carried)))
            return run(body)

        with op.location:
            if op.name == "scf.for":
                start, stop, step = mapped(op.operands[:3])
                initial = mapped(op.operands[3 + i] for i in kept)
                results = builder.for_loop(start, stop, step, initial, iterate)
            else:
                arms = (lambda block=block: run(block) for block in blocks_of(op))
                types = [op.results[i].type for i in kept]
                results = builder.if_else(mapped(op.operands)[0], types, *arms)
        mapping.update(zip((op.results[i] for i in kept), results))
