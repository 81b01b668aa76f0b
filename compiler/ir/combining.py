"""Taking a reduction or a scan in pieces: its identity, and how partial results combine."""

import math

from mlir import ir

from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, Attributes, OpDef
from tilery.dialect.elements import BOOL, Element
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import row_of, terminator
from tilery.dialect.types import TileType, type_of

_BOOLEAN_COMBINERS = {"addi": tile.XORI, "muli": tile.ANDI, "maxi": tile.ORI, "mini": tile.ANDI}
_COMMUTATIVE = (tile.MAXF, tile.MINF, tile.ANDI, tile.ORI, tile.XORI)


def commutes(kernel: Kernel, how: Attributes) -> bool:
    """Whether the order of the elements cannot matter to a `reduce` with these attributes."""
    if how["combiner"]:
        return True
    body = kernel.function(how["function"])
    (result,) = terminator(body).operands
    return row_of(result) in _COMMUTATIVE and set(result.owner.operands) == set(body.arguments)


def built_in(how: Attributes, element: Element) -> OpDef | None:
    """The op that combines such elements; None if a function of the kernel's does."""
    name = how["combiner"]
    return _BOOLEAN_COMBINERS.get(name) if element is BOOL else OPS.get(f"tile.{name}")


def neutral(how: Attributes, element: Element) -> float:
    """The number that changes nothing when combined by the built-in `how["combiner"]`."""
    combiner: str = how["combiner"]
    if combiner in ("maxi", "mini"):
        unsigned = how["unsigned"] or element is BOOL
        lowest, highest = (0, -1) if unsigned else element.limits
        return lowest if combiner == "maxi" else highest
    # A number beats NaN, and a row of nothing but NaN must still give NaN.
    numbers = {"addf": -0.0, "mulf": 1.0, "maxf": math.nan, "minf": math.nan, "addi": 0, "muli": 1}
    return numbers[combiner]


def identity(how: Attributes, result: TileType) -> ir.Value:
    """A tile of the neutral number."""
    return builder.constant(neutral(how, result.element), result)


def combine(how: Attributes, earlier: ir.Value, later: ir.Value) -> ir.Value:
    """Combines two tiles element by element, as a `reduce` with these attributes would."""
    kind = type_of(earlier)
    if row := built_in(how, kind.element):
        return row(earlier, later, **{name: how[name] for name in {"unsigned"} & {*row.attributes}})
    axis = len(kind.shape)
    pair = (builder.reshape(value, (*kind.shape, 1)) for value in (earlier, later))
    return tile.REDUCE(tile.CAT(*pair, axis=axis), axis=axis, function=how["function"])
