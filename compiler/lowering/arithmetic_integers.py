"""The integer ops, each on one set of registers. None of them can trap or yield poison."""

from collections.abc import Callable

from mlir import ir

from tilery.compiler.lowering import instructions
from tilery.compiler.lowering.emitter import Emitter
from tilery.compiler.lowering.registers import cast, compare, kind_of, llvm, select
from tilery.dialect.definition import Attributes
from tilery.dialect.types import is_power_of_two

Rule = Callable[..., ir.Value]
"""Takes the emitter, the attributes, and a register for each operand."""

RELATIONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less_than": "lt",
    "less_than_or_equal": "le",
    "greater_than": "gt",
    "greater_than_or_equal": "ge",
}


def _sign(attributes: Attributes, register: ir.Value) -> str:
    return "u" if attributes.get("unsigned") or kind_of(register) == "i1" else "s"


def _negate(emit: Emitter, value: ir.Value) -> ir.Value:
    return llvm(emit, "sub", emit.constant(0, kind_of(value)), value)


def _truncated_quotient(emit: Emitter, sign: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    """For the divisors that LLVM leaves undefined, 0 and -1, the quotient is the product."""
    undefined = (0, -1) if sign == "s" else (0,)
    if (divisor := emit.number(rhs)) is not None:
        return llvm(emit, "mul" if divisor in undefined else f"{sign}div", lhs, rhs)
    is_undefined = compare(emit, "ult", llvm(emit, "add", rhs, len(undefined) - 1), len(undefined))
    quotient = llvm(emit, f"{sign}div", lhs, select(emit, is_undefined, 1, rhs))
    return select(emit, is_undefined, llvm(emit, "mul", lhs, rhs), quotient)


def _remi(emit: Emitter, attributes: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    sign = _sign(attributes, lhs)
    if emit.number(rhs) not in (None, 0, -1):
        return llvm(emit, f"{sign}rem", lhs, rhs)
    quotient = _truncated_quotient(emit, sign, lhs, rhs)
    return llvm(emit, "sub", lhs, llvm(emit, "mul", quotient, rhs))


def _divi(emit: Emitter, attributes: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    sign, rounding = _sign(attributes, lhs), attributes["rounding"]
    if rounding == "zero" or (sign == "u" and rounding == "negative_inf"):
        return _truncated_quotient(emit, sign, lhs, rhs)
    divisor, is_ceiling = int(emit.number(rhs) or 0), rounding == "positive_inf"
    if is_power_of_two(divisor):
        quotient = llvm(emit, "lshr" if sign == "u" else "ashr", lhs, divisor.bit_length() - 1)
        if not is_ceiling:
            return quotient
        moves = compare(emit, "ne", llvm(emit, "and", lhs, divisor - 1), 0)
    else:
        quotient = _truncated_quotient(emit, sign, lhs, rhs)
        is_inexact = compare(emit, "ne", _remi(emit, attributes, lhs, rhs), 0)
        moves = llvm(emit, "and", is_inexact, compare(emit, "ne", rhs, 0))
        if sign == "s":
            signs = llvm(emit, "xor", lhs, rhs)
            is_short = compare(emit, "sge" if is_ceiling else "slt", signs, 0)
            moves = llvm(emit, "and", moves, is_short)
    step = cast(emit, "zext", moves, kind_of(lhs))
    return llvm(emit, "add" if is_ceiling else "sub", quotient, step)


def _mulhii(emit: Emitter, _: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    width = lhs.type.width
    if width == 64:
        return emit.ptx(instructions.MUL_HI_U64, ["i64"], a=lhs, b=rhs)[0]
    product = llvm(emit, "mul", *(cast(emit, "zext", side, f"i{2 * width}") for side in (lhs, rhs)))
    return cast(emit, "trunc", llvm(emit, "lshr", product, width), kind_of(lhs))


def _shift(emit: Emitter, name: str, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    count, mask = emit.number(rhs), lhs.type.width - 1
    places = llvm(emit, "and", rhs, mask) if count is None else int(count) & mask
    return llvm(emit, name, lhs, places)


def _shri(emit: Emitter, attributes: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    return _shift(emit, "lshr" if attributes["unsigned"] else "ashr", lhs, rhs)


def _cmpi(emit: Emitter, attributes: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    relation = RELATIONS[attributes["predicate"]]
    prefix = "" if relation in ("eq", "ne") else _sign(attributes, lhs)
    return compare(emit, prefix + relation, *(_before_widening(lhs, rhs) or (lhs, rhs)))


def _muli(emit: Emitter, _: Attributes, lhs: ir.Value, rhs: ir.Value) -> ir.Value:
    if narrow := _before_widening(lhs, rhs):
        return emit.ptx(instructions.MUL_WIDE_S32, ["i64"], a=narrow[0], b=narrow[1])[0]
    return llvm(emit, "mul", lhs, rhs)


def _before_widening(*registers: ir.Value) -> list[ir.Value]:
    """The `i32`s that all of them were sign-extended from, if they were. LLVM loses sight of that
    in a gather's addresses, and then compares and multiplies in 64 bits for every row."""
    ops = [register.owner for register in registers if isinstance(register, ir.OpResult)]
    sources = [op.operands[0] for op in ops if op.name == "llvm.sext"]
    return sources if [kind_of(each) for each in sources] == ["i32"] * len(registers) else []


def _offset(emit: Emitter, attributes: Attributes, pointer: ir.Value, count: ir.Value) -> ir.Value:
    wide = cast(emit, "zext" if attributes["unsigned"] else "sext", count, "i64")
    return llvm(emit, "add", pointer, llvm(emit, "mul", wide, attributes["scale"]))


def _plain(name: str) -> Rule:
    return lambda emit, _, lhs, rhs: llvm(emit, name, lhs, rhs)


def _extreme(name: str) -> Rule:
    return lambda emit, given, lhs, rhs: llvm(emit, f"intr.{_sign(given, lhs)}{name}", lhs, rhs)


RULES: dict[str, Rule] = {
    "addi": _plain("add"),
    "subi": _plain("sub"),
    "muli": _muli,
    "mulhii": _mulhii,
    "divi": _divi,
    "remi": _remi,
    "negi": lambda emit, _, source: _negate(emit, source),
    "absi": lambda emit, _, source: llvm(emit, "intr.smax", source, _negate(emit, source)),
    "shli": lambda emit, _, lhs, rhs: _shift(emit, "shl", lhs, rhs),
    "shri": _shri,
    "maxi": _extreme("max"),
    "mini": _extreme("min"),
    "andi": _plain("and"),
    "ori": _plain("or"),
    "xori": _plain("xor"),
    "cmpi": _cmpi,
    "offset": _offset,
}
