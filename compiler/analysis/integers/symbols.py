"""The affine expression that each integer, mask or pointer value equals, read as signed.

For a tile, the expression speaks of any one element. The kinds of variable are:

    input     something that the host knows at launch; its data is the `Input`
    block     the block id along the axis that is its data
    index     the index of an `scf.for`; its data, here and below, is the value
    mapped    the result of a `mapped_index`
    opaque    any other value
"""

from functools import partial

from mlir import ir

from tilery.compiler.analysis.integers.affine import (
    AffineExpr,
    Algebra,
    are_truths,
    negation,
    number,
)
from tilery.compiler.analysis.integers.premises import Premises
from tilery.compiler.analysis.integers.ranges import Ranges, ordering_of
from tilery.compiler.analysis.solver import Plan, Solver, given, same_as
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.views import operand, source_of
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.contract.expressions import Input
from tilery.dialect.definition import Attributes, OpDef, attributes_of
from tilery.dialect.elements import POINTER
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import row_of
from tilery.dialect.types import is_power_of_two, type_of

_BITWISE = {tile.ANDI: "and", tile.ORI: "or", tile.XORI: "xor"}
_SYMBOLIC = {
    *_BITWISE,
    *(tile.ADDI, tile.SUBI, tile.NEGI, tile.ABSI, tile.MULI, tile.DIVI, tile.REMI, tile.SHLI),
    *(tile.SHRI, tile.MINI, tile.MAXI, tile.CMPI, tile.SELECT, tile.ASSUME, tile.OFFSET),
    *(tile.EXTI, tile.TRUNCI, tile.INT_TO_PTR, tile.PTR_TO_INT),
}


class Symbols(Solver[AffineExpr]):
    """`symbols[value]` is the value's expression."""

    def __init__(self, premises: Premises, ranges: Ranges) -> None:
        super().__init__()
        self.algebra = Algebra()
        self.premises, self.ranges = premises, ranges

    def input(self, name: Input) -> AffineExpr:
        name = self.premises.representative(name)
        low, high, divisor = self.premises.bounds(name)
        return self.algebra.variable("input", name, (low, high), divisor)

    def block_count(self, axis: int) -> AffineExpr:
        """How many ids the function runs for along the axis."""
        blocks, ids = self.premises.blocks_per_id[axis].as_integer_ratio()
        return self.algebra.ceil_div(self.input(("grid", axis)) * ids, number(blocks))

    def plan(self, value: ir.Value) -> Plan[AffineExpr]:
        element = type_of(value).element
        if not is_any_integer(element) and element is not POINTER:
            return given(self.opaque(value))
        if name := self.premises.inputs.get(value):
            return given(self.algebra.as_integer(self.input(name), element.bits))
        if loop := ForLoop.of_index(value):
            bounds = loop.start, loop.stop
            return bounds, partial(self.algebra.counter, "index", value)
        row = row_of(value)
        if row is None:
            return given(self.opaque(value))
        op = value.owner.operation
        if row in _SYMBOLIC:
            return list(op.operands), partial(self._compute, op, row)
        if row is tile.MAPPED_INDEX:
            bounds = operand(op, "start"), operand(op, "stop")
            return bounds, partial(self.algebra.counter, "mapped", value)
        if row is tile.GET_NUM_TILE_BLOCKS:
            return given(self.input(("grid", op.attributes["axis"].value)))
        if row is tile.GET_TILE_BLOCK_ID:
            axis = op.attributes["axis"].value
            return given(self.algebra.counter("block", axis, number(0), self.block_count(axis)))
        splat = row in (tile.BROADCAST, tile.RESHAPE) and type_of(source_of(op)).size == 1
        if splat or row is block_ops.CONVERT_LAYOUT:
            return same_as(source_of(op))
        return given(self.opaque(value))

    def opaque(self, value: ir.Value) -> AffineExpr:
        """The value as a variable of its own."""
        return self.algebra.variable("opaque", value, self.ranges[value])

    def _compute(self, op: ir.Operation, row: OpDef, *operands: AffineExpr) -> AffineExpr:
        attributes, bits = attributes_of(op), type_of(op.operands[-1]).element.bits
        if row is tile.CMPI:
            exact = self._compare(attributes, bits, *operands)
        else:
            if attributes.get("unsigned"):
                first = 1 if row is tile.OFFSET else 0
                widened = (self.algebra.as_integer(x, bits, True) for x in operands[first:])
                operands = (*operands[:first], *widened)
            exact = self._exact(row, attributes, bits, *operands)
        if exact is None or exact.size > tuning.LARGEST_EXPRESSION:
            return self.opaque(op.result)
        return self.algebra.as_integer(exact, type_of(op.result).element.bits)

    def _compare(
        self, attributes: Attributes, bits: int, x: AffineExpr, y: AffineExpr
    ) -> AffineExpr | None:
        algebra, predicate = self.algebra, attributes["predicate"]
        if predicate in ("equal", "not_equal"):
            equal = algebra.is_zero(x - y)
            return equal if predicate == "equal" else negation(equal)
        swap, strict = ordering_of(predicate)
        x, y = (y, x) if swap else (x, y)
        if attributes["unsigned"]:
            if y.low >= 0:
                return algebra.min(algebra.not_negative(x), algebra.not_negative(y - x - strict))
            x, y = algebra.as_integer(x, bits, True), algebra.as_integer(y, bits, True)
        return algebra.not_negative(y - x - strict)

    def _exact(
        self, row: OpDef, attributes: Attributes, bits: int, *operands: AffineExpr
    ) -> AffineExpr | None:
        """The result before it wraps."""
        algebra, x, y = self.algebra, operands[0], operands[-1]
        match row:
            case tile.ADDI:
                return x + y
            case tile.SUBI:
                return x - y
            case tile.NEGI:
                return -x
            case tile.ABSI:
                return algebra.max(x, -x)
            case tile.OFFSET:
                scale: int = attributes["scale"]
                return x + y * scale
            case tile.MULI | tile.REMI | tile.MINI | tile.MAXI:
                return algebra.apply(row.name.removesuffix("i"), x, y)
            case tile.DIVI if attributes["rounding"] == "negative_inf":
                positive = y.low == y.high > 0
                return algebra.floor(x, y.low) if positive else -algebra.ceil_div(-x, y)
            case tile.DIVI:
                truncates = attributes["rounding"] == "zero"
                return algebra.div(x, y) if truncates else algebra.ceil_div(x, y)
            case tile.SHLI | tile.SHRI:
                if y.terms:
                    return None
                power = 1 << y.constant % bits
                return x * power if row is tile.SHLI else algebra.floor(x, power)
            case tile.SELECT:
                return algebra.select(*operands)
            case tile.ASSUME:
                lower, upper = attributes["lower"], attributes["upper"]
                promised = x.low if lower is None else lower, x.high if upper is None else upper
                return algebra.assumed(x, promised)
            case tile.ANDI | tile.ORI | tile.XORI:
                return self._bitwise(_BITWISE[row], *((x, y) if x.terms else (y, x)))
        return x

    def _bitwise(self, name: str, x: AffineExpr, y: AffineExpr) -> AffineExpr:
        """If either operand is a constant, `y` is."""
        algebra = self.algebra
        if name == "xor" and are_truths(x, y):
            return algebra.select(y, negation(x), x)
        is_low_mask = not y.terms and is_power_of_two(y.low + 1)
        if name == "and" and is_low_mask and x.low >= 0 and not are_truths(x, y):
            return algebra.rem(x, y + 1)
        return algebra.apply(name, x, y)
