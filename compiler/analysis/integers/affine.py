"""Symbolic integers: affine expressions over atoms, in unbounded arithmetic.

An atom is a variable, or an operator that is not affine. Wrapping is such an operator, so an
expression means exactly what the kernel computes. With `n` an extent, `ceil_div(n, 64) - 1` is

    AffineExpr([(floor(n + 63, 64), 1)], constant=-1)

A *constraint* is an expression that is not negative. A *truth value* is one that is 0 or 1: `and`
is `min`, `or` is `max`, and `not x` is `1 - x`.
"""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilery.compiler.analysis.integers import intervals
from tilery.compiler.analysis.integers.intervals import Interval, integer_limits
from tilery.dialect.contract.expressions import OPERATORS


@dataclass(eq=False, slots=True)
class Atom:
    """A variable or an operator. There is one object for each, so equal atoms are identical."""

    kind: str
    operands: tuple["AffineExpr", ...]
    data: Any
    interval: Interval
    rank: int
    """Higher than that of every atom which its operands or constraints mention."""
    divisor: int = 1
    size: int = 1
    variables: frozenset["Atom"] = frozenset()
    """The variables that it depends on; a variable depends on itself alone."""
    constraints: list["AffineExpr"] = field(default_factory=list)
    """They mention this atom, and always hold."""
    conditional_constraints: list[tuple[tuple["AffineExpr", ...], "AffineExpr"]] = field(
        default_factory=list
    )
    """The same, each provided that some others hold."""
    cases: tuple["AffineExpr", ...] = ()
    """If there are any, the atom equals one of them."""


class AffineExpr:
    """A constant plus terms, each an atom and its factor, in order of rank. Immutable."""

    __slots__ = ("constant", "high", "low", "terms")

    def __init__(self, terms: Iterable[tuple[Atom, int]] = (), constant: int = 0) -> None:
        self.terms, self.constant = tuple(terms), constant
        self.low = self.high = constant
        for atom, factor in self.terms:
            self.low += factor * atom.interval[factor < 0]
            self.high += factor * atom.interval[factor > 0]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, AffineExpr):
            return False
        return self.terms == other.terms and self.constant == other.constant

    def __hash__(self) -> int:
        return hash((self.terms, self.constant))

    def __add__(self, other: "AffineExpr | int") -> "AffineExpr":
        if isinstance(other, int):
            return AffineExpr(self.terms, self.constant + other)
        return weighted(self, 1, other, 1)

    def __mul__(self, scale: int) -> "AffineExpr":
        terms = [(atom, factor * scale) for atom, factor in self.terms if scale]
        return AffineExpr(terms, self.constant * scale)

    def __neg__(self) -> "AffineExpr":
        return self * -1

    def __sub__(self, other: "AffineExpr | int") -> "AffineExpr":
        return self + -other if isinstance(other, int) else weighted(self, 1, other, -1)

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    @property
    def size(self) -> int:
        """How many atoms it has, nested ones included."""
        return sum(atom.size for atom, _ in self.terms)

    @property
    def variables(self) -> frozenset[Atom]:
        return frozenset().union(*(atom.variables for atom, _ in self.terms))

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if alone else None

    def factor(self, variable: Atom) -> int:
        """That of the atom's own term, or 0."""
        return dict(self.terms).get(variable, 0)

    def within(self, limits: Interval) -> bool:
        return limits[0] <= self.low and self.high <= limits[1]


Conjunction: TypeAlias = list[AffineExpr]
"""Constraints that all hold."""


def weighted(x: AffineExpr, x_weight: int, y: AffineExpr, y_weight: int) -> AffineExpr:
    """`x * x_weight + y * y_weight`."""
    factors = {atom: factor * x_weight for atom, factor in x.terms}
    for atom, factor in y.terms:
        factors[atom] = factors.get(atom, 0) + factor * y_weight
    terms = sorted((expr for expr in factors.items() if expr[1]), key=lambda expr: expr[0].rank)
    return AffineExpr(terms, x.constant * x_weight + y.constant * y_weight)


def number(value: int) -> AffineExpr:
    """A constant."""
    return AffineExpr((), value)


def alone(atom: Atom) -> AffineExpr:
    """The atom, as an expression."""
    return AffineExpr(((atom, 1),))


