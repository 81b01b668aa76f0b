"""Shorthand for arithmetic on single registers, and on pairs of narrow ones in a word."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeAlias

from mlir import ir

from tilery.compiler.lowering import instructions
from tilery.compiler.lowering.emitter import Emitter, type_name

Operand: TypeAlias = "ir.Value | float"
"""A number stands for a constant of the type of the first operand, which is a register."""

PTX_ROUNDINGS = {"nearest_even": "rn", "zero": "rz", "positive_inf": "rp", "negative_inf": "rm"}

_PREDICATES = {
    "llvm.icmp": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "llvm.fcmp": (
        *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
        *("ueq", "ugt", "uge", "ult", "ule", "une", "uno"),
    ),
}
_BY_NAME = ("intr.fabs", "intr.sqrt", "intr.ceil", "intr.floor", "intr.copysign")
"""`convert-gpu-to-nvvm` refuses their ops, though each is one instruction."""
_BY_ARITY = (instructions.FLOAT_UNARY, instructions.FLOAT_BINARY, instructions.FLOAT_TERNARY)


def kind_of(register: ir.Value) -> str:
    """The name of the register's type."""
    return type_name(register.type)


def _registers(emit: Emitter, kind: str, operands: Sequence[Operand]) -> list[ir.Value]:
    return [x if isinstance(x, ir.Value) else emit.constant(x, kind) for x in operands]


def llvm(emit: Emitter, name: str, first: ir.Value, *rest: Operand) -> ir.Value:
    """An op of the `llvm` dialect whose operands and result share a type.

    No op here carries fast-math flags, so neither LLVM nor ptxas fuses or reorders floats.
    """
    kind = kind_of(first)
    operands = first, *_registers(emit, kind, rest)
    if name in _BY_NAME:
        intrinsic = f'"llvm.{name.removeprefix("intr.")}"'
        return emit.op("llvm.call_intrinsic", kind, *operands, intrin=intrinsic, **_sizes(operands))
    return emit.op(f"llvm.{name}", kind, *operands)


def call(
    emit: Emitter,
    symbol: str,
    result: str | None,
    arguments: Sequence[ir.Value],
    inline: bool = True,
) -> ir.Value:
    """Calls an external function, which is declared on first use."""
    types, returns = ", ".join(map(kind_of, arguments)), f" -> {result}" if result else ""
    emit.declare(symbol, f"llvm.func @{symbol}({types}){returns}")
    attributes = _sizes(arguments) if inline else {**_sizes(arguments), "no_inline": "unit"}
    results = [result] if result else []
    op = emit.create("llvm.call", results, arguments, callee=f"@{symbol}", **attributes)
    return op.result if result else None


def _sizes(arguments: Sequence[ir.Value]) -> dict[str, str]:
    sizes = f"array<i32: {len(arguments)}, 0>"
    return {"operandSegmentSizes": sizes, "op_bundle_sizes": "array<i32>"}


def cast(emit: Emitter, name: str, source: ir.Value, result: str) -> ir.Value:
    """One of LLVM's casts; nothing, if the type is right already."""
    return source if kind_of(source) == result else emit.op(f"llvm.{name}", result, source)


def compare(emit: Emitter, predicate: str, lhs: ir.Value, rhs: Operand) -> ir.Value:
    """`predicate` is LLVM's name for it."""
    kind = kind_of(lhs)
    name = "llvm.icmp" if kind.startswith("i") else "llvm.fcmp"
    operands = _registers(emit, kind, (lhs, rhs))
    return emit.op(name, "i1", *operands, predicate=_predicate(name, predicate))


@cache
def _predicate(op: str, name: str) -> str:
    return f"{_PREDICATES[op].index(name)} : i64"


def select(emit: Emitter, condition: ir.Value, if_true: Operand, if_false: ir.Value) -> ir.Value:
    """Chooses between two registers."""
    kind = kind_of(if_false)
    return emit.op("llvm.select", kind, condition, *_registers(emit, kind, (if_true, if_false)))


def ptx(
    emit: Emitter, opcode: str, first: ir.Value, *rest: Operand, result: str | None = None
) -> ir.Value:
    """One float instruction that LLVM has no plain op for."""
    kind = kind_of(first)
    fields = dict(zip("abc", _registers(emit, kind, (first, *rest))))
    return emit.ptx(_BY_ARITY[len(rest)], [result or kind], (), name=opcode, **fields)[0]


def as_vector(emit: Emitter, *parts: ir.Value) -> ir.Value:
    """The registers as one. For the results of `elements_of`, that is the vector they came from."""

    def build() -> ir.Value:
        kind = f"vector<{len(parts)}x{kind_of(parts[0])}>"
        vector = emit.op("llvm.mlir.poison", kind)
        for index, part in enumerate(parts):
            vector = emit.op("llvm.insertelement", kind, vector, part, emit.constant(index, "i32"))
        return vector

    return emit.shared(("vector", *parts), build)


def elements_of(emit: Emitter, vector: ir.Value) -> list[ir.Value]:
    """The inverse of `as_vector`."""
    count, kind = kind_of(vector).removeprefix("vector<").removesuffix(">").split("x")
    places = (emit.constant(index, "i32") for index in range(int(count)))
    parts = [emit.op("llvm.extractelement", kind, vector, place) for place in places]
    emit.shared(("vector", *parts), lambda: vector)
    return parts


def paired(emit: Emitter, registers: Sequence[ir.Value]) -> list[ir.Value]:
    """Neighbours, two to a vector."""
    return [as_vector(emit, *both) for both in zip(registers[::2], registers[1::2])]


def unpaired(emit: Emitter, vectors: Sequence[ir.Value]) -> list[ir.Value]:
    """The inverse of `paired`."""
    return [half for vector in vectors for half in elements_of(emit, vector)]


def in_pairs(
    items: Sequence[ir.Value], both: Callable[[ir.Value, ir.Value], Sequence[ir.Value]]
) -> list[ir.Value]:
    """Maps neighbours two at a time. One left over is paired with itself."""
    lows, highs = items[::2], [*items[1::2], items[-1]]
    return [result for low, high in zip(lows, highs) for result in both(low, high)][: len(items)]
