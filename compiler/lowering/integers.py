"""Address arithmetic with Python's operators, folded where the operands are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mlir import ir

from tilery.compiler.layouts.algebra import log2
from tilery.compiler.lowering.emitter import Emitter, type_name
from tilery.compiler.lowering.registers import compare, select

Operand: TypeAlias = "Int | int"

_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "and": int.__and__,
    "or": int.__or__,
    "xor": int.__xor__,
    "shl": int.__lshift__,
    "intr.smin": min,
    "intr.smax": max,
}


def _operator(name: str, neutral: int) -> Callable[["Int", Operand], "Int"]:
    return lambda self, other: self.binary(name, other, neutral)


@dataclass(frozen=True, eq=False)
class Int:
    """An integer register of any width."""

    emit: Emitter
    value: ir.Value

    @property
    def type(self) -> str:
        return type_name(self.value.type)

    @property
    def known(self) -> int | None:
        number = self.emit.number(self.value)
        return None if number is None else int(number)

    def like(self, other: Operand) -> "Int":
        if isinstance(other, Int):
            return other
        return Int(self.emit, self.emit.constant(other, self.type))

    def binary(self, name: str, other: Operand, neutral: int | None = None) -> "Int":
        rhs = self.like(other)
        left, right = self.known, rhs.known
        if right is not None and right == neutral:
            return self
        if left is not None and right is not None and name in _FOLDS:
            return self.like(_FOLDS[name](left, right))
        if left is not None and left == neutral and name in ("add", "mul", "or", "xor"):
            return rhs
        if 0 in (left, right) and name in ("mul", "and"):
            return self.like(0)
        return Int(self.emit, self.emit.op(f"llvm.{name}", self.type, self.value, rhs.value))

    __add__ = _operator("add", neutral=0)
    __sub__ = _operator("sub", neutral=0)
    __mul__ = _operator("mul", neutral=1)
    __and__ = _operator("and", neutral=-1)
    __or__ = _operator("or", neutral=0)
    __xor__ = _operator("xor", neutral=0)

    def __lshift__(self, count: int) -> "Int":
        return self.binary("shl", count, 0) if count >= 0 else self >> -count

    def __rshift__(self, count: int) -> "Int":
        return self.binary("lshr", count, 0)

    def compare(self, predicate: str, other: Operand) -> ir.Value:
        return compare(self.emit, predicate, self.value, self.like(other).value)

    def unless(self, condition: ir.Value, other: Operand) -> "Int":
        """`other` where the condition holds, else this."""
        return Int(self.emit, select(self.emit, condition, self.like(other).value, self.value))

    def wide(self, unsigned: bool = False) -> "Int":
        if self.known is not None and not unsigned:
            return Int(self.emit, self.emit.constant(self.known, "i64"))
        name = "llvm.zext" if unsigned else "llvm.sext"
        return Int(self.emit, self.emit.op(name, "i64", self.value))

    def at(self, offset: int = 0) -> dict[str, Any]:
        """The operands of a memory instruction, for this address and a constant offset."""
        return {"address": self.value, "offset": offset}

    def linear(self, bases: Sequence[int]) -> "Int":
        """The XOR of the bases whose bits are set. Bits that move equally far move together."""
        moves: dict[int, int] = {}
        for i, basis in enumerate(bases):
            while basis:
                top = log2(basis)
                moves[top - i] = moves.get(top - i, 0) | 1 << i
                basis ^= 1 << top
        result = self.like(0)
        for distance, mask in moves.items():
            result ^= (self & mask) << distance
        return result


def conjunction(emit: Emitter, *conditions: ir.Value | None) -> ir.Value | None:
    """None stands for true, both as an operand and as the result."""
    result = None
    for condition in conditions:
        if condition is not None and not emit.number(condition):
            result = condition if result is None else emit.op("llvm.and", "i1", result, condition)
    return result
