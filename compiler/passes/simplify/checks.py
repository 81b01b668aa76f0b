"""Decides where each index check and `assert` happens. In order of preference, it is:

1. proved, and removed;
2. refuted, if it is an index check that fails in every launch: a compile error;
3. moved to launch, if the host can tell exactly which launches would fail it;
4. kept in the kernel, outside as many loops as possible.
"""

from dataclasses import replace
from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.integers.failures import Way, failing_launches, index_and_count
from tilery.compiler.analysis.integers.launch import to_condition
from tilery.compiler.analysis.integers.prover import Knowledge, opposite
from tilery.compiler.ir.settings import Options, target_of
from tilery.compiler.passes.simplify.hoist import hoist_invariants
from tilery.dialect import builder, tile
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.signature import LaunchCheck
from tilery.dialect.contract.wording import expression_text
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, find_all, is_inside
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at

_MOST_ASSUMED = 32
"""How many moved checks a later one is compared with, to see if they imply it."""


def place_checks(kernel: Kernel) -> None:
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
            if (
                outcome is None
                and kept.setdefault((check.operands[0], check.block), check) == check
            ):
                continue
            _note(check, outcome or "the same as an earlier check")
            check.erase()
        self._keep(list(kept.values()))
        if self._moved:
            signature = self._kernel.signature
            moved = (*signature.checks, *self._moved.values())
            self._kernel.signature = replace(signature, checks=moved)

    def _settle(self, check: ir.Operation) -> str | None:
        """Says how the check leaves the kernel, if it does."""
        if self._facts.proves(check.operands[0], at=check):
            return "proved never to fail"
        attributes, ways = attributes_of(check), failing_launches(self._facts, check)
        if ways is None or (ways and target_of(self._kernel).is_bare):
            self._deny(check)
            return None
        if not ways:
            return "proved never to fail"
        if attributes["index_check"] and not all(ways):
            self._fail(check, "E0701", f"{attributes['message']}, in every launch")
        for way in ways:
            self._move(check, way)
        return "checked at launch"

    def _deny(self, check: ir.Operation) -> None:
        attributes = attributes_of(check)
        if attributes.get("must_prove"):
            reason = "a bounded or owned index needs no check in the kernel, but this one would"
        elif attributes["index_check"] and Options(self._kernel).deny_in_kernel_checks:
            reason = "`deny_in_kernel_checks` is set, but this check would run in the kernel"
        else:
            return
        advice = (
            "index with a block id, a loop over `0..num_tiles(..)` or a mapped index,"
            " or state how the extents relate in `preconditions`"
        )
        self._fail(check, "E0702", f"{reason}: {attributes['message']}", advice)

    def _fail(self, check: ir.Operation, code: str, message: str, help: str | None = None) -> None:
        self._errors += error_at(check, code, message, help).diagnostics

    def _move(self, check: ir.Operation, way: Way) -> None:
        if self._after_launch.excludes(way):
            return
        escapes = [to_condition(opposite(inequality)) for inequality in way]
        condition = reduce(lambda a, b: ("or", a, b), escapes) if escapes else 0
        message = attributes_of(check)["message"]
        if escapes:
            message += f" (needs {expression_text(escapes[0])})"
        location = str(builder.span_of(check) or self._kernel.name)
        self._moved.setdefault(condition, LaunchCheck(condition, message, location))
        if len(way) == 1 and len(self._moved) <= _MOST_ASSUMED:
            self._after_launch = Knowledge([opposite(way[0])], self._after_launch)

    def _keep(self, checks: list[ir.Operation]) -> None:
        homes, moving = [check.block for check in checks], checks
        while moving := [check for check in moving if self._hoist(check)]:
            hoist_invariants(self._kernel)
        for check, home in zip(checks, homes):
            _note(check, "checked in the kernel" + ", before its loop" * (check.block != home))

    def _hoist(self, check: ir.Operation) -> bool:
        """Moves a check that runs on every trip of a loop to just before the loop."""
        loop, condition = check.parent, check.operands[0]
        if loop.name != "scf.for":
            return False
        with ir.InsertionPoint(loop), check.location:
            if is_inside(condition, loop):
                condition = self._on_every_trip(condition, loop)
            if condition is None:
                return False
            start, stop = loop.operands[0], loop.operands[1]
            if not self._facts.proves_less(start, stop, at=loop):
                empty = tile.CMPI(stop, start, predicate="less_than_or_equal")
                condition = tile.ORI(condition, builder.broadcast(empty, type_of(condition).shape))
        check.operands[0] = condition
        check.move_before(loop)
        return True

    def _on_every_trip(self, condition: ir.Value, loop: ir.Operation) -> ir.Value | None:
        """For a range check of the loop's index plus an invariant: the check of both ends."""
        operands = index_and_count(self._facts, condition)
        if operands is None or is_inside(operands[1], loop):
            return None
        index, count = operands
        parts = list(index.owner.operands) if tile.ADDI.defines(index) else [index]
        offsets = [part for part in parts if not is_inside(part, loop)]
        if builder.body_of(loop).arguments[0] not in parts or len(offsets) != len(parts) - 1:
            return None
        start, stop, step = (loop.operands[k] for k in range(3))
        last = tile.SUBI(stop, builder.i32(1))
        if constant_value(step) != 1:
            last = tile.SUBI(last, tile.REMI(tile.SUBI(last, start), step, unsigned=True))
        first, last = (reduce(tile.ADDI, offsets, end) for end in (start, last))
        # In this order, the ends also show that the indices between them did not wrap.
        ordered = tile.CMPI(first, last, predicate="less_than_or_equal", unsigned=True)
        return tile.ANDI(ordered, tile.CMPI(last, count, predicate="less_than", unsigned=True))


def _note(check: ir.Operation, outcome: str) -> None:
    notes.record(check, "check", f"{outcome}: {check.attributes['message'].value}")


def _drop_mapped_index(op: ir.Operation) -> None:
    """Later stages need only its sign, as its promise about the whole grid is now used up."""
    index = op.operands[0]
    if constant_value(op.operands[1]) == 0:
        with ir.InsertionPoint(op), op.location:
            index = tile.ASSUME(index, lower=0)
    op.result.replace_all_uses_with(index)
    op.erase()
