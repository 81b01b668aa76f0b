"""Arithmetic on inclusive intervals of unbounded integers."""

from collections.abc import Callable
from typing import TypeAlias

from tilery.dialect.contract.expressions import OPERATORS

Interval: TypeAlias = tuple[int, int]


def hull(first: Interval, second: Interval) -> Interval:
    """The smallest interval that holds both."""
    return min(first[0], second[0]), max(first[1], second[1])


def corners(function: Callable[[int, int], int], first: Interval, second: Interval) -> Interval:
    """For a function that is monotone in each operand while the other is held."""
    values = [function(a, b) for a in first for b in second]
    return min(values), max(values)


def wrapped(interval: Interval, limits: Interval) -> Interval:
    """The interval once its members have wrapped into a type with these limits."""
    span = limits[1] - limits[0] + 1
    shift = (interval[0] - limits[0]) // span * span
    low, high = interval[0] - shift, interval[1] - shift
    return (low, high) if high <= limits[1] else limits


def integer_limits(bits: int, unsigned: bool) -> Interval:
    """What an integer of this width can be."""
    low = 0 if unsigned or bits == 1 else -(1 << bits - 1)
    return low, low + (1 << bits) - 1


def quotient(
    dividend: Interval, divisor: Interval, divide: Callable[[int, int], int] = OPERATORS["div"]
) -> Interval:
    """Division by zero gives zero."""
    low, high = divisor
    divisors = [d for d in (low, high, -1, 0, 1) if low <= d <= high]
    values = [divide(a, d) if d else 0 for a in dividend for d in divisors]
    return min(values), max(values)


def remainder(dividend: Interval, divisor: Interval) -> Interval:
    """It has the dividend's sign, and is the dividend itself when the divisor is zero."""
    low, high = min(dividend[0], 0), max(dividend[1], 0)
    if divisor[0] <= 0 <= divisor[1]:
        return low, high
    largest = max(abs(divisor[0]), abs(divisor[1])) - 1
    return max(low, -largest), min(high, largest)


def bitwise(name: str, first: Interval, second: Interval) -> Interval:
    """`and`, `or` or `xor`, in two's complement."""
    if first[0] == first[1] and second[0] == second[1]:
        return corners(OPERATORS[name], first, second)
    if name == "and" and max(first[0], second[0]) >= 0:
        return 0, min(high for low, high in (first, second) if low >= 0)
    span = 1 << max(max(end, ~end) for end in (*first, *second)).bit_length()
    if min(first[0], second[0]) < 0:
        return -span, span - 1
    return max(first[0], second[0]) if name == "or" else 0, span - 1
