"""How the elements of a tile differ from each other: divisibility, contiguity and constancy.

Extents are powers of two, so an element's row-major position is a string of bits. For each bit,
a pattern gives the step by which setting it changes the element, modulo the type's width, or None
if that varies. A step of 0 is constancy, and steps of 1, 2, 4 are contiguity. Reshapes keep the
bits as they are; permutes and broadcasts relabel them.

For a 2x4 tile of `row * stride + column`, where the stride is some multiple of 16:

    Pattern(divisor=16, steps=(1, 2, None))
"""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import NamedTuple

from mlir import ir

from tilery.compiler.analysis.index_bits import operand_images
from tilery.compiler.analysis.integers.intervals import Interval
from tilery.compiler.analysis.integers.premises import Premises
from tilery.compiler.analysis.integers.ranges import Ranges, ordering_of
from tilery.compiler.analysis.solver import Plan, Solver, given, same_as
from tilery.compiler.ir.control_flow import ForLoop, sources
from tilery.compiler.ir.views import operand, source_of
from tilery.compiler.layouts.algebra import Bases, log2
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OpDef, attributes_of
from tilery.dialect.elements import POINTER
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import row_of
from tilery.dialect.types import TileType, is_power_of_two, type_of

_ANY_POWER = 1 << 64
"""Stands for the divisor of zero."""

Steps = tuple[int | None, ...]


def power_dividing(*numbers: int) -> int:
    """The largest power of two that divides them all."""
    bits = _ANY_POWER
    for number in numbers:
        bits |= number
    return bits & -bits


class Pattern(NamedTuple):
    """What divides the elements of a tile, and how they differ."""

    divisor: int
    """Divides the elements at whose position every bit with a known step is clear."""
    steps: Steps
    """From the lowest bit of the position up."""

    @property
    def common_divisor(self) -> int:
        return power_dividing(self.divisor, *filter(None, self.steps))

    def keeping(self, keep: Iterable[object]) -> "Pattern":
        """Forgets the steps for which `keep` is false."""
        pairs = list(zip(self.steps, keep))
        forgotten = (step for step, kept in pairs if step and not kept)
        steps = tuple(step if kept else None for step, kept in pairs)
        return Pattern(power_dividing(self.divisor, *forgotten), steps)

    def mapped(self, divisor: int, change: Callable[[int], int]) -> "Pattern":
        return Pattern(divisor, tuple(step and change(step) for step in self.steps))

    def scaled(self, factor: int) -> "Pattern":
        return self.mapped(power_dividing(self.divisor * factor), lambda step: step * factor)

    def small_bits(self, block: int) -> set[int]:
        """Bits that never move an element out of its aligned run of `block` numbers."""
        block = min(block, self.divisor, 2 << sum(map(abs, filter(None, self.steps))).bit_length())
        while block > 1:
            small = {bit: step for bit, step in enumerate(self.steps) if step and step % block}
            if all(step > 0 for step in small.values()) and sum(small.values()) < block:
                return set(small)
            block //= 2
        return set()


def _constancy(*operands: Pattern) -> Pattern:
    """What holds of any elementwise function."""
    columns = zip(*(each.steps for each in operands))
    return Pattern(1, tuple(0 if all(step == 0 for step in steps) else None for steps in columns))


def _uniformly(divisor: Callable[[int, int], int], a: Pattern, b: Pattern) -> Pattern:
    found = power_dividing(divisor(a.common_divisor, b.common_divisor))
    return Pattern(found, _constancy(a, b).steps)


def _add(a: Pattern, b: Pattern) -> Pattern:
    sums = tuple(None if s is None or t is None else s + t for s, t in zip(a.steps, b.steps))
    known = [step is not None for step in sums]
    return Pattern(min(a.keeping(known).divisor, b.keeping(known).divisor), sums)


def _join(a: Pattern, b: Pattern) -> Pattern:
    agreed = [s == t for s, t in zip(a.steps, b.steps)]
    a, b = a.keeping(agreed), b.keeping(agreed)
    return Pattern(min(a.divisor, b.divisor), a.steps)


def _relabelled(images: Bases, count: int, added: int | None, *operands: Pattern) -> Pattern:
    """Through an op that gives bits these images. Its other bits, of `count`, step by `added`."""
    a = reduce(_join, operands)
    steps = dict(zip(images, a.steps))
    return Pattern(a.keeping(images).divisor, tuple(steps.get(1 << k, added) for k in range(count)))


