"""Ops that compute on tiles. Most are their namesakes in the `tile` dialect."""

from collections.abc import Sequence

from tilery.dialect import composites, rules, tile
from tilery.dialect.definition import OPS
from tilery.dialect.elements import BOOL, I4, I8, I32, POINTER
from tilery.frontend.emission.arithmetic import convert
from tilery.frontend.emission.values import Tensor, Tile, apply
from tilery.frontend.tile_ir.bytecode.model import Op, Promise
from tilery.frontend.tile_ir.emission.translator import (
    Emitted,
    Translator,
    as_tile,
    of_kind,
    present,
    result_type,
    translates,
)

_FLOAT_OPS = (
    *("addf", "subf", "mulf", "divf", "remf", "fma", "negf", "absf", "maxf", "minf", "cmpf"),
    *("ceil", "floor", "sqrt", "rsqrt", "pow", "exp", "exp2", "log", "log2", "erf", "erfc"),
    *("sin", "cos", "tan", "atan2", "sinh", "cosh", "tanh", "ftof"),
)
_INTEGER_OPS = (
    *("addi", "subi", "muli", "mulhii", "divi", "remi", "negi", "absi", "maxi", "mini", "cmpi"),
    *("shli", "shri"),
)
_OTHER_OPS = (
    *("andi", "ori", "xori", "select", "trunci", "ptr_to_int"),
    *("iota", "cat", "permute", "pack", "unpack", "mmaf", "mmai"),
)

PURE_OPS = frozenset(
    (*_FLOAT_OPS, *_INTEGER_OPS, "andi", "ori", "xori", "select", "constant", "exti", "trunci")
)
"""Some of the ops that cost little and may run at any time."""


def _operands(translator: Translator, op: Op) -> list[Tile]:
    return [translator.tile(value) for value in op.operands]


def _namesake(op: Op, operands: Sequence[Tile]) -> Tile:
    row, values = OPS[f"tile.{op.name}"], (operand.ir for operand in operands)
    return as_tile(row(*values, result=result_type(op), **present(op, *row.attributes)))


@translates(*_FLOAT_OPS, *_OTHER_OPS)
def _as_it_is(translator: Translator, op: Op) -> list[Tile]:
    return [_namesake(op, _operands(translator, op))]


def _as_byte(op: Op, mask: Tile) -> Tile:
    """Tile IR may read an `i1` as signed, where true is -1. The dialect never does."""
    byte = apply(tile.EXTI, mask, element=I8, unsigned=True)
    return byte if op.fields.get("unsigned", True) else apply(tile.NEGI, byte)


@translates(*_INTEGER_OPS)
def _on_integers(translator: Translator, op: Op) -> list[Tile]:
    operands = _operands(translator, op)
    if operands[0].element is not BOOL or (op.name in ("cmpi", "maxi", "mini") and op["unsigned"]):
        return [_namesake(op, operands)]
    found = _namesake(op, [_as_byte(op, operand) for operand in operands])
    return [found if op.name == "cmpi" else apply(tile.TRUNCI, found, element=BOOL)]


@translates("exti", "itof")
def _from_integer(translator: Translator, op: Op) -> list[Tile]:
    source = translator.tile(op["source"])
    if source.element is BOOL and not op["unsigned"]:
        source = _as_byte(op, source)
    is_done = op.name == "exti" and source.element is result_type(op).element
    return [source if is_done else _namesake(op, [source])]


@translates("ftoi")
def _to_integer(translator: Translator, op: Op) -> list[Tile]:
    source, element = translator.tile(op["source"]), result_type(op).element
    if element is BOOL:  # cuTile's cast to `bool` counts on this: a fraction is true too.
        rules.require(source.element.is_float, "the source is a float")
        return [convert(source, BOOL)]
    if element is not I4:
        return [_namesake(op, [source])]
    return [convert(apply(tile.FTOI, source, element=I8, rounding=op["rounding"]), element)]


@translates("reshape", "broadcast", "bitcast")
def _unless_unchanged(translator: Translator, op: Op) -> list[Tile]:
    source = translator.tile(op["source"])
    return [source if source.type == result_type(op) else _namesake(op, [source])]


@translates("fpowi")
def _integer_power(translator: Translator, op: Op) -> list[Tile]:
    base, exponent = _operands(translator, op)
    rules.require(rules.is_arithmetic_float(base.element), "the base is a float")
    rules.require(rules.is_bits(exponent.element), "the exponent is an integer")
    return [as_tile(composites.powi(base.ir, exponent.ir))]


@translates("mmaf_scaled")
def _scaled_product(translator: Translator, op: Op) -> list[Tile]:
    operands = _operands(translator, op)
    rules.require(all(len(each.shape) in (2, 3) for each in operands), "it takes matrices")
    return [as_tile(tile.MMAF_SCALED(*(operand.ir for operand in operands)))]


def _as_index(index: Tile) -> Tile:
    """A slice's number, which Tile IR may give in any width."""
    rules.require(index.element.is_integer and not index.shape, "an index is one integer")
    return convert(index, I32)


@translates("extract")
def _extract(translator: Translator, op: Op) -> list[Tile]:
    operands = _operands(translator, op)
    return [_namesake(op, [*operands[:1], *map(_as_index, operands[1:])])]


@translates("insert")
def _insert(translator: Translator, op: Op) -> list[Tile]:
    rules.require(len(op.operands) >= 2, "expected a slice and a tile")
    part, whole, *index = _operands(translator, op)
    return [as_tile(composites.insert(part.ir, whole.ir, [_as_index(each).ir for each in index]))]


@translates("get_tile_block_id", "get_num_tile_blocks")
def _grid_query(_: Translator, op: Op) -> list[Tile]:
    row = OPS[f"tile.{op.name}"]
    return [Tile(I32, (), row(axis=axis)) for axis in range(3)]


@translates("assume")
def _assume(translator: Translator, op: Op) -> list[Emitted]:
    source, promise = translator[op["source"]], of_kind(op["promise"], Promise, "a promise")
    if isinstance(source, Tensor):
        return [source._replace(base=_assumed(source.base, Promise(promise.divisor)))]
    return [_assumed(of_kind(source, Tile, "a tile or a tensor"), promise)]


def _assumed(source: Tile, promise: Promise) -> Tile:
    says_nothing = promise == Promise() or source.value is None
    if says_nothing or not (source.element is POINTER or rules.is_integer(source.element)):
        return source
    divisor, lower, upper = promise
    return apply(tile.ASSUME, source, divisible_by=divisor, lower=lower, upper=upper)
