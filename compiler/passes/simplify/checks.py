"""Decides where each index check and `assert` happens. In order of preference, it is:

1. proved, and removed;
2. refuted, if it is an index check that fails in every launch: a compile error;
3. moved to launch, if the host can tell exactly which launches would fail it;
4. kept in the kernel, outside as many loops as possible.
"""

import dataclasses

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.integers.affine import Conjunction
from tilery.compiler.analysis.integers.failures import failing_launches, index_and_count
from tilery.compiler.analysis.integers.induction import Induction
from tilery.compiler.analysis.integers.launch import to_condition
from tilery.compiler.analysis.integers.prover import Knowledge, opposite
from tilery.compiler.ir.addressing import less, together
from tilery.compiler.ir.control_flow import ForLoop, ancestors
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.settings import Options, target_of
from tilery.compiler.ir.views import operand, set_operand
from tilery.compiler.passes.simplify.hoist import hoist_invariants
from tilery.compiler.target import tuning
from tilery.dialect import builder, tile
from tilery.dialect.contract.conditions import any_of
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.contract.wording import expression_text
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, find_all, is_inside
from tilery.dialect.verifier import error_at

_ADVICE = (
    "index with a block id, a loop over `0..num_tiles(..)` or a mapped index,"
    " or state how the extents relate in `preconditions`"
)


def place_checks(kernel: Kernel) -> None:
    """Proves, refutes, moves or keeps each check."""
    if checks := find_all(kernel.body, tile.ASSERT):
        _Placement(kernel).place(checks)
    for op in find_all(kernel.body, tile.MAPPED_INDEX):
        _drop_mapped_index(op)


class _Placement:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._facts = kernel, Facts(kernel)
        self._moved: dict[Expr, LaunchCheck] = {}
        self._after_launch = self._facts.knowledge(None)
        self._errors: list[Diagnostic] = []

    def place(self, checks: list[ir.Operation]) -> None:
        outcomes = [(check, self._settle(check)) for check in checks]
        if self._errors:
            raise CompileError(dict.fromkeys(self._errors))
        kept: dict[tuple[ir.Value, ir.Block], ir.Operation] = {}
        for check, outcome in outcomes:
            key = operand(check, "condition"), check.block
            if outcome is None and kept.setdefault(key, check) == check:
                continue
            _note(check, outcome or "the same as an earlier check")
            check.erase()
        self._keep(list(kept.values()))
        if self._moved:
            signature = self._kernel.signature
            moved = (*signature.checks, *self._moved.values())
            self._kernel.signature = dataclasses.replace(signature, checks=moved)

    def _settle(self, check: ir.Operation) -> str | None:
        """Says how the check leaves the kernel, if it does."""
        if self._facts.proves(operand(check, "condition"), at=check):
            return "proved never to fail"
        attributes, denial = attributes_of(check), self._denial(check)
        is_deep = len(list(ancestors(check))) > tuning.DEEPEST_MOVED_CHECK
        failures = None if is_deep and not denial else failing_launches(self._facts, check)
        if failures is None or (failures and target_of(self._kernel).is_bare):
            if denial:
                message = f"{denial}: {attributes['message']}"
                self._errors += error_at(check, "E0702", message, _ADVICE).diagnostics
            return None
        if not failures:
            return "proved never to fail"
        if attributes["index_check"] and not all(failures):
            message = f"{attributes['message']}, in every launch"
            self._errors += error_at(check, "E0701", message).diagnostics
        for failure in failures:
            self._move(check, failure)
        return "checked at launch"

    def _denial(self, check: ir.Operation) -> str | None:
        """Why the check may not stay in the kernel."""
        attributes = attributes_of(check)
        if attributes["must_prove"]:
            return "a bounded or owned index needs no check in the kernel, but this one would"
        if attributes["index_check"] and Options(self._kernel).deny_in_kernel_checks:
            return "`deny_in_kernel_checks` is set, but this check would run in the kernel"
        return None

    def _move(self, check: ir.Operation, failure: Conjunction) -> None:
        if self._after_launch.excludes(failure):
            return
        escapes = [to_condition(opposite(constraint)) for constraint in failure]
        condition = any_of(escapes)
        message = attributes_of(check)["message"]
        if escapes:
            message += f" (needs {expression_text(escapes[0])})"
        location = str(builder.span_of(check) or self._kernel.name)
        self._moved.setdefault(condition, LaunchCheck(condition, message, location))
        if len(failure) == 1 and len(self._moved) <= tuning.MOST_ASSUMED_CHECKS:
            self._after_launch = Knowledge([opposite(failure[0])], self._after_launch)

    def _keep(self, checks: list[ir.Operation]) -> None:
        homes, moving = [check.block for check in checks], checks
        while moving := [check for check in moving if self._hoist(check)]:
            hoist_invariants(self._kernel)
        for check, home in zip(checks, homes):
            _note(check, "checked in the kernel" + ", before its loop" * (check.block != home))

    def _hoist(self, check: ir.Operation) -> bool:
        """Moves a check that runs on every trip of a loop to just before the loop."""
        loop, condition = ForLoop.of(check.parent), operand(check, "condition")
        if loop is None:
            return False
        with ir.InsertionPoint(loop.op), check.location:
            if is_inside(condition, loop.op):
                condition = self._on_every_trip(condition, loop)
            if condition is None:
                return False
            if not self._facts.proves_less(loop.start, loop.stop, at=loop.op):
                empty = tile.CMPI(loop.stop, loop.start, predicate="less_than_or_equal")
                condition = tile.ORI(*together(condition, empty))
        set_operand(check, "condition", condition)
        check.move_before(loop.op)
        return True

    def _on_every_trip(self, condition: ir.Value, loop: ForLoop) -> ir.Value | None:
        """For a range check of an index that follows the loop's own: the check of both ends."""
        index, count = index_and_count(self._facts, condition) or (None, None)
        if index is None or is_inside(count, loop.op):
            return None
        induction = Induction(self._facts.symbols, loop)
        unwrapped = induction.unwrapped(induction[index])
        found = induction.recurrence(unwrapped)
        # A larger factor could wrap all the way round between the ends.
        if found is None or not (abs(found.factor) == 1 or unwrapped.within(I32.limits)):
            return None
        last = tile.SUBI(loop.stop, builder.i32(1))
        if constant_value(loop.step) != 1:
            overshoot = tile.REMI(tile.SUBI(last, loop.start), loop.step, unsigned=True)
            last = tile.SUBI(last, overshoot)
        ends = [found.at(end) for end in (loop.start, last)]
        least, greatest = ends if found.factor > 0 else reversed(ends)
        # In this order, the ends also show that the indices between them did not wrap.
        ordered = tile.CMPI(least, greatest, predicate="less_than_or_equal", unsigned=True)
        return tile.ANDI(ordered, less(greatest, count, unsigned=True))


def _note(check: ir.Operation, outcome: str) -> None:
    notes.record(check, "check", f"{outcome}: {check.attributes['message'].value}")


def _drop_mapped_index(op: ir.Operation) -> None:
    """Later stages need only its sign, as its promise about the whole grid is now used up."""
    index = operand(op, "index")
    if constant_value(operand(op, "start")) == 0:
        with before(op):
            index = tile.ASSUME(index, lower=0)
    replace(op, index)
