"""Proves inequalities between terms, given those that hold at some place in the kernel.

An inequality is a sum that is not negative. To prove one, take its opposite and eliminate atoms,
highest rank first, against what is known (Fourier-Motzkin, rounding at each step) until it is
plainly false. The search has a budget, so "no" only means "not proved".
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilery.compiler.analysis.integers.terms import Atom, Sum, alone, negation, weighted

_SEARCH_STEPS = 100
_SEARCH_DEPTH = 24
_CONSEQUENCES = 24
_ALTERNATIVES = 16


def opposite(inequality: Sum) -> Sum:
    return -inequality - 1


def alternatives(truth: Sum) -> list[list[Sum]]:
    """The ways for a truth value to be true, each a list of inequalities that all hold."""
    if truth.low == truth.high:
        return [[]] if truth.low else []
    holds = truth.atom is not None
    atom = truth.atom or negation(truth).atom
    found = None
    if atom is not None and atom.kind == "not_negative":
        found = [[atom.operands[0] if holds else opposite(atom.operands[0])]]
    elif atom is not None and atom.kind == "is_zero":
        x = atom.operands[0]
        found = [[x, -x]] if holds else [[x - 1], [-x - 1]]
    elif atom is not None and atom.kind in ("min", "max") and _all_truths(atom.operands):
        first, second = (alternatives(x if holds else negation(x)) for x in atom.operands)
        both = (atom.kind == "min") == holds
        found = [a + b for a in first for b in second] if both else first + second
    return found if found is not None and len(found) <= _ALTERNATIVES else [[truth - 1]]


def _all_truths(terms: Iterable[Sum]) -> bool:
    return all(term.within((0, 1)) for term in terms)


def tightened(inequality: Sum) -> Sum:
    """The same inequality with the smallest factors: `2x - 3` becomes `x - 2`."""
    common = math.gcd(*(factor for _, factor in inequality.terms))
    if common <= 1:
        return inequality
    terms = [(atom, factor // common) for atom, factor in inequality.terms]
    return Sum(terms, inequality.constant // common)


def _combine(first: Sum, second: Sum) -> Sum:
    """Eliminates the leading atom, which the two have with opposite signs."""
    return tightened(weighted(first, abs(second.terms[-1][1]), second, abs(first.terms[-1][1])))


def _opposes(law: Sum, inequality: Sum) -> bool:
    (atom, factor), (other, other_factor) = law.terms[-1], inequality.terms[-1]
    return atom is other and (factor > 0) != (other_factor > 0)


@dataclass
class _Budget:
    steps: int


class Knowledge:
    """The inequalities that hold at one place, on top of those that hold around it."""

    def __init__(self, inequalities: Iterable[Sum], outer: "Knowledge | None" = None) -> None:
        self._outer = outer
        self._by_leading_atom: dict[Atom, list[Sum]] = {}
        self._answers: dict[Sum, bool] = {}
        for inequality in inequalities:
            self._add(inequality)

    def proves(self, inequality: Sum) -> bool:
        return self.refutes(opposite(inequality))

    def refutes(self, inequality: Sum) -> bool:
        if inequality not in self._answers:
            found = self._refutes(tightened(inequality), _Budget(_SEARCH_STEPS), _SEARCH_DEPTH)
            self._answers[inequality] = found
        return self._answers[inequality]

    def proves_true(self, truth: Sum) -> bool:
        return all(map(self.excludes, alternatives(negation(truth))))

    def excludes(self, inequalities: list[Sum]) -> bool:
        """Whether they cannot all hold."""
        if len(inequalities) < 2:
            return any(map(self.refutes, inequalities))
        return any(map(Knowledge(inequalities, self).refutes, inequalities))

    def _add(self, inequality: Sum) -> None:
        # The search only moves to lower ranks, so it needs these consequences spelled out.
        pending = [tightened(inequality)]
        for _ in range(_CONSEQUENCES):
            pending = [found for found in pending if found.terms and found.low < 0]
            if not pending:
                return
            inequality = pending.pop(0)
            known = self._by_leading_atom.setdefault(inequality.terms[-1][0], [])
            if inequality not in known and len(known) < _CONSEQUENCES:
                pending += (_combine(inequality, bound) for bound in self._bounds(inequality))
                known.append(inequality)

    def _bounds(self, inequality: Sum) -> Iterator[Sum]:
        """What limits the inequality's leading atom on the side that would satisfy it."""
        atom, factor = inequality.terms[-1]
        yield from (law for law in atom.laws if _opposes(law, inequality))
        scope: Knowledge | None = self
        while scope is not None:
            known = scope._by_leading_atom.get(atom, ())
            yield from (law for law in known if _opposes(law, inequality))
            scope = scope._outer
        low, high = atom.interval
        yield -alone(atom) + high if factor > 0 else alone(atom) - low

    def _refutes(self, inequality: Sum, budget: _Budget, depth: int) -> bool:
        if inequality.high < 0:
            return True
        budget.steps -= 1
        if inequality.low >= 0 or budget.steps < 0 or not depth:
            return False

        def refuted(other: Sum) -> bool:
            return self._refutes(other, budget, depth - 1)

        atom, factor = inequality.terms[-1]

        def refuted_by(law: Sum) -> bool:
            return budget.steps > 0 and refuted(_combine(inequality, law))

        if any(map(refuted_by, self._bounds(inequality))):
            return True
        for conditions, law in atom.conditional_laws:
            applies = _opposes(law, inequality) and refuted_by(law)
            if applies and all(refuted(tightened(opposite(c))) for c in conditions):
                return True
        rest = Sum(inequality.terms[:-1], inequality.constant)
        return bool(atom.cases) and all(refuted(tightened(rest + x * factor)) for x in atom.cases)
