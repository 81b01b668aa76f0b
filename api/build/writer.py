"""Turns a manifest's expressions, whose integers are unbounded, into statements.

Each value is computed once, and has a known range. The range says whether 64 bits hold it, and
what has been tested narrows it: after `extent <= 2^31 - 1`, a product of two extents is narrow.
The rare value that may outgrow 128 bits is tested for that.
"""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from tilery.build.statements import (
    Let,
    Operand,
    Read,
    Refuse,
    Statement,
    Variable,
    When,
    returns,
    without_dead_code,
)
from tilery.dialect.contract.conditions import Condition, Message, between
from tilery.dialect.contract.expressions import OPERATORS, Expr, Input

Range: TypeAlias = tuple[int, int]
"""The least and the greatest value."""

_LARGEST_NARROW = 2**63 - 1
_WIDEST_BITS = 126
"""Two such numbers add up without overflowing 128 bits."""
_LARGEST = 2**_WIDEST_BITS - 1
_TOO_LARGE = ("its arguments are too large for the launcher's 128-bit arithmetic",)

_EXACT: dict[str, Callable[..., int]] = OPERATORS | {
    "quotient": OPERATORS["div"],
    "remainder": OPERATORS["rem"],
    "power": OPERATORS["shl"],
    "shift": OPERATORS["shr"],
}
_MONOTONIC = ("add", "sub", "mul", "lt", "le", "power", "shift")
_IDENTITIES = {"add": 0, "mul": 1, "or": 0, "xor": 0}


