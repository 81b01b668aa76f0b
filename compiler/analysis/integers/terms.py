"""Symbolic integers: linear sums over atoms, in unbounded arithmetic.

An atom is a variable, or an operator that is not linear. Wrapping is such an operator, so a term
means exactly what the kernel computes. With `n` an extent, `ceil_div(n, 64) - 1` is

    Sum({floor(n + 63, 64): 1}, constant=-1)

A truth value is a term that is 0 or 1: `and` is `min`, `or` is `max`, and `not x` is `1 - x`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tilery.compiler.analysis.integers import intervals
from tilery.compiler.analysis.integers.intervals import Interval, integer_limits
from tilery.dialect.contract.expressions import OPERATORS


@dataclass(eq=False, slots=True)
class Atom:
    kind: str
    operands: tuple["Sum", ...]
    data: Any
    interval: Interval
    rank: int
    """Higher than that of every atom which its operands or laws mention."""
    divisor: int = 1
    size: int = 1
    variables: frozenset["Atom"] = frozenset()
    """The variables that it depends on; a variable depends on itself alone."""
    laws: list["Sum"] = field(default_factory=list)
    """Sums that mention this atom and are never negative."""
    conditional_laws: list[tuple[tuple["Sum", ...], "Sum"]] = field(default_factory=list)
    """The same, each provided that some others are not negative."""
    cases: tuple["Sum", ...] = ()
    """If there are any, the atom equals one of them."""


class Sum:
    """Immutable. Its terms are in order of rank."""

    __slots__ = ("constant", "high", "low", "terms")

    def __init__(self, terms: Iterable[tuple[Atom, int]] = (), constant: int = 0) -> None:
        self.terms, self.constant = tuple(terms), constant
        self.low = self.high = constant
        for atom, factor in self.terms:
            self.low += factor * atom.interval[factor < 0]
            self.high += factor * atom.interval[factor > 0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and (self.terms, self.constant) == (
            other.terms,
            other.constant,
        )

    def __hash__(self) -> int:
        return hash((self.terms, self.constant))

    def __add__(self, other: "Sum | int") -> "Sum":
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other)
        return weighted(self, 1, other, 1)

    def __mul__(self, scale: int) -> "Sum":
        terms = [(atom, factor * scale) for atom, factor in self.terms if scale]
        return Sum(terms, self.constant * scale)

    def __neg__(self) -> "Sum":
        return self * -1

    def __sub__(self, other: "Sum | int") -> "Sum":
        return self + -other if isinstance(other, int) else weighted(self, 1, other, -1)

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    @property
    def size(self) -> int:
        return sum(atom.size for atom, _ in self.terms)

    @property
    def variables(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @property
    def atom(self) -> Atom | None:
        """The atom, if the sum is nothing more."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if alone else None

    def within(self, limits: Interval) -> bool:
        return limits[0] <= self.low and self.high <= limits[1]


def weighted(x: Sum, x_weight: int, y: Sum, y_weight: int) -> Sum:
    factors = {atom: factor * x_weight for atom, factor in x.terms}
    for atom, factor in y.terms:
        factors[atom] = factors.get(atom, 0) + factor * y_weight
    terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].rank)
    return Sum(terms, x.constant * x_weight + y.constant * y_weight)


def number(value: int) -> Sum:
    return Sum((), value)


def alone(atom: Atom) -> Sum:
    return Sum(((atom, 1),))


def negation(truth: Sum) -> Sum:
    return -truth + 1


