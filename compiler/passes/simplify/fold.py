"""Replaces ops by simpler ones, in one walk from first to last.

This file has the walk and the rules for control flow; `fold_values` has those for tile ops. What
becomes unused on the way is left for `dce`.
"""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.passes.simplify.fold_values import simpler
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS, Effect, OpDef
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import blocks_of, constant_value, is_inside, ops_in, terminator
from tilery.dialect.types import TileType, type_of

_MOST_SPECULATED = 12


def fold_ops(kernel: Kernel) -> None:
    """Before:  %a = broadcast %x          After:  %p = mulf %x, %y
                %b = broadcast %y                  %c = broadcast %p
                %c = mulf %a, %b
    """  # fmt: skip
    folder = _Folder(kernel)
    folder.visit_all(ops_in(kernel.body))
    # Not earlier: a new op could take the address of an erased one, and with it its facts.
    for op in folder.replaced.values():
        op.erase()


class _Folder:
    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts(kernel)
        self.replaced: dict[ir.Value | ir.Block, ir.Operation] = {}

    def make(
        self, row: OpDef, *operands: ir.Value, result: TileType | None = None, **attributes: Any
    ) -> ir.Value:
        value = row(*operands, result=result, **attributes)
        return self._fold_op(value.owner.operation, row) or value

    def visit_all(self, ops: Sequence[ir.Operation]) -> None:
        for op in ops:
            if row := OPS.get(op.name):
                self._fold_op(op, row)
            elif op.name == "scf.if":
                self._fold_branch(op)
            elif op.name == "scf.for":
                self._fold_for(op)
            elif op.name == "scf.while":
                self._fold_while(op)

    def _fold_op(self, op: ir.Operation, row: OpDef) -> ir.Value | None:
        if row.effect is not Effect.NONE or row in (tile.CONSTANT, block_ops.COMBINE):
            return None
        if any(type_of(value).layout for value in (op.result, *op.operands)):
            return None
        with ir.InsertionPoint(op), op.location:
            found = simpler(self, op, row)
        if found is not None:
            self._replace(op, [found])
        return found

    def _replace(self, op: ir.Operation, values: Sequence[ir.Value]) -> None:
        for result, value in zip(op.results, values):
            result.replace_all_uses_with(value)
        self.replaced[_key(op)] = op

    def _inline(self, op: ir.Operation, block: ir.Block, arguments: Sequence[ir.Value]) -> None:
        """Replaces the op by one run of the block."""
        for argument, value in zip(block.arguments, arguments):
            argument.replace_all_uses_with(value)
        *ops, end = ops_in(block)
        for inner in ops:
            inner.move_before(op)
        self.visit_all([inner for inner in ops if _key(inner) not in self.replaced])
        self._replace(op, list(end.operands)[end.name == "scf.condition" :])

    def _fold_branch(self, op: ir.Operation) -> None:
        condition, arms = op.operands[0], blocks_of(op)
        if (decided := constant_value(condition)) is not None:
            for arm in arms[:1] if decided else arms[1:]:
                self._inline(op, arm, ())
            self.replaced[_key(op)] = op
            return
        for arm in arms:
            self.visit_all(ops_in(arm))
        if not op.results:
            return
        inner = [x for arm in arms for x in ops_in(arm)[:-1] if _key(x) not in self.replaced]
        is_cheap = len(inner) <= _MOST_SPECULATED and all(map(_is_cheap, inner))
        for speculated in inner if is_cheap else ():
            speculated.move_before(op)
        for result, *choices in zip(op.results, *(terminator(arm).operands for arm in arms)):
            if choices[0] == choices[1]:
                result.replace_all_uses_with(choices[0])
            elif not type_of(result).shape:
                self._choose_outside(op, result, choices)

    def _choose_outside(self, op: ir.Operation, result: ir.Value, choices: list[ir.Value]) -> None:
        """Turns a scalar result into a `select`, which the analyses can see through."""
        inside = [choice for choice in choices if is_inside(choice, op)]
        if all(tile.CONSTANT.defines(choice) for choice in inside):
            for constant in inside:
                constant.owner.move_before(op)
            with ir.InsertionPoint(op), op.location:
                result.replace_all_uses_with(self.make(tile.SELECT, op.operands[0], *choices))

    def _fold_for(self, op: ir.Operation) -> None:
        start, stop, step, *initial = op.operands
        (least, most), (low, high) = self.facts.range(start), self.facts.range(stop)
        body = body_of(op)
        if least >= high:
            self._replace(op, initial)
        elif most < low and high <= least + self.facts.range(step)[0]:
            self._inline(op, body, [start, *initial])
        else:
            index, *carried = body.arguments
            self._drop_invariants(op, initial, carried)
            if (only := self.facts.range(index))[0] == only[1]:
                index.replace_all_uses_with(start)
            self.visit_all(ops_in(body))
            self._drop_invariants(op, initial, carried)

    def _drop_invariants(
        self, op: ir.Operation, initial: list[ir.Value], carried: list[ir.Value]
    ) -> None:
        yielded = terminator(body_of(op)).operands
        for first, argument, following, result in zip(initial, carried, yielded, op.results):
            if _is_same(following, first) or following == argument:
                argument.replace_all_uses_with(first)
                result.replace_all_uses_with(first)

    def _fold_while(self, op: ir.Operation) -> None:
        before, after = blocks_of(op)
        self.visit_all(ops_in(before))
        condition, *passed = terminator(before).operands
        if constant_value(condition) == 0:
            self._inline(op, before, list(op.operands))
            return
        self.visit_all(ops_in(after))
        yielded = terminator(after).operands
        flows = zip(op.operands, before.arguments, passed, after.arguments, yielded, op.results)
        for first, argument, sent, received, following, result in list(flows):
            if sent == argument and following == received:
                for value in (argument, received, result):
                    value.replace_all_uses_with(first)


def _key(op: ir.Operation) -> ir.Value | ir.Block | None:
    """An op's own hash changes with its operands, so it cannot be a key while they change."""
    return op.results[0] if op.results else body_of(op) if op.regions else None


def _is_same(a: ir.Value, b: ir.Value) -> bool:
    if tile.CONSTANT.defines(a) and tile.CONSTANT.defines(b):
        return bool(a.owner.attributes["value"] == b.owner.attributes["value"])
    return bool(a == b)


def _is_cheap(op: ir.Operation) -> bool:
    """Scalar integer arithmetic, which cannot fail. A promise must stay under its condition."""
    row = OPS.get(op.name)
    if row is None or not (row.elementwise or row is tile.CONSTANT) or row is tile.ASSUME:
        return False
    result = type_of(op.result)
    return not result.shape and (is_any_integer(result.element) or row is tile.CONSTANT)