class Writer:
    """Writes one function. In an expression, an `Operand` stands for itself."""

    def __init__(self, kernel: str, sources: Mapping[Input, Range]) -> None:
        """`sources` are the inputs that the function can read."""
        self._kernel, self._sources = kernel, sources
        self._numbers = itertools.count()
        self._body: list[Statement] = []
        self._known: ChainMap[Any, Operand] = ChainMap()
        self._ranges: ChainMap[Variable, Range] = ChainMap()

    def finish(self) -> list[Statement]:
        return without_dead_code(self._body, set())

    def define(self, inputs: Iterable[Expr], values: Iterable[Expr]) -> None:
        """Says what inputs that cannot be read stand for, until the end of this branch."""
        self._known.update(zip(inputs, list(map(self.value, values))))

    def add(self, statement: Statement) -> None:
        if not returns(self._body):
            self._body.append(statement)

    def refuse(self, message: Message, kind: Literal["argument", "device"] = "argument") -> None:
        texts, values = [f"kernel `{self._kernel}`: "], []
        for part in message:
            value = part if isinstance(part, str) else self.value(part)
            if isinstance(value, Variable):
                values.append(value)
                texts.append("")
            else:
                texts[-1] += str(value)
        self.add(Refuse(kind, tuple(texts), tuple(values)))

    def require(self, *conditions: Condition) -> None:
        for condition in conditions:
            with self.unless(condition.holds):
                self.refuse(condition.message)

    @contextmanager
    def when(self, condition: Any) -> Iterator[None]:
        with self._branch(condition, True):
            self.assume(condition)
            yield

    @contextmanager
    def unless(self, condition: Any) -> Iterator[None]:
        """If the body returns, what follows may count on the condition."""
        with self._branch(condition, False) as body:
            yield
        if returns(body):
            self.assume(condition)

    @contextmanager
    def _branch(self, condition: Any, expected: bool) -> Iterator[list[Statement]]:
        test = self.value(condition)
        if not isinstance(test, Variable) and bool(test) == expected:
            yield self._body
            return
        outside = self._body, self._known, self._ranges
        body: list[Statement] = []
        self._body, self._known = body, self._known.new_child()
        self._ranges = self._ranges.new_child()
        yield body
        self._body, self._known, self._ranges = outside
        if isinstance(test, Variable):
            self.add(When(test, expected, body))

    def assume(self, condition: Any) -> None:
        """Narrows ranges by a condition that is known to hold here."""
        match condition:
            case ("and", first, second):
                self.assume(first)
                self.assume(second)
            case ("le" | "lt" as relation, first, second):
                small, large, gap = self.value(first), self.value(second), relation == "lt"
                self._narrow(small, (-_LARGEST, self._range(large)[1] - gap))
                self._narrow(large, (self._range(small)[0] + gap, _LARGEST))

    def value(self, expression: Any) -> Operand:
        if isinstance(expression, int):
            return int(expression)
        if isinstance(expression, Variable):
            low, high = self._ranges[expression]
            return low if low == high else expression
        operator, *rest = expression
        if operator in OPERATORS or operator == "reachable":
            return self._lowered(operator, *map(self.value, rest))
        if expression not in self._known:
            variable = self._declare(expression, self._sources[expression])
            self.add(Read(variable, expression))
        return self.value(self._known[expression])

    def _lowered(self, operator: str, *operands: Any) -> Operand:
        """In terms of the operators that the printers know."""
        if operator in OPERATORS and not any(isinstance(each, Variable) for each in operands):
            return OPERATORS[operator](*operands)
        a, b = operands[0], operands[-1]
        match operator:
            case "div" | "rem":
                by_zero = self.value(("eq", b, 0))
                divisor = self.value(("select", by_zero, 1, b))
                found = self._apply("quotient" if operator == "div" else "remainder", a, divisor)
                return self.value(("select", by_zero, 0 if operator == "div" else a, found))
            case "ceil_div" if self._range(a)[0] >= 0 < self._range(b)[0]:
                return self.value(("div", ("add", a, ("sub", b, 1)), b))
            case "ceil_div":
                rest = self.value(("rem", a, b))
                rounds_up = ("select", ("lt", b, 0), ("lt", rest, 0), ("lt", 0, rest))
                return self.value(("add", ("div", a, b), ("and", rounds_up, ("ne", b, 0))))
            case "min" | "max":
                low, high = map(OPERATORS[operator], self._range(a), self._range(b))
                choices = (a, b) if operator == "min" else (b, a)
                return self._narrow(self.value(("select", ("lt", a, b), *choices)), (low, high))
            case "shl":  # C leaves it undefined for a negative number
                self.require(Condition(between(0, b, _WIDEST_BITS - 1), _TOO_LARGE))
                return self.value(("mul", a, self._apply("power", 1, b)))
            case "shr":
                self.require(Condition(("le", 0, b), _TOO_LARGE))
                return self._apply("shift", a, self.value(("min", b, _WIDEST_BITS)))
            case "unsigned":
                return self.value(("and", a, ("sub", ("shl", 1, b), 1)))
            case "signed":
                half = self.value(("shl", 1, ("sub", b, 1)))
                return self.value(("sub", ("unsigned", ("add", a, half), b), half))
            case "add" | "sub" | "mul":
                return self._without_overflow(operator, a, b)
        return self._apply(operator, *operands)

    def _without_overflow(self, operator: str, a: Any, b: Any) -> Operand:
        if _magnitude(self._result_range(operator, a, b)) <= _LARGEST:
            return self._apply(operator, a, b)
        if operator == "mul":
            bits = ("add", ("bit_length", a), ("bit_length", b))
            self.require(Condition(("le", bits, _WIDEST_BITS), _TOO_LARGE))
            return self._narrow(self._apply(operator, a, b), (-_LARGEST, _LARGEST))
        result: Any = self._apply(operator, a, b)
        self.require(Condition(between(-_LARGEST, result, _LARGEST), _TOO_LARGE))
        return self.value(result)

    def _apply(self, operator: str, *operands: Operand) -> Operand:
        if (same := self._unchanged(operator, *operands)) is not None:
            return same
        key, limits = (operator, *operands), self._result_range(operator, *operands)
        if limits[0] == limits[1]:
            return limits[0]
        if key not in self._known:
            is_wide = any(map(_is_wide, (limits, *map(self._range, operands))))
            is_wide |= operator in ("bit_length", "reachable")
            is_wide |= operator == "shift" and self._range(operands[1])[1] > 63
            self.add(Let(self._declare(key, limits), operator, operands, is_wide))
        return self._narrow(self._known[key], limits)

    def _unchanged(self, operator: str, *operands: Operand) -> Operand | None:
        """The operand that the operation merely passes on, if there is one."""
        if operator == "select":
            condition, if_true, if_false = operands
            if isinstance(condition, Variable):
                return if_true if if_true == if_false else None
            return if_true if condition else if_false
        for kept, other in (operands, operands[::-1]) if len(operands) == 2 else ():
            is_truth = operator == "and" and self._range(kept) == (0, 1)
            if other == (1 if is_truth else _IDENTITIES.get(operator)):
                return kept
        return None

    def _result_range(self, operator: str, *operands: Operand) -> Range:
        ranges = [self._range(operand) for operand in operands]
        a, b = ranges[0], ranges[-1]
        if operator in ("eq", "ne", "lt", "le") and operands[0] == operands[1]:
            return (_EXACT[operator](0, 0),) * 2
        if operator in _MONOTONIC or (operator == "quotient" and b[0] > 0):
            corners = [_EXACT[operator](x, y) for x in a for y in b]
            return min(corners), max(corners)
        match operator:
            case "eq" | "ne":
                is_apart = a[1] < b[0] or b[1] < a[0]
                return (int(operator == "ne"),) * 2 if is_apart else (0, 1)
            case "quotient":
                return 0 if min(a[0], b[0]) >= 0 else -_magnitude(a), _magnitude(a)
            case "remainder":
                return max(min(a[0], 0), 1 - _magnitude(b)), min(max(a[1], 0), _magnitude(b) - 1)
            case "select":
                return min(ranges[1][0], b[0]), max(ranges[1][1], b[1])
            case "bit_length":
                return 0, _magnitude(a).bit_length()
            case "reachable":
                return 0, 2
            case "and" if max(a[0], b[0]) >= 0:
                return 0, min(high for low, high in ranges if low >= 0)
        bits = max(max(high, ~low) for low, high in ranges).bit_length()
        return 0 if min(a[0], b[0]) >= 0 else -(1 << bits), (1 << bits) - 1

    def _declare(self, key: Any, limits: Range) -> Variable:
        variable = Variable(next(self._numbers), _is_wide(limits))
        self._known[key], self._ranges[variable] = variable, limits
        return variable

    def _range(self, operand: Operand) -> Range:
        return self._ranges[operand] if isinstance(operand, Variable) else (operand, operand)

    def _narrow(self, operand: Operand, limits: Range) -> Operand:
        if isinstance(operand, Variable):
            low, high = self._ranges[operand]
            low, high = max(low, limits[0]), min(high, limits[1])
            if low <= high:  # else this code is never reached
                self._ranges[operand] = low, high
        return self.value(operand)


def _magnitude(limits: Range) -> int:
    return max(-limits[0], limits[1])


def _is_wide(limits: Range) -> bool:
    return _magnitude(limits) > _LARGEST_NARROW