class Algebra:
    """Builds terms, simplifying them, so that equal operators on equal operands are one atom."""

    def __init__(self) -> None:
        self._atoms: dict[tuple[Any, ...], Atom] = {}

    def variable(self, kind: str, data: Any, interval: Interval, divisor: int = 1) -> Sum:
        if interval[0] == interval[1]:
            return number(interval[0])
        atom, _ = self._intern(kind, (), data, interval)
        atom.divisor, atom.variables = divisor, frozenset((atom,))
        return alone(atom)

    def counter(self, kind: str, data: Any, start: Sum, stop: Sum) -> Sum:
        """A variable that runs from `start` to below `stop`."""
        result = self.variable(kind, data, (start.low, max(start.low, stop.high - 1)))
        if result.atom:
            result.atom.laws = [result - start, stop - result - 1]
        return result

    def apply(self, kind: str, *operands: Sum, data: Any = None) -> Sum:
        """`kind` is one of `_BUILDERS`, or else `and`, `or` or `xor`."""
        if kind in _BUILDERS:
            return _BUILDERS[kind](self, *operands, *(() if data is None else (data,)))
        return self._make(kind, operands, intervals.bitwise(kind, *(x.interval for x in operands)))

    def substitute(self, term: Sum, values: Mapping[Atom, Sum]) -> Sum:
        total = number(term.constant)
        for atom, factor in term.terms:
            if atom.variables.isdisjoint(values):
                part = alone(atom)
            elif atom.operands:
                operands = (self.substitute(operand, values) for operand in atom.operands)
                part = self.apply(atom.kind, *operands, data=atom.data)
            else:
                part = values[atom]
            total += part * factor
        return total

    def floor(self, x: Sum, divisor: int) -> Sum:
        """Division by a positive constant, rounding down."""
        whole = Sum(
            [(a, f // divisor) for a, f in x.terms if not f % divisor], x.constant // divisor
        )
        rest = [(atom, factor) for atom, factor in x.terms if factor % divisor]
        grain = math.gcd(divisor, *(factor * atom.divisor for atom, factor in rest))
        x = Sum(rest, x.constant % divisor)

        def laws(q: Sum) -> list[Sum]:
            left = x - x.constant % grain - q * divisor
            return [left, -left + (divisor - grain)]

        return whole + self._make(
            "floor", (x,), (x.low // divisor, x.high // divisor), divisor, laws
        )

    def ceil_div(self, x: Sum, y: Sum) -> Sum:
        if y.low == y.high > 0:
            return self.floor(x + (y.low - 1), y.low)
        interval = intervals.quotient(x.interval, y.interval, OPERATORS["ceil_div"])
        return self._make("ceil_div", (x, y), interval)

    def div(self, x: Sum, y: Sum) -> Sum:
        """Division that truncates, and gives zero for a divisor of zero."""
        divisor = y.low if y.low == y.high > 0 else None
        if divisor and (x.low >= 0 or divisor == 1):
            return self.floor(x, divisor)
        result = self._make("div", (x, y), intervals.quotient(x.interval, y.interval))
        if (atom := result.atom) and not atom.conditional_laws:
            atom.conditional_laws = [((x, y), result), ((x,), x - result)]
            if divisor:
                left = x - result * divisor
                atom.laws = [left + (divisor - 1), -left + (divisor - 1)]
                atom.conditional_laws = [((x,), left), ((-x,), -left), ((x,), result)]
        return result

    def rem(self, x: Sum, y: Sum) -> Sum:
        if x.low >= 0 and x.high < y.low:
            return x
        left = x - self.div(x, y) * y.low if y.low == y.high > 0 else None
        result = self._make("rem", (x, y), intervals.remainder(x.interval, y.interval))
        if (atom := result.atom) and not atom.conditional_laws:
            atom.conditional_laws = [((x,), result), ((x,), x - result), ((y - 1,), y - result - 1)]
            atom.laws = [] if left is None else [result - left, left - result]
        return result

    def mul(self, x: Sum, y: Sum) -> Sum:
        if not x.terms or not y.terms:
            return x * y.constant if x.terms else y * x.constant
        x, y = sorted((x, y), key=lambda operand: operand.terms[-1][0].rank)
        return self._make("mul", (x, y), intervals.corners(operator.mul, x.interval, y.interval))

    def min(self, x: Sum, y: Sum) -> Sum:
        return self._extreme("min", x, y, 1)

    def max(self, x: Sum, y: Sum) -> Sum:
        return self._extreme("max", x, y, -1)

    def select(self, condition: Sum, x: Sum, y: Sum) -> Sum:
        if condition.low or not condition.high or x == y:
            return x if condition.low else y
        if x.within((0, 1)) and y.within((0, 1)):
            if x.low or y.low:
                return self.max(condition, y) if x.low else self.max(negation(condition), x)
            return self.max(self.min(condition, x), self.min(negation(condition), y))
        interval = intervals.hull(x.interval, y.interval)
        return self._make("select", (condition, x, y), interval, cases=(x, y))

    def not_negative(self, x: Sum) -> Sum:
        return self._make("not_negative", (x,), (int(x.low >= 0), int(x.high >= 0)))

    def is_zero(self, x: Sum) -> Sum:
        if x.low >= 0 or x.high <= 0:
            return self.not_negative(-x if x.low >= 0 else x)
        return self._make("is_zero", (x,), (0, 1))

    def assumed(self, x: Sum, interval: Interval) -> Sum:
        """`x`, where the kernel promises that it lies in the interval."""
        low, high = max(x.low, interval[0]), min(x.high, interval[1])
        if x.within(interval) or low > high:
            return x
        return self._make("assumed", (x,), (low, high), interval, lambda y: [x - y, y - x])

    def wrap(self, x: Sum, limits: Interval) -> Sum:
        """The number within the limits of an integer type that has the low bits of `x`."""
        if x.within(limits):
            return x
        span = limits[1] - limits[0] + 1
        plain = number(x.constant)
        for atom, factor in x.terms:
            redundant = atom.kind == "wrap" and atom.data[1] - atom.data[0] + 1 >= span
            plain += (atom.operands[0] if redundant else alone(atom)) * factor
        half = span // 2
        terms = [(a, half - (half - f) % span) for a, f in plain.terms if f % span]
        x = Sum(terms, (plain.constant + half) % span - half)
        shifted = x - (x.low - limits[0]) // span * span
        if shifted.within(limits):
            return shifted
        result = self._make("wrap", (x,), limits, limits)
        if result.atom:
            result.atom.conditional_laws = [
                ((x - limits[0],), x - result),
                ((-x + limits[1],), result - x),
            ]
        return result

    def as_integer(self, x: Sum, bits: int, unsigned: bool = False) -> Sum:
        return self.wrap(x, integer_limits(bits, unsigned))

    def _extreme(self, kind: str, x: Sum, y: Sum, sign: int) -> Sum:
        gap = (y - x) * sign
        if gap.low >= 0 or gap.high <= 0:
            return x if gap.low >= 0 else y
        interval = intervals.corners(OPERATORS[kind], x.interval, y.interval)
        return self._make(
            kind, (x, y), interval, laws=lambda z: [(x - z) * sign, (y - z) * sign], cases=(x, y)
        )

    def _make(
        self,
        kind: str,
        operands: tuple[Sum, ...],
        interval: Interval,
        data: Any = None,
        laws: Callable[[Sum], list[Sum]] = lambda _: [],
        cases: tuple[Sum, ...] = (),
    ) -> Sum:
        if interval[0] == interval[1]:
            return number(interval[0])
        if kind in OPERATORS and not any(operand.terms for operand in operands):
            return number(OPERATORS[kind](*(operand.constant for operand in operands)))
        atom, is_new = self._intern(kind, operands, data, interval)
        if is_new:
            atom.size += sum(operand.size for operand in operands)
            atom.variables = frozenset().union(*(operand.variables for operand in operands))
            atom.laws, atom.cases = laws(alone(atom)), cases
        return alone(atom)

    def _intern(
        self, kind: str, operands: tuple[Sum, ...], data: Any, interval: Interval
    ) -> tuple[Atom, bool]:
        key = kind, operands, data
        is_new = key not in self._atoms
        if is_new:
            self._atoms[key] = Atom(kind, operands, data, interval, len(self._atoms))
        return self._atoms[key], is_new


_BUILDERS: dict[str, Callable[..., Sum]] = {
    builder.__name__: builder
    for builder in (
        *(Algebra.floor, Algebra.ceil_div, Algebra.div, Algebra.rem, Algebra.mul, Algebra.wrap),
        *(Algebra.min, Algebra.max, Algebra.select, Algebra.assumed),
        *(Algebra.not_negative, Algebra.is_zero),
    )
}
