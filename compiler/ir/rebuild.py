"""Rewriting a kernel by building a second copy of its body, in which tiles may change shape."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.editing import Mapping, clone
from tilery.compiler.layouts.algebra import Shape
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I64, POINTER
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in, terminator, work_in
from tilery.dialect.types import TileType, to_mlir, type_of


class CannotRebuild(Exception):
    """An op stands in the way of giving tiles another shape."""

    def __init__(self, op: ir.Operation, reason: str) -> None:
        super().__init__(reason)
        self.op = op


def zeros(kind: TileType) -> ir.Value:
    """Something of this type, for a path on which nothing reads it."""
    if kind.element is POINTER:
        return tile.INT_TO_PTR(zeros(kind.with_element(I64)), result=kind)
    return builder.constant(0, kind)


def like(op: ir.Operation, operands: Sequence[ir.Value], shape: Shape, **changes: Any) -> ir.Value:
    """The same tile op on other operands, with a result of this shape if it has one."""
    row = OPS[op.name]
    result = type_of(op.result).with_shape(shape) if row.has_result else None
    return row(*operands, result=result, **attributes_of(op) | changes)


class Rebuilder:
    """Copies a kernel's body. Subclasses say what becomes of each op and of carried values."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.values: Mapping = {a: a for a in kernel.body.arguments}
        """What stands for each old value in the new body."""

    def rebuild(self) -> None:
        """Replaces the body. If that raises, the kernel is as it was."""
        body = self.kernel.body
        *old, end = ops_in(body)
        try:
            with ir.InsertionPoint(end):
                self.emit_ops(old)
        except Exception:
            _erase(ops_in(body)[len(old) : -1])
            raise
        _erase(old)

    def emit_ops(self, ops: Sequence[ir.Operation]) -> None:
        """Emits each op at its own source location."""
        for op in ops:
            with op.location:
                self.emit(op)

    def emit_block(self, block: ir.Block) -> None:
        """Emits all but the terminator."""
        self.emit_ops(work_in(block))

    def emit(self, op: ir.Operation) -> None:
        """Builds what stands for one op; by default a copy."""
        if op.name in OPS:
            clone(op, self.values)
        else:
            self._emit_structure(op)

    def new_shape(self, value: ir.Value) -> Shape:
        """The shape of what stands for a block's argument or the result of an `scf` op."""
        return type_of(value).shape

    def passed(self, value: ir.Value, receiver: ir.Value) -> ir.Value:
        """What stands for `value` where it becomes `receiver`."""
        return self.values[value]

    def new_types(self, values: Sequence[ir.Value]) -> list[ir.Type]:
        """The types that go with `new_shape`."""
        return [to_mlir(type_of(value).with_shape(self.new_shape(value))) for value in values]

    def passed_operands(self, op: ir.Operation) -> list[ir.Value]:
        """The new operands of an `scf` op or a terminator."""
        return [
            self.passed(operand, flow[0]) if flow else self.values[operand]
            for operand, flow in zip(op.operands, receivers(op))
        ]

    def _emit_structure(self, op: ir.Operation) -> None:
        types, operands = self.new_types(op.results), self.passed_operands(op)
        new = ir.Operation.create(op.name, types, operands, regions=len(op.regions))
        # Only the last region can be empty: the `else` of an `scf.if`.
        for region, block in zip(new.regions, blocks_of(op)):
            new_block = region.blocks.append(*self.new_types(block.arguments))
            self.values.update(zip(block.arguments, new_block.arguments))
            with ir.InsertionPoint(new_block):
                self.emit_region(block)
        self.values.update(zip(op.results, new.results))

    def emit_region(self, block: ir.Block) -> None:
        """Emits a block of an `scf` op, terminator included."""
        self.emit_block(block)
        end = terminator(block)
        ir.Operation.create(end.name, [], self.passed_operands(end))


def _erase(ops: Sequence[ir.Operation]) -> None:
    for op in reversed(ops):
        op.erase()