def negation(truth: AffineExpr) -> AffineExpr:
    """The opposite of a truth value."""
    return -truth + 1


def are_truths(*exprs: AffineExpr) -> bool:
    """Whether each is 0 or 1."""
    return all(expr.within((0, 1)) for expr in exprs)


class Algebra:
    """Builds and simplifies expressions. Equal operators on equal operands are one atom."""

    def __init__(self) -> None:
        self._atoms: dict[tuple[Any, ...], Atom] = {}

    def variable(self, kind: str, data: Any, interval: Interval, divisor: int = 1) -> AffineExpr:
        if interval[0] == interval[1]:
            return number(interval[0])
        atom, _ = self._intern(kind, (), data, interval)
        atom.divisor, atom.variables = divisor, frozenset((atom,))
        return alone(atom)

    def counter(self, kind: str, data: Any, start: AffineExpr, stop: AffineExpr) -> AffineExpr:
        """A variable that runs from `start` to below `stop`."""
        result = self.variable(kind, data, (start.low, max(start.low, stop.high - 1)))
        if result.atom:
            result.atom.constraints = [result - start, stop - result - 1]
        return result

    def apply(self, kind: str, *operands: AffineExpr, data: Any = None) -> AffineExpr:
        """`kind` names one of the methods below, or is `and`, `or` or `xor`."""
        if kind in ("and", "or") and are_truths(*operands):
            kind = "min" if kind == "and" else "max"
        if kind in ("and", "or", "xor"):
            interval = intervals.bitwise(kind, *(x.interval for x in operands))
            return self._make(kind, operands, interval)
        build: Callable[..., AffineExpr] = getattr(self, kind)
        return build(*operands) if data is None else build(*operands, data)

    def substitute(self, expr: AffineExpr, values: Mapping[Atom, AffineExpr]) -> AffineExpr:
        """The expression with these values in place of variables."""
        total = number(expr.constant)
        for atom, factor in expr.terms:
            if atom.variables.isdisjoint(values):
                part = alone(atom)
            elif atom.operands:
                operands = (self.substitute(operand, values) for operand in atom.operands)
                part = self.apply(atom.kind, *operands, data=atom.data)
            else:
                part = values[atom]
            total += part * factor
        return total

    def floor(self, x: AffineExpr, divisor: int) -> AffineExpr:
        """Division by a positive constant, rounding down."""
        multiples = [(atom, factor // divisor) for atom, factor in x.terms if not factor % divisor]
        whole = AffineExpr(multiples, x.constant // divisor)
        rest = [(atom, factor) for atom, factor in x.terms if factor % divisor]
        grain = math.gcd(divisor, *(factor * atom.divisor for atom, factor in rest))
        x = AffineExpr(rest, x.constant % divisor)

        def constraints(q: AffineExpr) -> list[AffineExpr]:
            left = x - x.constant % grain - q * divisor
            return [left, -left + (divisor - grain)]

        interval = x.low // divisor, x.high // divisor
        return whole + self._make("floor", (x,), interval, divisor, constraints)

    def ceil_div(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        if y.low == y.high > 0:
            return self.floor(x + (y.low - 1), y.low)
        interval = intervals.quotient(x.interval, y.interval, OPERATORS["ceil_div"])
        return self._make("ceil_div", (x, y), interval)

    def div(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        """Division that truncates, and gives zero for a divisor of zero."""
        divisor = y.low if y.low == y.high > 0 else None
        if divisor and (x.low >= 0 or divisor == 1):
            return self.floor(x, divisor)
        result = self._make("div", (x, y), intervals.quotient(x.interval, y.interval))
        if (atom := result.atom) and not atom.conditional_constraints:
            atom.conditional_constraints = [((x, y), result), ((x,), x - result)]
            if divisor:
                left = x - result * divisor
                atom.constraints = [left + (divisor - 1), -left + (divisor - 1)]
                atom.conditional_constraints = [((x,), left), ((-x,), -left), ((x,), result)]
        return result

    def rem(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        if x.low >= 0 and x.high < y.low:
            return x
        left = x - self.div(x, y) * y.low if y.low == y.high > 0 else None
        result = self._make("rem", (x, y), intervals.remainder(x.interval, y.interval))
        if (atom := result.atom) and not atom.conditional_constraints:
            atom.conditional_constraints = [
                ((x,), result),
                ((x,), x - result),
                ((y - 1,), y - result - 1),
            ]
            atom.constraints = [] if left is None else [result - left, left - result]
        return result

    def mul(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        if not x.terms or not y.terms:
            return x * y.constant if x.terms else y * x.constant
        x, y = sorted((x, y), key=lambda operand: operand.terms[-1][0].rank)
        return self._make("mul", (x, y), intervals.corners(operator.mul, x.interval, y.interval))

    def min(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        return self._extreme("min", x, y, 1)

    def max(self, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        return self._extreme("max", x, y, -1)

    def select(self, condition: AffineExpr, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        if condition.low or not condition.high or x == y:
            return x if condition.low else y
        if are_truths(x, y):
            if x.low or y.low:
                return self.max(condition, y) if x.low else self.max(negation(condition), x)
            return self.max(self.min(condition, x), self.min(negation(condition), y))
        interval = intervals.hull(x.interval, y.interval)
        return self._make("select", (condition, x, y), interval, cases=(x, y))

    def not_negative(self, x: AffineExpr) -> AffineExpr:
        return self._make("not_negative", (x,), (int(x.low >= 0), int(x.high >= 0)))

    def is_zero(self, x: AffineExpr) -> AffineExpr:
        if x.low >= 0 or x.high <= 0:
            return self.not_negative(-x if x.low >= 0 else x)
        return self._make("is_zero", (x,), (0, 1))

    def assumed(self, x: AffineExpr, interval: Interval) -> AffineExpr:
        """`x`, where the kernel promises that it lies in the interval."""
        low, high = max(x.low, interval[0]), min(x.high, interval[1])
        if x.within(interval) or low > high:
            return x
        return self._make("assumed", (x,), (low, high), interval, lambda y: [x - y, y - x])

    def wrap(self, x: AffineExpr, limits: Interval) -> AffineExpr:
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
        x = AffineExpr(terms, (plain.constant + half) % span - half)
        shifted = x - (x.low - limits[0]) // span * span
        if shifted.within(limits):
            return shifted
        result = self._make("wrap", (x,), limits, limits)
        if result.atom:
            result.atom.conditional_constraints = [
                ((x - limits[0],), x - result),
                ((-x + limits[1],), result - x),
            ]
        return result

    def as_integer(self, x: AffineExpr, bits: int, unsigned: bool = False) -> AffineExpr:
        return self.wrap(x, integer_limits(bits, unsigned))

    def _extreme(self, kind: str, x: AffineExpr, y: AffineExpr, sign: int) -> AffineExpr:
        gap = (y - x) * sign
        if gap.low >= 0 or gap.high <= 0:
            return x if gap.low >= 0 else y
        interval = intervals.corners(OPERATORS[kind], x.interval, y.interval)
        return self._make(
            kind,
            (x, y),
            interval,
            constraints=lambda z: [(x - z) * sign, (y - z) * sign],
            cases=(x, y),
        )

    def _make(
        self,
        kind: str,
        operands: tuple[AffineExpr, ...],
        interval: Interval,
        data: Any = None,
        constraints: Callable[[AffineExpr], list[AffineExpr]] = lambda _: [],
        cases: tuple[AffineExpr, ...] = (),
    ) -> AffineExpr:
        if interval[0] == interval[1]:
            return number(interval[0])
        if kind in OPERATORS and not any(operand.terms for operand in operands):
            return number(OPERATORS[kind](*(operand.constant for operand in operands)))
        atom, is_new = self._intern(kind, operands, data, interval)
        if is_new:
            atom.size += sum(operand.size for operand in operands)
            atom.variables = frozenset().union(*(operand.variables for operand in operands))
            atom.constraints, atom.cases = constraints(alone(atom)), cases
        return alone(atom)

    def _intern(
        self, kind: str, operands: tuple[AffineExpr, ...], data: Any, interval: Interval
    ) -> tuple[Atom, bool]:
        key = kind, operands, data
        is_new = key not in self._atoms
        if is_new:
            self._atoms[key] = Atom(kind, operands, data, interval, len(self._atoms))
        return self._atoms[key], is_new