def _compare(predicate: str, a: Pattern, b: Pattern) -> Pattern:
    """`a < b` does not change while `a` stays between two multiples of what divides `b`."""
    steps = _constancy(a, b).steps
    if predicate in ("equal", "not_equal"):
        return Pattern(1, steps)
    swap, strict = ordering_of(predicate)
    # `a <= b` changes exactly where `b < a` does.
    a, b = (a, b) if swap != strict else (b, a)
    small = a.small_bits(b.common_divisor)
    steps = tuple(0 if k in small and b.steps[k] == 0 else step for k, step in enumerate(steps))
    return Pattern(1, steps)


def _without_carries(divisor: int, a: Pattern) -> Pattern:
    """Keeps the steps that change only the quotient, or only the remainder."""
    small = a.small_bits(power_dividing(divisor))
    return a.keeping(k in small or not (step or 0) % divisor for k, step in enumerate(a.steps))


def _divide(divisor: int, a: Pattern) -> Pattern:
    """Division that rounds down, of a pattern whose steps do not wrap."""
    a = _without_carries(divisor, a)
    whole = a.divisor // divisor if a.divisor % divisor == 0 else 1
    return a.mapped(whole, lambda step: step // divisor)


def _remainder(divisor: int, a: Pattern) -> Pattern:
    """What `_divide` leaves."""
    a = _without_carries(divisor, a)
    return a.mapped(power_dividing(a.divisor, divisor), lambda step: step % divisor)


def _fitted(bits: int, compute: Callable[..., Pattern], *operands: Pattern) -> Pattern:
    """Keeps each step as the signed number that stands for it in the type."""
    found, half = compute(*operands), 1 << bits - 1
    return found.mapped(found.divisor, lambda step: (step + half) % (2 * half) - half)


class Patterns(Solver[Pattern]):
    """With `sound` false, it pretends that integers never wrap, which is good only for hints."""

    def __init__(self, premises: Premises, ranges: Ranges, sound: bool = True) -> None:
        super().__init__()
        self._premises, self._ranges, self._sound = premises, ranges, sound

    def join(self, first: Pattern, second: Pattern) -> Pattern:
        return _join(first, second)

    def plan(self, value: ir.Value) -> Plan[Pattern]:
        result = type_of(value)
        count = log2(result.size)
        if is_any_integer(result.element) and (number := self._ranges.constant(value)) is not None:
            return given(Pattern(power_dividing(number), (0,) * count))
        if name := self._premises.inputs.get(value):
            return given(Pattern(power_dividing(self._premises.bounds(name).divisor), ()))
        if row := row_of(value):
            op = value.owner
            if row.elementwise:
                rule = self._elementwise(op, row)
                return list(op.operands), partial(_fitted, result.element.bits, rule)
            if plan := self._structural(op, row, result, count):
                return plan
        elif loop := ForLoop.of_index(value):
            return (loop.start, loop.step), _join
        elif merged := sources(value):
            return merged, None
        return given(Pattern(1, (None,) * count))

    def _structural(
        self, op: ir.Operation, row: OpDef, result: TileType, count: int
    ) -> Plan[Pattern] | None:
        if row is tile.CONSTANT:
            return given(Pattern(1, (0,) * count))
        if row is tile.IOTA:
            ramp = Pattern(_ANY_POWER, tuple(1 << bit for bit in range(count)))
            return given(_fitted(result.element.bits, lambda: ramp))
        if row in (tile.RESHAPE, block_ops.CONVERT_LAYOUT):
            return same_as(source_of(op))
        if row is tile.MAPPED_INDEX:
            return same_as(operand(op, "index"))
        if row is tile.GET_GLOBAL:
            return given(Pattern(8, ()))
        if row not in (tile.BROADCAST, tile.PERMUTE, tile.EXTRACT, tile.CAT):
            return None
        tiles = list(op.operands) if row is tile.CAT else [source_of(op)]
        added = 0 if row is tile.BROADCAST else None
        return tiles, partial(_relabelled, operand_images(op)[0], count, added)

    def _elementwise(self, op: ir.Operation, row: OpDef) -> Callable[..., Pattern]:
        element = type_of(op.result).element
        if row is tile.SELECT:
            return lambda mask, a, b: _join(a, b).keeping(step == 0 for step in mask.steps)
        if not is_any_integer(element) and element is not POINTER:
            return _constancy
        attributes = attributes_of(op)
        unsigned = attributes.get("unsigned", False)
        lhs, rhs = operand(op, "lhs"), operand(op, "rhs")
        match row:
            case tile.ADDI:
                return _add
            case tile.SUBI:
                return lambda a, b: _add(a, b.scaled(-1))
            case tile.NEGI:
                return lambda a: a.scaled(-1)
            case tile.TRUNCI | tile.INT_TO_PTR | tile.PTR_TO_INT:
                return lambda a: a
            case tile.ASSUME:
                return partial(_assume, power_dividing(attributes["divisible_by"]))
            case tile.CMPI:
                return partial(_compare, attributes["predicate"])
            case tile.EXTI:
                return self._unwrapping(source_of(op), unsigned)
            case tile.OFFSET:
                widen, scale = self._unwrapping(rhs, unsigned), attributes["scale"]
                if type_of(rhs).element.bits == POINTER.bits:
                    return lambda a, b: _add(a, b.scaled(scale))
                return lambda a, b: _add(a, widen(b).scaled(scale))
            case tile.MINI | tile.MAXI | tile.ORI | tile.XORI:
                return partial(_uniformly, min)
            case tile.MULI | tile.ANDI:
                return self._commutative(row, lhs, rhs)
            case tile.SHLI | tile.SHRI | tile.DIVI | tile.REMI:
                rounding = attributes.get("rounding", "zero")
                return self._by_constant(row, lhs, rhs, unsigned, rounding)
        return _constancy

    def _commutative(self, row: OpDef, lhs: ir.Value, rhs: ir.Value) -> Callable[..., Pattern]:
        numbers = self._ranges.constant(lhs), self._ranges.constant(rhs)
        varying = 0 if numbers[0] is None else 1
        number = numbers[1 - varying]
        if number is not None and row is tile.MULI:
            return lambda *both: both[varying].scaled(number)
        if number and is_power_of_two(number + 1):
            return lambda *both: _remainder(number + 1, both[varying])
        return partial(_uniformly, int.__mul__ if row is tile.MULI else max)

    def _by_constant(
        self, row: OpDef, lhs: ir.Value, rhs: ir.Value, unsigned: bool, rounding: str
    ) -> Callable[..., Pattern]:
        number = self._ranges.constant(rhs)
        otherwise = partial(_uniformly, min) if row is tile.REMI else _constancy
        if number is None:
            return otherwise
        if row in (tile.SHLI, tile.SHRI):
            number, rounding = 1 << number % type_of(lhs).element.bits, "negative_inf"
        if row is tile.SHLI:
            return lambda a, _: a.scaled(number)
        never_negative = unsigned or not self._sound or self._ranges[lhs][0] >= 0
        rounds_down = rounding == "negative_inf" or (rounding == "zero" and never_negative)
        if number <= 0 or not rounds_down:
            return otherwise
        rule, widen = _remainder if row is tile.REMI else _divide, self._unwrapping(lhs, unsigned)
        return lambda a, _: rule(number, widen(a))

    def _unwrapping(self, value: ir.Value, unsigned: bool) -> Callable[[Pattern], Pattern]:
        """Turns steps modulo the value's width into steps between the numbers themselves."""
        bits = type_of(value).element.bits
        if not self._sound:
            return lambda a: a
        return partial(_without_wrapping, bits, self._ranges.read_as(value, unsigned))


def _without_wrapping(bits: int, interval: Interval, a: Pattern) -> Pattern:
    # Numbers wrap at a multiple of half their span, which an aligned run never crosses. Nor can
    # a step wrap if the interval is too narrow to hold what it would wrap to.
    small, room = a.small_bits(1 << bits - 1), (1 << bits) - (interval[1] - interval[0])
    return a.keeping(bit in small or abs(step or 0) < room for bit, step in enumerate(a.steps))


def _assume(divisor: int, a: Pattern) -> Pattern:
    # Steps that contradict the promise come from packed blocks that do not all make it.
    a = a.keeping(not (step or 0) % divisor for step in a.steps)
    return Pattern(max(a.divisor, divisor), a.steps)
