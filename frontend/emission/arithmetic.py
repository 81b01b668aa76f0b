"""Rust's operators and casts on scalars and tiles. Scalar constants fold."""

from typing import Any

from tilery.dialect import tile
from tilery.dialect.definition import OpDef
from tilery.dialect.elements import BOOL, F32, I4, I8, Element
from tilery.dialect.types import TileType, type_of
from tilery.frontend import folding
from tilery.frontend.emission.values import Tile, apply, broadcast, common_shape, constant, stretch

_ON_FLOATS: dict[str, tuple[OpDef, dict[str, Any]]] = {
    "+": (tile.ADDF, {}),
    "-": (tile.SUBF, {}),
    "*": (tile.MULF, {}),
    "/": (tile.DIVF, {}),
    "%": (tile.REMF, {}),
    "min": (tile.MINF, {}),
    "max": (tile.MAXF, {}),
}
_ON_INTEGERS: dict[str, tuple[OpDef, dict[str, Any]]] = {
    "+": (tile.ADDI, {}),
    "-": (tile.SUBI, {}),
    "*": (tile.MULI, {}),
    "/": (tile.DIVI, {}),
    "%": (tile.REMI, {}),
    "&": (tile.ANDI, {}),
    "|": (tile.ORI, {}),
    "^": (tile.XORI, {}),
    "<<": (tile.SHLI, {}),
    ">>": (tile.SHRI, {}),
    "min": (tile.MINI, {}),
    "max": (tile.MAXI, {}),
    "ceil_div": (tile.DIVI, {"rounding": "positive_inf"}),
}
_PREDICATES = dict(zip(folding.COMPARISONS, tile.CMPI.attributes["predicate"].choices))
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "/": 1, "ceil_div": 1}


def signed_apply(op: OpDef, *operands: Tile, **attributes: Any) -> Tile:
    """Emits an op, telling it the first operand's signedness if it cares."""
    if "unsigned" in op.attributes:
        attributes.setdefault("unsigned", operands[0].unsigned)
    return apply(op, *operands, **attributes)


def binary(symbol: str, lhs: Tile, rhs: Tile | int) -> Tile:
    if not isinstance(rhs, Tile):
        rhs = constant(rhs, lhs.element)
    element, shape = lhs.element, common_shape(lhs.shape, rhs.shape)
    compares = symbol in _PREDICATES
    if not shape and rhs.value is None:
        if lhs.value is None:
            folded = folding.binary(symbol, lhs.constant, rhs.constant, element)
            return constant(folded, BOOL if compares else element)
        if element.is_integer and _RIGHT_IDENTITIES.get(symbol) == rhs.constant:
            return lhs.like(lhs.value)
    operands = stretch(lhs, shape), stretch(convert(rhs, element), shape)
    if compares and element.is_float:
        predicate = _PREDICATES[symbol]
        return apply(
            tile.CMPF, *operands, element=BOOL, predicate=predicate, unordered=symbol == "!="
        )
    if compares:
        return signed_apply(tile.CMPI, *operands, element=BOOL, predicate=_PREDICATES[symbol])
    op, attributes = (_ON_FLOATS if element.is_float else _ON_INTEGERS)[symbol]
    return signed_apply(op, *operands, **attributes)


def unary(symbol: str, operand: Tile) -> Tile:
    element = operand.element
    if operand.value is None and not operand.shape:
        return constant(folding.unary(symbol, operand.constant, element), element)
    if symbol == "!":
        return binary("^", operand, int(element.fit(-1)))
    return apply(tile.NEGF if element.is_float else tile.NEGI, operand)


def is_below(index: Tile, limit: Tile, or_equal: bool = False) -> Tile:
    """`0 <= index < limit`, for a limit that is not negative."""
    if index.value is None and limit.value is None:
        return constant(int(0 <= index.constant < limit.constant + or_equal), BOOL, index.shape)
    predicate = _PREDICATES["<=" if or_equal else "<"]
    operands = index, broadcast(limit, index.shape)
    return apply(tile.CMPI, *operands, element=BOOL, predicate=predicate, unsigned=True)


def select(condition: Tile, if_true: Tile, if_false: Tile) -> Tile:
    if condition.value is None:
        return if_true if condition.constant else if_false
    if if_true.element is BOOL and if_false.constant == 0:
        return condition if if_true.constant == 1 else binary("&", condition, if_true)
    if if_true.element is BOOL and if_true.constant == 1:
        return binary("|", condition, if_false)
    return apply(tile.SELECT, condition, if_true, if_false)


def convert(source: Tile, target: Element) -> Tile:
    """As Rust's `as` converts."""
    before = source.element
    if before is target:
        return source
    if source.value is None and not source.shape:
        return constant(folding.cast(source.constant, target), target)
    if target is BOOL:
        wide = convert(source, F32 if before.is_float and before.bits <= 32 else before)
        return binary("!=", convert(wide, I8) if before is I4 else wide, 0)
    if before.is_float and target is I4:
        clamped = binary("min", binary("max", convert(source, I8), -8), 7)
        return convert(clamped, I4)
    if before.is_float and not target.is_float:
        return apply(tile.FTOI, source, element=target, unsigned=target.kind == "unsigned")
    if target.is_float:
        return signed_apply(tile.FTOF if before.is_float else tile.ITOF, source, element=target)
    if before.bits == target.bits:
        return Tile(target, source.shape, source.ir)
    if before.bits < target.bits:
        return signed_apply(tile.EXTI, source, element=target)
    value = source.ir
    if tile.EXTI.defines(value):  # `step as usize` comes straight back to `i32`.
        narrow = value.owner.operands[0]
        if type_of(narrow) == TileType(source.shape, target):
            return Tile(target, source.shape, narrow)
    return apply(tile.TRUNCI, source, element=target)


def check(condition: Tile, message: str, **attributes: Any) -> None:
    """Fails the launch unless the condition holds."""
    if condition.constant != 1:
        tile.ASSERT(condition.ir, message=message, **attributes)
