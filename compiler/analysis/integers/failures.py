"""Exactly which launches make a check fail, in terms of what the host knows.

A check fails if some block, on some trip of each loop around it, passes every guard and finds the
condition false. That is a conjunction of constraints over block ids and loop indices. Each of those
variables is eliminated, innermost first, by putting in the end of its range that is most likely to
satisfy it. For `for k in 0..n { x[k] }` with `t` tiles:

    k >= t  for some k in 0..n      becomes      n - 1 >= t  and  n > 0

Every step is an equivalence, so the result never accuses a launch that would have run cleanly.
Where there is no such step, there is no result.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from mlir import ir

from tilery.compiler.analysis.integers.affine import (
    AffineExpr,
    Algebra,
    Atom,
    Conjunction,
    alone,
    negation,
    number,
)
from tilery.compiler.analysis.integers.facts import Facts
from tilery.compiler.analysis.integers.launch import known_at_launch
from tilery.compiler.analysis.integers.prover import Knowledge, disjuncts, tightened
from tilery.compiler.ir.control_flow import ForLoop, WhileLoop, blocks_around, owner_of
from tilery.compiler.ir.views import operand
from tilery.compiler.target import tuning
from tilery.dialect import tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.types import type_of

_EITHER = 2
"""The direction of an expression that is monotone, though only the launch decides which way."""


class _Inexact(Exception):
    """The condition cannot be stated without the variable."""


class _Sweep(NamedTuple):
    """The values that a variable takes."""

    variable: Atom
    start: AffineExpr
    stop: AffineExpr
    step: AffineExpr = number(1)


def failing_launches(facts: Facts, check: ir.Operation) -> list[Conjunction] | None:
    """A launch fails the `assert` if any of these holds; None if only running it can tell.

    In each, the check's own constraints come first, and then those of its guards.
    """
    try:
        return _Elimination(facts, check).run()
    except _Inexact:
        return None


def index_and_count(facts: Facts, condition: ir.Value) -> tuple[ir.Value, ir.Value] | None:
    """The operands, if the condition is `0 <= index < count` on scalars, as one unsigned test."""
    if not tile.CMPI.defines(condition) or type_of(condition).shape:
        return None
    index, count = condition.owner.operands
    expected = {"predicate": "less_than", "unsigned": True}
    matches = attributes_of(condition.owner) == expected and type_of(index).element is I32
    return (index, count) if matches and facts.range(count)[0] >= 0 else None


def _variables(failures: list[Conjunction]) -> list[Atom]:
    found = {variable for constraint in chain(*failures) for variable in constraint.variables}
    return sorted(found, key=lambda variable: -variable.rank)


class _Elimination:
    def __init__(self, facts: Facts, check: ir.Operation) -> None:
        self._facts, self._symbols, self._check = facts, facts.symbols, check
        self._algebra = facts.symbols.algebra
        self._blocks_are_spent = False
        """Set once a range has been taken over all blocks together."""

    def run(self) -> list[Conjunction]:
        failures = disjuncts(negation(self._truth()))
        failures = _pruned(failures, self._facts.knowledge(self._check))
        if any(variable.kind == "opaque" for variable in _variables(failures)):
            raise _Inexact
        for block in blocks_around(self._check)[:-1]:
            op = block.owner.operation
            if WhileLoop.of(op):
                raise _Inexact
            entry = self._facts.entry_condition(block)
            if loop := ForLoop.of(op):
                failures = self._leave_loop(failures, loop)
            elif self._blocks_are_spent and _mentions_blocks(entry):
                raise _Inexact
            failures = [failure + guard for failure in failures for guard in disjuncts(entry)]
            failures = _pruned(failures, self._facts.knowledge(op))
        for variable in _variables(failures):
            if variable.kind == "block":
                sweep = _Sweep(variable, number(0), self._symbols.block_count(variable.data))
                failures = self._eliminate(failures, sweep)
        failures = _pruned(failures, self._facts.knowledge(None))
        if not all(map(known_at_launch, chain(*failures))):
            raise _Inexact
        return failures

    def _leave_loop(self, failures: list[Conjunction], loop: ForLoop) -> list[Conjunction]:
        start, stop, step = (self._symbols[bound] for bound in (loop.start, loop.stop, loop.step))
        if self._blocks_are_spent and any(map(_mentions_blocks, (start, stop, step))):
            raise _Inexact
        variables = _variables(failures)
        index = self._symbols[loop.index].atom
        uses_blocks = any(map(_mentions_blocks, chain(*failures)))
        mapped = [variable for variable in variables if variable.kind == "mapped"]
        mapped = [variable for variable in mapped if owner_of(variable.data).block == loop.body]
        if mapped and (uses_blocks or index in variables):
            raise _Inexact
        for variable in mapped:
            op = variable.data.owner
            first, last = self._symbols[operand(op, "start")], self._symbols[operand(op, "stop")]
            failures = self._eliminate(failures, _Sweep(variable, first, last))
            failures = [[*failure, last - first - 1] for failure in failures]
            self._blocks_are_spent = True
        if index is None or index not in variables:
            return failures
        if self._strides_over_grid(start, step) and not uses_blocks and not _mentions_blocks(stop):
            start, step, self._blocks_are_spent = number(0), number(1), True
        return self._eliminate(failures, _Sweep(index, start, stop, step))

    def _strides_over_grid(self, start: AffineExpr, step: AffineExpr) -> bool:
        """Whether the blocks, between them, visit every index from zero."""
        block = start.atom
        if block is None or block.kind != "block":
            return False
        return step == self._symbols.block_count(block.data)

    def _eliminate(self, failures: list[Conjunction], sweep: _Sweep) -> list[Conjunction]:
        return [found for each in failures for found in _eliminated(self._algebra, each, sweep)]

    def _truth(self) -> AffineExpr:
        condition, algebra = operand(self._check, "condition"), self._algebra
        operands = index_and_count(self._facts, condition)
        wrap = operands and self._symbols[operands[0]].atom
        if operands and wrap and wrap.kind == "wrap" and wrap.data == I32.limits:
            index, count = self._unwrapped(wrap.operands[0]), self._symbols[operands[1]]
            if index is not None:
                below = algebra.not_negative(count - index - 1)
                return algebra.min(algebra.not_negative(index), below)
        return self._symbols[condition]

    def _unwrapped(self, index: AffineExpr) -> AffineExpr | None:
        """An index that does not wrap, and goes out of range in the same launches as `index`.

        Valid indices lie in [0, 2^31), so the 2^31 numbers on either side of them are invalid,
        wrapped or not. An index that moves by at most 2^31 at a time cannot jump over those.
        """
        half = 1 << 31
        if index.within((-half, 2 * half - 1)):
            return index
        guards = map(self._facts.entry_condition, blocks_around(self._check))
        if not all(map(known_at_launch, guards)):
            return None
        origin = {}
        for variable in index.variables:
            if variable.kind == "block":
                start, step = number(0), number(1)
            elif variable.kind == "index":
                loop = ForLoop(owner_of(variable.data))
                start, step = self._symbols[loop.start], self._symbols[loop.step]
            else:
                continue
            pace = _pace(index, variable)
            if pace is None or pace * step.high > half or not known_at_launch(start):
                return None
            origin[variable] = start
        first = self._algebra.substitute(index, origin)
        return index - first + self._algebra.wrap(first, I32.limits)


def _mentions_blocks(expr: AffineExpr) -> bool:
    return any(variable.kind == "block" for variable in expr.variables)


def _pace(expr: AffineExpr, variable: Atom) -> int | None:
    """The most that the expression moves when the variable moves by one, if it is linear in it."""
    total = 0
    for atom, factor in expr.terms:
        if atom is variable:
            total += abs(factor)
        elif variable in atom.variables:
            others = [each for each in atom.operands if each.atom is not variable]
            if atom.kind != "mul" or len(others) != 1 or not known_at_launch(others[0]):
                return None
            total += abs(factor) * max(map(abs, others[0].interval))
    return total


def _pruned(failures: list[Conjunction], knowledge: Knowledge) -> list[Conjunction]:
    """Drops the failures that cannot happen, and the constraints that always hold."""
    largest = max((sum(x.size for x in failure) for failure in failures), default=0)
    if len(failures) > tuning.MOST_DISJUNCTS or largest > tuning.LARGEST_FAILURE:
        raise _Inexact
    reduced = (list(dict.fromkeys(map(tightened, failure))) for failure in failures)
    reduced = ([x for x in failure if not knowledge.proves(x)] for failure in reduced)
    return [failure for failure in reduced if not knowledge.excludes(failure)]


def _eliminated(algebra: Algebra, failure: Conjunction, sweep: _Sweep) -> list[Conjunction]:
    """The failures without the variable, given that its range is not empty."""
    variable, low, high = sweep.variable, sweep.start, sweep.stop - 1
    directions = [_direction(constraint, variable) for constraint in failure]
    moving = [direction for direction in directions if direction]
    if not moving:
        return [failure]
    if _EITHER in moving and len(moving) > 1:
        raise _Inexact
    direction = moving[0]
    if -direction in moving:
        # Those that pull the other way must be plain bounds, and so narrow the range.
        nonlinear = {found for x, found in zip(failure, directions) if _is_nested_in(variable, x)}
        if -direction in nonlinear:
            direction = -direction
        if -direction in nonlinear or (direction < 0 and sweep.step != number(1)):
            raise _Inexact
        for bound in (x for x, found in zip(failure, directions) if found == -direction):
            factor = bound.factor(variable)
            limit = algebra.floor(bound - alone(variable) * factor, abs(factor))
            low = algebra.max(low, -limit) if factor > 0 else low
            high = algebra.min(high, limit) if factor < 0 else high
        failure = [x for x, found in zip(failure, directions) if found != -direction] + [high - low]
    last = low + algebra.mul(algebra.div(high - low, sweep.step), sweep.step)
    ends = {1: [last], -1: [low], _EITHER: [low, last]}[direction]
    return [[algebra.substitute(x, {variable: end}) for x in failure] for end in ends]


def _is_nested_in(variable: Atom, expr: AffineExpr) -> bool:
    return any(atom is not variable and variable in atom.variables for atom, _ in expr.terms)


def _direction(expr: AffineExpr, variable: Atom) -> int:
    """How the expression moves as the variable grows: 1, -1, 0 or `_EITHER`."""
    return _agreed(_signed(_atom_direction(atom, variable), factor) for atom, factor in expr.terms)


def _atom_direction(atom: Atom, variable: Atom) -> int:
    if atom is variable or variable not in atom.variables:
        return int(atom is variable)
    directions = [_direction(each, variable) for each in atom.operands]
    if atom.kind in ("floor", "assumed", "not_negative", "min", "max"):
        return _agreed(directions)
    if atom.kind == "mul" and all(each.low >= 0 for each in atom.operands):
        return _agreed(directions)
    if atom.kind in ("mul", "div", "ceil_div") and not directions[1]:
        return _scaled(directions[0], atom.operands[1])
    if atom.kind == "mul" and not directions[0]:
        return _scaled(directions[1], atom.operands[0])
    raise _Inexact


def _scaled(direction: int, factor: AffineExpr) -> int:
    if factor.low < 0 < factor.high:
        return _EITHER
    return _signed(direction, factor.low + factor.high)


def _signed(direction: int, sign: int) -> int:
    return -direction if sign < 0 and direction != _EITHER else direction


def _agreed(directions: Iterable[int]) -> int:
    moving = [direction for direction in directions if direction]
    if len(set(moving)) > 1 or moving.count(_EITHER) > 1:
        raise _Inexact
    return moving[0] if moving else 0
