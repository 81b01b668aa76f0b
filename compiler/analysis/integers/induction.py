"""How the integers in a `for` loop follow from its index.

These are the expressions of `Symbols`, but every value from outside the loop is a variable. So an
expression can be built again before the loop. `(j << 6) + row - 1` is 64 times the index, plus the
invariant `row - 1`.
"""

from functools import reduce
from typing import NamedTuple

from mlir import ir

from tilery.compiler.analysis.integers.affine import AffineExpr, Atom, alone, number
from tilery.compiler.analysis.integers.symbols import Symbols
from tilery.compiler.analysis.solver import Plan, given
from tilery.compiler.ir.addressing import resized, splat
from tilery.compiler.ir.control_flow import ForLoop
from tilery.dialect import builder, tile
from tilery.dialect.elements import I32, Element
from tilery.dialect.traversal import is_inside
from tilery.dialect.types import scalar, type_of


class Recurrence(NamedTuple):
    """`factor * index + invariant`."""

    factor: int
    invariant: AffineExpr

    def at(self, index: ir.Value) -> ir.Value:
        """Computes its value for this index, at the insertion point."""
        value = index if self.factor == 1 else tile.MULI(index, builder.i32(self.factor))
        return value if self.invariant == number(0) else tile.ADDI(value, build(self.invariant))


class Induction(Symbols):
    """`induction[value]` is the expression of a value in the loop's body."""

    def __init__(self, symbols: Symbols, loop: ForLoop) -> None:
        super().__init__(symbols.premises, symbols.ranges)
        self._loop = loop
        self.index = self[loop.index].atom
        """None if the index has only one value."""

    def plan(self, value: ir.Value) -> Plan[AffineExpr]:
        if value == self._loop.index or not is_inside(value, self._loop.op):
            return given(self.opaque(value))
        return super().plan(value)

    def unwrapped(self, expr: AffineExpr) -> AffineExpr:
        """An expression with the same low 32 bits, as if no `i32` overflowed."""
        total = number(expr.constant)
        for atom, factor in expr.terms:
            wraps = atom.kind == "wrap" and atom.data[1] - atom.data[0] >= (1 << I32.bits) - 1
            is_transparent = wraps or atom.kind == "assumed"
            total += (self.unwrapped(atom.operands[0]) if is_transparent else alone(atom)) * factor
        return total

    def recurrence(self, expr: AffineExpr) -> Recurrence | None:
        """None unless the expression moves with the index, and is otherwise invariant."""
        if self.index is None or not (factor := expr.factor(self.index)):
            return None
        rest = expr - alone(self.index) * factor
        is_invariant = all(self._is_invariant(atom) for atom, _ in rest.terms)
        return Recurrence(factor, rest) if is_invariant else None

    def solved(self, constraint: AffineExpr) -> Recurrence | None:
        """An equivalent constraint as a recurrence. `j / 4 >= m` is `j >= 4 * m`."""
        for atom, factor in constraint.terms:
            if atom.kind == "floor" and self.index in atom.variables and abs(factor) == 1:
                rest, divisor = constraint - alone(atom) * factor, atom.data
                slack = divisor - 1 if factor < 0 else 0
                return self.solved(atom.operands[0] * factor + rest * divisor + slack)
        return self.recurrence(constraint)

    def _is_invariant(self, atom: Atom) -> bool:
        is_outside = atom.kind == "opaque" and not is_inside(atom.data, self._loop.op)
        return is_outside and type_of(atom.data) == scalar(I32)


def build(invariant: AffineExpr, element: Element = I32) -> ir.Value:
    """Computes a recurrence's invariant at the insertion point, wrapping."""
    parts = []
    for atom, factor in invariant.terms:
        part = resized(atom.data, element)
        if factor != 1:
            part = tile.MULI(part, splat(factor, part))
        parts.append(part)
    if invariant.constant or not parts:
        parts.append(builder.constant(invariant.constant, scalar(element)))
    return reduce(tile.ADDI, parts)
