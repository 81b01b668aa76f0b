"""The rules by which `fold` replaces one tile op with something simpler."""

from collections.abc import Callable
from typing import Any

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import SPREADS, with_constant
from tilery.compiler.layouts.algebra import Shape, long_axes, matching_axes
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import Effect, OpDef, attributes_of
from tilery.dialect.elements import BOOL
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import constant_value, values_of
from tilery.dialect.types import TileType, is_power_of_two, type_of


class Maker:
    """Folds tile ops, those that the rules build included."""

    def __init__(self, kernel: Kernel) -> None:
        self.facts = Facts(kernel)
        self.replaced: dict[ir.Value | ir.Block, ir.Operation] = {}

    def make(
        self, row: OpDef, *operands: ir.Value, result: TileType | None = None, **attributes: Any
    ) -> ir.Value:
        """Builds an op, and folds it in turn."""
        value = row(*operands, result=result, **attributes)
        return self.fold(value.owner.operation, row) or value

    def fold(self, op: ir.Operation, row: OpDef) -> ir.Value | None:
        """What now stands for the op's result, if anything does."""
        if row.effect is not Effect.NONE or row in (tile.CONSTANT, block_ops.COMBINE):
            return None
        if any(type_of(value).layout for value in values_of(op)):
            return None
        with before(op):
            found = _simpler(self, op, row)
        if found is not None:
            op.result.replace_all_uses_with(found)
            self.replaced[op.result] = op
        return found


def _simpler(maker: Maker, op: ir.Operation, row: OpDef) -> ir.Value | None:
    """A value that can stand for the op's result, built at the current insertion point."""
    operands, result = list(op.operands), type_of(op.result)
    if is_any_integer(result.element):
        low, high = maker.facts.range(op.result)
        if low == high:
            return builder.constant(low, result)
    if row in _REARRANGING and (found := _rearranged_splat(maker, row, operands[0], result)):
        return found
    if row.elementwise and (found := _evaluated(op, row, operands, result)):
        return found
    if row in _RULES and (found := _RULES[row](maker, op, *operands)):
        return found
    if row.elementwise and result.shape:
        return _before_broadcast(maker, op, row, operands, result)
    return None


def _source(value: ir.Value, row: OpDef) -> ir.Value | None:
    """The first operand of the op that defines the value, if it is that kind of op."""
    return value.owner.operands[0] if row.defines(value) else None


def _evaluated(
    op: ir.Operation, row: OpDef, operands: list[ir.Value], result: TileType
) -> ir.Value | None:
    numbers = [number for each in operands if (number := constant_value(each)) is not None]
    if len(numbers) < len(operands):
        return None
    from tilery.compiler.interpreter import fold  # Late, as NumPy is slow to import.

    number = fold(row, attributes_of(op), list(map(type_of, operands)), result, numbers)
    return None if number is None else tile.CONSTANT(result=result, value=number)


def _before_broadcast(
    maker: Maker, op: ir.Operation, row: OpDef, operands: list[ir.Value], result: TileType
) -> ir.Value | None:
    """An elementwise op on broadcasts is a broadcast of that op on what they stretch."""
    if not all(tile.BROADCAST.defines(x) or tile.CONSTANT.defines(x) for x in operands):
        return None
    sources = [_source(each, tile.BROADCAST) for each in operands]
    shapes = [type_of(source).shape for source in sources if source]
    shape = tuple(map(max, zip(*filter(None, shapes))))
    if shape == result.shape:
        return None
    small = [
        _stretched(maker, source, shape) if source else _constant_like(each, shape)
        for each, source in zip(operands, sources)
    ]
    value = maker.make(row, *small, result=result.with_shape(shape), **attributes_of(op))
    return _stretched(maker, value, result.shape)


def _constant_like(constant: ir.Value, shape: Shape) -> ir.Value:
    return tile.CONSTANT(result=type_of(constant).with_shape(shape), value=constant_value(constant))


def _stretched(maker: Maker, value: ir.Value, shape: Shape) -> ir.Value:
    found = type_of(value)
    if found.shape == shape:
        return value
    return maker.make(tile.BROADCAST, value, result=found.with_shape(shape))


# Shapes

