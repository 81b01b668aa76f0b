"""Proves constraints, given those that hold at some place in the kernel.

To prove that an expression is not negative, take the opposite constraint and eliminate atoms,
highest rank first, against what is known (Fourier-Motzkin, rounding at each step) until it is
plainly false. The search has a budget, so "no" only means "not proved".
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from tilery.compiler.analysis.integers.affine import (
    AffineExpr,
    Atom,
    Conjunction,
    alone,
    are_truths,
    negation,
    weighted,
)
from tilery.compiler.target import tuning


def opposite(constraint: AffineExpr) -> AffineExpr:
    """The constraint that holds exactly where this one does not."""
    return -constraint - 1


def disjuncts(truth: AffineExpr) -> list[Conjunction]:
    """Disjunctive normal form: the truth value is true exactly if one of these holds."""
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
    elif atom is not None and atom.kind in ("min", "max") and are_truths(*atom.operands):
        first, second = (disjuncts(x if holds else negation(x)) for x in atom.operands)
        both = (atom.kind == "min") == holds
        found = [a + b for a in first for b in second] if both else first + second
    return found if found is not None and len(found) <= tuning.MOST_DISJUNCTS else [[truth - 1]]


def implied_by(truth: AffineExpr) -> Conjunction:
    """Constraints that hold wherever the truth value is true."""
    first, *others = disjuncts(truth) or [[]]
    return [constraint for constraint in first if all(constraint in other for other in others)]


def tightened(constraint: AffineExpr) -> AffineExpr:
    """The same constraint with the smallest factors: `2x - 3` becomes `x - 2`."""
    common = math.gcd(*(factor for _, factor in constraint.terms))
    if common <= 1:
        return constraint
    terms = [(atom, factor // common) for atom, factor in constraint.terms]
    return AffineExpr(terms, constraint.constant // common)


def _combine(first: AffineExpr, second: AffineExpr) -> AffineExpr:
    """Eliminates the leading atom, which the two have with opposite signs."""
    return tightened(weighted(first, abs(second.terms[-1][1]), second, abs(first.terms[-1][1])))


def _opposes(bound: AffineExpr, constraint: AffineExpr) -> bool:
    (atom, factor), (other, other_factor) = bound.terms[-1], constraint.terms[-1]
    return atom is other and (factor > 0) != (other_factor > 0)


class Knowledge:
    """The constraints that hold at one place, on top of those that hold around it."""

    def __init__(self, constraints: Iterable[AffineExpr], outer: "Knowledge | None" = None) -> None:
        self._outer = outer
        self._by_leading_atom: dict[Atom, list[AffineExpr]] = {}
        self._inherited: dict[Atom, list[AffineExpr]] = {}
        self._answers: dict[AffineExpr, bool] = {}
        self._budget = 0
        """The steps left to the search that is under way."""
        for constraint in constraints:
            self._add(constraint)

    def proves(self, constraint: AffineExpr) -> bool:
        return self.refutes(opposite(constraint))

    def refutes(self, constraint: AffineExpr) -> bool:
        if constraint not in self._answers:
            self._budget = tuning.SEARCH_STEPS
            self._answers[constraint] = self._refutes(tightened(constraint), tuning.SEARCH_DEPTH)
        return self._answers[constraint]

    def proves_true(self, truth: AffineExpr) -> bool:
        """As `proves`, for a truth value in place of a constraint."""
        return all(map(self.excludes, disjuncts(negation(truth))))

    def excludes(self, constraints: Conjunction) -> bool:
        """Whether they cannot all hold."""
        if len(constraints) < 2:
            return any(map(self.refutes, constraints))
        return any(map(Knowledge(constraints, self).refutes, constraints))

    def _add(self, constraint: AffineExpr) -> None:
        # The search only moves to lower ranks, so it needs these consequences spelled out.
        pending = [tightened(constraint)]
        for _ in range(tuning.MOST_CONSEQUENCES):
            pending = [found for found in pending if found.terms and found.low < 0]
            if not pending:
                return
            constraint = pending.pop(0)
            known = self._by_leading_atom.setdefault(constraint.terms[-1][0], [])
            if constraint not in known and len(known) < tuning.MOST_CONSEQUENCES:
                bounds = islice(self._bounds(constraint), tuning.MOST_CONSEQUENCES)
                pending += (_combine(constraint, bound) for bound in bounds)
                known.append(constraint)

    def _bounds(self, constraint: AffineExpr) -> Iterator[AffineExpr]:
        """What limits the constraint's leading atom on the side that would satisfy it."""
        atom, factor = constraint.terms[-1]
        yield from (bound for bound in atom.constraints if _opposes(bound, constraint))
        yield from (bound for bound in self._known(atom) if _opposes(bound, constraint))
        low, high = atom.interval
        yield -alone(atom) + high if factor > 0 else alone(atom) - low

    def _known(self, atom: Atom) -> list[AffineExpr]:
        """The constraints that lead with the atom, innermost first; more than a search can try."""
        if atom not in self._inherited:
            outer = self._outer._known(atom) if self._outer else []
            self._inherited[atom] = outer[: tuning.SEARCH_STEPS]
        return [*self._by_leading_atom.get(atom, ()), *self._inherited[atom]]

    def _refutes(self, constraint: AffineExpr, depth: int) -> bool:
        if constraint.high < 0:
            return True
        self._budget -= 1
        if constraint.low >= 0 or self._budget < 0 or not depth:
            return False

        def refuted(other: AffineExpr) -> bool:
            return self._refutes(other, depth - 1)

        atom, factor = constraint.terms[-1]

        def refuted_by(bound: AffineExpr) -> bool:
            return self._budget > 0 and refuted(_combine(constraint, bound))

        if any(map(refuted_by, self._bounds(constraint))):
            return True
        for conditions, bound in atom.conditional_constraints:
            applies = _opposes(bound, constraint) and refuted_by(bound)
            if applies and all(refuted(tightened(opposite(c))) for c in conditions):
                return True
        rest = AffineExpr(constraint.terms[:-1], constraint.constant)
        return bool(atom.cases) and all(refuted(tightened(rest + x * factor)) for x in atom.cases)
