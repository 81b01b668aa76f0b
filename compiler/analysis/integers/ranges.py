"""The interval that every element of an integer value lies in, read as signed.

Each rule computes on unbounded integers, and the result is then wrapped into the type. So
arithmetic that can overflow forgets all that was known: `i * 2^30` for `i` in 0..3 may be anything.
"""

import operator
from collections.abc import Callable
from functools import partial

from mlir import ir

from tilery.compiler.analysis.integers import intervals
from tilery.compiler.analysis.integers.intervals import (
    Interval,
    corners,
    hull,
    integer_limits,
    wrapped,
)
from tilery.compiler.analysis.integers.premises import Premises
from tilery.compiler.analysis.solver import Plan, Solver, given, same_as
from tilery.compiler.ir.control_flow import ForLoop, sources
from tilery.compiler.ir.views import SPREADS, source_of
from tilery.dialect import block_ops, tile
from tilery.dialect.contract.expressions import OPERATORS
from tilery.dialect.definition import Attributes, OpDef, attributes_of
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import row_of
from tilery.dialect.types import type_of

DIVISIONS: dict[str, Callable[[int, int], int]] = {
    "zero": OPERATORS["div"],
    "positive_inf": OPERATORS["ceil_div"],
    "negative_inf": operator.floordiv,
}

_KEEP_ELEMENTS = {*SPREADS, tile.EXTRACT, block_ops.CONVERT_LAYOUT}


def ordering_of(predicate: str) -> tuple[bool, bool]:
    """An ordered comparison as `a < b` or `a <= b`: whether to swap, and whether it is strict."""
    return predicate.startswith("greater"), not predicate.endswith("equal")


def _compare(attributes: Attributes, _: int, a: Interval, b: Interval) -> Interval:
    predicate = attributes["predicate"]
    if predicate in ("equal", "not_equal"):
        always, ever = a[0] == a[1] == b[0] == b[1], a[0] <= b[1] and b[0] <= a[1]
        return (int(always), int(ever)) if predicate == "equal" else (1 - ever, 1 - always)
    swap, strict = ordering_of(predicate)
    a, b = (b, a) if swap else (a, b)
    return int(a[1] + strict <= b[0]), int(a[0] + strict <= b[1])


def _shift(function: Callable[[int, int], int]) -> Callable[..., Interval]:
    return lambda _, bits, a, b: corners(function, a, wrapped(b, (0, bits - 1)))


def _assume(attributes: Attributes, _: int, a: Interval) -> Interval:
    low = a[0] if attributes["lower"] is None else max(a[0], attributes["lower"])
    high = a[1] if attributes["upper"] is None else min(a[1], attributes["upper"])
    return low, max(low, high)


def _between(start: Interval, stop: Interval) -> Interval:
    return start[0], max(start[0], stop[1] - 1)


def _select(_: Attributes, __: int, condition: Interval, a: Interval, b: Interval) -> Interval:
    return a if condition[0] else hull(a, b) if condition[1] else b


_RULES: dict[OpDef, Callable[..., Interval]] = {
    tile.ASSUME: _assume,
    tile.MAPPED_INDEX: lambda _, __, ___, start, stop: _between(start, stop),
    tile.CAT: lambda _, __, a, b: hull(a, b),
    tile.SELECT: _select,
    tile.CMPI: _compare,
    tile.ADDI: lambda _, __, a, b: (a[0] + b[0], a[1] + b[1]),
    tile.SUBI: lambda _, __, a, b: (a[0] - b[1], a[1] - b[0]),
    tile.NEGI: lambda _, __, a: (-a[1], -a[0]),
    tile.ABSI: lambda _, __, a: (max(0, a[0], -a[1]), max(-a[0], a[1])),
    tile.MULI: lambda _, __, a, b: corners(operator.mul, a, b),
    tile.DIVI: lambda given, _, a, b: intervals.quotient(a, b, DIVISIONS[given["rounding"]]),
    tile.REMI: lambda _, __, a, b: intervals.remainder(a, b),
    tile.SHLI: _shift(operator.lshift),
    tile.SHRI: _shift(operator.rshift),
    tile.MINI: lambda _, __, a, b: corners(min, a, b),
    tile.MAXI: lambda _, __, a, b: corners(max, a, b),
    tile.ANDI: lambda _, __, a, b: intervals.bitwise("and", a, b),
    tile.ORI: lambda _, __, a, b: intervals.bitwise("or", a, b),
    tile.XORI: lambda _, __, a, b: intervals.bitwise("xor", a, b),
    tile.EXTI: lambda _, __, a: a,
    tile.TRUNCI: lambda _, __, a: a,
}


class Ranges(Solver[Interval]):
    """`ranges[value]` is the value's interval."""

    def __init__(self, premises: Premises) -> None:
        super().__init__()
        self._premises = premises

    def constant(self, value: ir.Value) -> int | None:
        low, high = self[value]
        return low if low == high else None

    def read_as(self, value: ir.Value, unsigned: bool) -> Interval:
        """The interval of the value's bits, read as signed or as unsigned."""
        return wrapped(self[value], integer_limits(type_of(value).element.bits, unsigned))

    def join(self, first: Interval, second: Interval) -> Interval:
        return hull(first, second)

    def widen(self, value: ir.Value, before: Interval, after: Interval) -> Interval:
        low, high = _limits(value)
        return (
            after[0] if after[0] == before[0] else low,
            after[1] if after[1] == before[1] else high,
        )

    def plan(self, value: ir.Value) -> Plan[Interval]:
        limits = _limits(value)
        if not is_any_integer(type_of(value).element):
            return given(limits)
        if name := self._premises.inputs.get(value):
            low, high, _ = self._premises.bounds(name)
            return given(wrapped((low, high), limits))
        if row := row_of(value):
            return self._plan_op(value.owner, row, limits)
        if loop := ForLoop.of_index(value):
            return (loop.start, loop.stop), _between
        merged = sources(value)
        return (merged, None) if merged else given(limits)

    def _plan_op(self, op: ir.Operation, row: OpDef, limits: Interval) -> Plan[Interval]:
        if row is tile.CONSTANT:
            number = op.attributes["value"].value
            return given((number, number))
        if row in _KEEP_ELEMENTS:
            return same_as(source_of(op))
        if rule := _RULES.get(row):
            operands = list(op.operands)
            bits = type_of(operands[0]).element.bits
            return operands, partial(_apply, rule, attributes_of(op), bits, limits)
        if row is tile.IOTA:
            return given(wrapped((0, type_of(op.result).size - 1), limits))
        if row in (tile.GET_TILE_BLOCK_ID, tile.GET_NUM_TILE_BLOCKS):
            axis = op.attributes["axis"].value
            low, high, _ = self._premises.bounds(("grid", axis))
            ids = 0, min(-(-high // self._premises.blocks_per_id[axis]) - 1, limits[1])
            return given(ids if row is tile.GET_TILE_BLOCK_ID else (low, high))
        if row is tile.GET_PART:
            return given((0, self._premises.parts - 1))
        return given(limits)


def _limits(value: ir.Value) -> Interval:
    return integer_limits(type_of(value).element.bits or 64, unsigned=False)


def _apply(
    rule: Callable[..., Interval],
    attributes: Attributes,
    bits: int,
    limits: Interval,
    *operands: Interval,
) -> Interval:
    if attributes.get("unsigned"):
        operands = tuple(wrapped(operand, integer_limits(bits, True)) for operand in operands)
    return wrapped(rule(attributes, bits, *operands), limits)
