"""Replaces ops by simpler ones, in one walk from first to last.

This file has the walk and the rules for control flow; `fold_values` has those for tile ops. What
becomes unused on the way is left for `dce`.
"""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler.ir.control_flow import Branch, ForLoop, WhileLoop
from tilery.compiler.ir.editing import before, inline_block, move_all
from tilery.compiler.passes.simplify.fold_values import Maker
from tilery.compiler.target import tuning
from tilery.dialect import tile
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import (
    blocks_of,
    constant_value,
    is_inside,
    ops_in,
    terminator,
    work_in,
)
from tilery.dialect.types import type_of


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


class _Folder(Maker):
    def visit_all(self, ops: Sequence[ir.Operation]) -> None:
        for op in ops:
            if row := OPS.get(op.name):
                self.fold(op, row)
            elif branch := Branch.of(op):
                self._fold_branch(branch)
            elif counted := ForLoop.of(op):
                self._fold_for(counted)
            elif loop := WhileLoop.of(op):
                self._fold_while(loop)

    def _replace(self, op: ir.Operation, values: Sequence[ir.Value]) -> None:
        for result, value in zip(op.results, values):
            result.replace_all_uses_with(value)
        self.replaced[_key(op)] = op

    def _inline(self, op: ir.Operation, block: ir.Block, arguments: Sequence[ir.Value]) -> None:
        """Replaces the op by one run of the block."""
        work = self._standing(block)
        inline_block(block, op, arguments)
        self.visit_all(work)
        loop = WhileLoop.of(op)
        self._replace(op, loop.passed if loop else list(terminator(block).operands))

    def _standing(self, block: ir.Block) -> list[ir.Operation]:
        """The block's work, without what has been replaced."""
        return [op for op in work_in(block) if _key(op) not in self.replaced]

    def _fold_branch(self, branch: Branch) -> None:
        op, arms = branch.op, blocks_of(branch.op)
        if (decided := constant_value(branch.condition)) is not None:
            if (arm := branch.then_block if decided else branch.else_block) is not None:
                self._inline(op, arm, ())
            self.replaced[_key(op)] = op
            return
        for arm in arms:
            self.visit_all(ops_in(arm))
        if not branch.results:
            return
        work = [inner for arm in arms for inner in self._standing(arm)]
        if len(work) <= tuning.MOST_SPECULATED and all(map(_is_cheap, work)):
            move_all(work, op)
        for place, result in enumerate(branch.results):
            if_true, if_false = choices = branch.choices(place)
            if if_true == if_false:
                result.replace_all_uses_with(if_true)
            elif not type_of(result).shape:
                self._choose_outside(branch, result, choices)

    def _choose_outside(self, branch: Branch, result: ir.Value, choices: list[ir.Value]) -> None:
        """Turns a scalar result into a `select`, which the analyses can see through."""
        inside = [choice for choice in choices if is_inside(choice, branch.op)]
        if all(tile.CONSTANT.defines(choice) for choice in inside):
            for constant in inside:
                constant.owner.move_before(branch.op)
            with before(branch.op):
                result.replace_all_uses_with(self.make(tile.SELECT, branch.condition, *choices))

    def _fold_for(self, loop: ForLoop) -> None:
        least_start, most_start = self.facts.range(loop.start)
        least_stop, most_stop = self.facts.range(loop.stop)
        least_step, _ = self.facts.range(loop.step)
        if least_start >= most_stop:
            self._replace(loop.op, loop.initial)
        elif most_start < least_stop and most_stop <= least_start + least_step:
            self._inline(loop.op, loop.body, [loop.start, *loop.initial])
        else:
            _drop_invariants(loop)
            if len(set(self.facts.range(loop.index))) == 1:
                loop.index.replace_all_uses_with(loop.start)
            self.visit_all(ops_in(loop.body))
            _drop_invariants(loop)

    def _fold_while(self, loop: WhileLoop) -> None:
        self.visit_all(ops_in(loop.before))
        if constant_value(loop.condition) == 0:
            self._inline(loop.op, loop.before, loop.initial)
            return
        self.visit_all(ops_in(loop.after))
        entering = zip(loop.initial, loop.before.arguments, loop.yielded)
        leaving = zip(loop.passed, loop.after.arguments, loop.results)
        for (first, argument, following), (sent, received, result) in zip(entering, leaving):
            if sent == argument and following == received:
                for value in (argument, received, result):
                    value.replace_all_uses_with(first)


def _drop_invariants(loop: ForLoop) -> None:
    """Uses the initial value for what the loop carries but never changes."""
    flows = zip(loop.initial, loop.carried, loop.yielded, loop.results)
    for first, argument, following, result in flows:
        if _is_same(following, first) or following == argument:
            argument.replace_all_uses_with(first)
            result.replace_all_uses_with(first)


def _key(op: ir.Operation) -> ir.Value | ir.Block | None:
    """An op's own hash changes with its operands, so it cannot be a key while they change."""
    if op.results:
        return op.results[0]
    return body_of(op) if op.regions else None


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