_REARRANGING = (*SPREADS, tile.EXTRACT)


def _rearranged_splat(
    maker: Maker, row: OpDef, source: ir.Value, result: TileType
) -> ir.Value | None:
    """A tile of one repeated value is always a constant, or one broadcast of a scalar."""
    if tile.CONSTANT.defines(source):
        return _constant_like(source, result.shape)
    scalar = _source(source, tile.BROADCAST) or (None if row is tile.BROADCAST else source)
    if scalar is None or type_of(scalar).shape:
        return None
    return _stretched(maker, scalar, result.shape)


def _unchanged(_: Maker, op: ir.Operation, source: ir.Value, *__: ir.Value) -> ir.Value | None:
    return source if source.type == op.result.type else None


def _reshape(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
    old_shape, result = type_of(source).shape, type_of(op.result)
    if old_shape == result.shape:
        return source
    if inner := _source(source, tile.RESHAPE):
        return maker.make(tile.RESHAPE, inner, result=result)
    small = _source(source, tile.BROADCAST)
    if small is None or (moves := matching_axes(old_shape, result.shape)) is None:
        return None
    extents = {new: type_of(small).shape[old] for old, new in moves.items()}
    shape = tuple(extents.get(axis, 1) for axis in range(len(result.shape)))
    reshaped = maker.make(tile.RESHAPE, small, result=result.with_shape(shape))
    return _stretched(maker, reshaped, result.shape)


def _broadcast(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
    if inner := _source(source, tile.BROADCAST):
        return _stretched(maker, inner, type_of(op.result).shape)
    return _unchanged(maker, op, source)


def _permute(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
    order, result = attributes_of(op)["permutation"], type_of(op.result)
    long = list(long_axes(type_of(source).shape))
    if [axis for axis in order if axis in long] == long:
        return maker.make(tile.RESHAPE, source, result=result)
    if inner := _source(source, tile.PERMUTE):
        first = attributes_of(source.owner)["permutation"]
        return maker.make(tile.PERMUTE, inner, permutation=tuple(first[axis] for axis in order))
    if small := _source(source, tile.BROADCAST):
        return _stretched(maker, maker.make(tile.PERMUTE, small, permutation=order), result.shape)
    return None


def _over_one_element(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
    if type_of(source).shape[attributes_of(op)["axis"]] > 1:
        return None
    return maker.make(tile.RESHAPE, source, result=type_of(op.result))


# Integers


def _without(neutral: int, commutes: bool = False) -> Callable[..., ir.Value | None]:
    def rule(_: Maker, __: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
        number = type_of(rhs).element.wrap(neutral)
        if constant_value(rhs) == number:
            return lhs
        return rhs if commutes and constant_value(lhs) == number else None

    return rule


def _add(maker: Maker, op: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
    """Gathers constants: `(x + 3) - 3` is `x`, whether or not the sum wraps."""
    adds, number = op.name == "tile.addi", constant_value(rhs)
    if number is None:
        if adds and tile.CONSTANT.defines(lhs):
            return maker.make(tile.ADDI, rhs, lhs)
        return builder.constant(0, type_of(lhs)) if lhs == rhs and not adds else None
    if number == 0:
        return lhs
    if not (found := with_constant(lhs, tile.ADDI) or with_constant(lhs, tile.SUBI)):
        return None
    inner, first = found
    total = (first if tile.ADDI.defines(lhs) else -first) + (number if adds else -number)
    return maker.make(tile.ADDI, inner, builder.constant(total, type_of(lhs)))


def _divide(maker: Maker, op: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
    attributes, divisor = attributes_of(op), int(constant_value(rhs) or 0)
    low, high = maker.facts.range(lhs)
    if op.name == "tile.remi" and low >= 0 and high < maker.facts.range(rhs)[0]:
        return lhs
    if not is_power_of_two(divisor):
        return None
    never_negative, kind = attributes["unsigned"] or low >= 0, type_of(lhs)
    if op.name == "tile.remi":
        mask = never_negative and builder.constant(divisor - 1, kind)
        return maker.make(tile.ANDI, lhs, mask) if mask else None
    rounding = attributes["rounding"]
    rounds_down = rounding == "negative_inf" or (rounding == "zero" and never_negative)
    if not rounds_down and maker.facts.divisor(lhs) < divisor:
        return None
    count = builder.constant(divisor.bit_length() - 1, kind)
    return maker.make(tile.SHRI, lhs, count, unsigned=attributes["unsigned"])


def _extreme(maker: Maker, op: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
    for smaller, larger in ((lhs, rhs), (rhs, lhs)):
        (low, high), (least, _) = maker.facts.range(smaller), maker.facts.range(larger)
        if lhs == rhs or (high <= least and (low >= 0 or "unsigned" not in op.attributes)):
            return smaller if op.name == "tile.mini" else larger
    return None


def _idempotent(neutral: int) -> Callable[..., ir.Value | None]:
    rule = _without(neutral, commutes=True)
    return lambda maker, op, lhs, rhs: lhs if lhs == rhs else rule(maker, op, lhs, rhs)


def _exclusive_or(maker: Maker, op: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
    if lhs == rhs:
        return builder.constant(0, type_of(lhs))
    if (inner := with_constant(lhs, tile.XORI)) and inner[1] == constant_value(rhs):
        return inner[0]
    return _without(0, commutes=True)(maker, op, lhs, rhs)


def _compare(_: Maker, op: ir.Operation, lhs: ir.Value, rhs: ir.Value) -> ir.Value | None:
    if lhs != rhs:
        return None
    predicate = attributes_of(op)["predicate"]
    is_reflexive = predicate.endswith("equal") and predicate != "not_equal"
    return builder.boolean(is_reflexive, type_of(lhs).shape)


def _select(
    maker: Maker, _: ir.Operation, condition: ir.Value, if_true: ir.Value, if_false: ir.Value
) -> ir.Value | None:
    if (decided := constant_value(condition)) is not None or if_true == if_false:
        return if_true if decided else if_false
    if type_of(if_true).element is not BOOL:
        return None
    shape = type_of(condition).shape
    if constant_value(if_true) == 0 and constant_value(if_false) == 1:
        return maker.make(tile.XORI, condition, builder.boolean(True, shape))
    if constant_value(if_true) == 1:
        return maker.make(tile.ORI, condition, if_false)
    return maker.make(tile.ANDI, condition, if_true) if constant_value(if_false) == 0 else None


def _assume(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
    """An `assume` that adds no fact only hides its operand from other rules."""
    facts = maker.facts
    divides = facts.divisor(source) % (attributes_of(op)["divisible_by"] or 1) == 0
    return source if divides and facts.range(source) == facts.range(op.result) else None


def _undoes(inverse: OpDef) -> Callable[..., ir.Value | None]:
    def rule(maker: Maker, op: ir.Operation, source: ir.Value) -> ir.Value | None:
        inner = _source(source, inverse)
        return inner and _unchanged(maker, op, inner)

    return rule


_RULES: dict[OpDef, Callable[..., ir.Value | None]] = {
    tile.RESHAPE: _reshape,
    tile.BROADCAST: _broadcast,
    tile.PERMUTE: _permute,
    tile.EXTRACT: _unchanged,
    tile.REDUCE: _over_one_element,
    tile.SCAN: _over_one_element,
    tile.ADDI: _add,
    tile.SUBI: _add,
    tile.MULI: _without(1, commutes=True),
    tile.DIVI: _divide,
    tile.REMI: _divide,
    tile.SHLI: _without(0),
    tile.SHRI: _without(0),
    tile.OFFSET: _without(0),
    tile.MINI: _extreme,
    tile.MAXI: _extreme,
    tile.ANDI: _idempotent(-1),
    tile.ORI: _idempotent(0),
    tile.XORI: _exclusive_or,
    tile.CMPI: _compare,
    tile.SELECT: _select,
    tile.ASSUME: _assume,
    tile.BITCAST: _unchanged,
    tile.NEGI: _undoes(tile.NEGI),
    tile.NEGF: _undoes(tile.NEGF),
    tile.TRUNCI: _undoes(tile.EXTI),
    tile.INT_TO_PTR: _undoes(tile.PTR_TO_INT),
    tile.PTR_TO_INT: _undoes(tile.INT_TO_PTR),
}
