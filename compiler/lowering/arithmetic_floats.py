"""The float ops. The 16-bit types go two to an instruction where they can, else through `f32`."""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler.lowering import arithmetic_division as division
from tilery.compiler.lowering import arithmetic_functions as functions
from tilery.compiler.lowering import conversions
from tilery.compiler.lowering.emitter import Emitter
from tilery.compiler.lowering.registers import (
    PTX_ROUNDINGS,
    as_vector,
    elements_of,
    kind_of,
    llvm,
    ptx,
)
from tilery.dialect.definition import Attributes
from tilery.dialect.elements import F32, F64, Element

Columns = Sequence[Sequence[ir.Value]]

_EXACT = {
    "addf": ("fadd", "add"),
    "subf": ("fsub", "sub"),
    "mulf": ("fmul", "mul"),
    "fma": ("intr.fma", "fma"),
    "divf": ("fdiv", "div"),
    "sqrt": ("intr.sqrt", "sqrt"),
    "maxf": ("intr.maxnum", "max"),
    "minf": ("intr.minnum", "min"),
    "negf": ("fneg", ""),
    "absf": ("intr.fabs", ""),
    "ceil": ("intr.ceil", ""),
    "floor": ("intr.floor", ""),
}
"""LLVM's op, which rounds to nearest and keeps subnormals, and PTX's for the other modes."""
_PROPAGATING = {"maxf": "intr.maximum", "minf": "intr.minimum"}
_PACKED = ("addf", "subf", "mulf", "fma", "maxf", "minf", "negf", "absf")


def lower_float(
    emit: Emitter, name: str, attributes: Attributes, element: Element, columns: Columns
) -> list[ir.Value]:
    """One float op, on the registers of each operand."""
    if element.bits > 16:
        return _wide(emit, name, attributes, element, columns)
    rounding = attributes.get("rounding")
    if rounding not in PTX_ROUNDINGS:
        rounding = "nearest_even"
    if name in _PACKED and rounding == "nearest_even":
        return _packed(emit, _llvm_name(name, attributes), columns)
    # A second rounding is harmless: in one direction always, and to nearest because `f32` has
    # more than twice the bits.
    wide = [conversions.to_f32(emit, column, element) for column in columns]
    results = _wide(emit, name, attributes, element, wide)
    return conversions.from_f32(emit, results, element, rounding)


def _llvm_name(name: str, attributes: Attributes) -> str:
    return _PROPAGATING[name] if attributes.get("propagate_nan") else _EXACT[name][0]


def _packed(emit: Emitter, name: str, columns: Columns) -> list[ir.Value]:
    results, count = [], len(columns[0])
    for low in range(0, count - 1, 2):
        pairs = [as_vector(emit, column[low], column[low + 1]) for column in columns]
        results += elements_of(emit, llvm(emit, name, *pairs))
    if count % 2:
        results.append(llvm(emit, name, *(column[-1] for column in columns)))
    return results


def _wide(
    emit: Emitter, name: str, attributes: Attributes, element: Element, columns: Columns
) -> list[ir.Value]:
    """On `f32` or `f64` registers. `element` says how accurate an approximation must be."""
    lanes, ftz = list(zip(*columns)), ".ftz" if attributes.get("ftz") else ""
    if name in _EXACT:
        is_plain = element is not F64 and attributes.get("rounding") == "nearest_even" and not ftz
        if name == "divf" and is_plain and division.is_worth_sharing(emit, columns[1]):
            return division.by_shared_divisors(emit, *columns)
        return [_exact(emit, name, attributes, ftz, *lane) for lane in lanes]
    if element is not F64 and name in ("exp2", "rsqrt"):
        opcode = f"{'ex2' if name == 'exp2' else name}.approx{ftz}.f32"
        return [ptx(emit, opcode, x) for x in columns[0]]
    if name == "round":
        return [_whole_number(emit, x, attributes["rounding"]) for x in columns[0]]
    if element is not F64 and name in functions.FULL_PRECISION:
        is_rough = element is not F32 or attributes.get("rounding") == "approx"
        rough = functions.HALF_PRECISION.get(name) if is_rough else None
        function = rough or functions.FULL_PRECISION[name]
        return [function(emit, x) for x in columns[0]]
    if name == "rsqrt":
        one = emit.constant(1.0, "f64")
        return [llvm(emit, "fdiv", one, llvm(emit, "intr.sqrt", x)) for x in columns[0]]
    return functions.from_library(emit, name, lanes)


def _whole_number(emit: Emitter, x: ir.Value, rounding: str) -> ir.Value:
    kind = kind_of(x)
    if rounding == "nearest_away":
        half = llvm(emit, "intr.copysign", emit.constant(0.5, kind), x)
        x, rounding = ptx(emit, f"add.rz.{kind}", x, half), "zero"
    return ptx(emit, f"cvt.{PTX_ROUNDINGS[rounding]}i.{kind}.{kind}", x)


def _exact(
    emit: Emitter, name: str, attributes: Attributes, ftz: str, *operands: ir.Value
) -> ir.Value:
    """One instruction. Only `f32` has approximate ones."""
    kind, opcode = kind_of(operands[0]), _EXACT[name][1]
    rounding = attributes.get("rounding", "nearest_even")
    if rounding not in PTX_ROUNDINGS and kind == "f32":
        if name == "divf":
            return division.approximately(emit, ftz, *operands)
        return ptx(emit, f"{opcode}.approx{ftz}.f32", *operands)
    mode = PTX_ROUNDINGS.get(rounding, "rn")
    if mode == "rn" and not ftz:
        return llvm(emit, _llvm_name(name, attributes), *operands)
    if name in _PROPAGATING:
        return ptx(emit, f"{opcode}.ftz{'.NaN' * attributes['propagate_nan']}.f32", *operands)
    return ptx(emit, f"{opcode}.{mode}{ftz}.{kind}", *operands)
