"""Bounds on floats, as far as reordering a sum needs them. A NaN satisfies every bound."""

from mlir import ir

from tilery.compiler.analysis.solver import Plan, Solver, given
from tilery.compiler.ir.control_flow import sources
from tilery.compiler.ir.views import SPREADS, origin_through, source_of
from tilery.dialect import tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.traversal import constant_value, row_of
from tilery.dialect.types import type_of

_EXPONENTIALS = (tile.EXP, tile.EXP2)
_KEEP_SIGNS = (*SPREADS, tile.FTOF, tile.ADDF, tile.MULF, tile.MAXF, tile.MINF, tile.SELECT)


class NeverNegative(Solver[bool]):
    """`never_negative[value]` says whether no element of the tile of floats is below zero."""

    def join(self, first: bool, second: bool) -> bool:
        return first and second

    def plan(self, value: ir.Value) -> Plan[bool]:
        if (number := constant_value(value)) is not None:
            return given(not number < 0)
        if (row := row_of(value)) in _KEEP_SIGNS:
            return [each for each in value.owner.operands if type_of(each).element.is_float], None
        if merged := sources(value):
            return merged, None
        return given(row in (*_EXPONENTIALS, tile.ABSF))


def is_fraction(value: ir.Value) -> bool:
    """Whether every element lies from 0 to 1, as the decay `exp(m - max(m, x))` does."""
    value = origin_through(value, *SPREADS)
    if (number := constant_value(value)) is not None:
        return 0 <= number <= 1
    if row_of(value) not in _EXPONENTIALS or not tile.SUBF.defines(source_of(value.owner)):
        return False
    smaller, larger = source_of(value.owner).owner.operands
    is_maximum = tile.MAXF.defines(larger) and not attributes_of(larger.owner)["ftz"]
    return is_maximum and smaller in list(larger.owner.operands)
