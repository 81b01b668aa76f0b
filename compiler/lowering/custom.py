"""Lowers the elementwise ops that users define."""

from collections.abc import Mapping, Sequence
from typing import Any

from mlir import ir

from tilery.compiler.lowering.arithmetic_functions import call_library
from tilery.compiler.lowering.emitter import Emitter, register_type
from tilery.compiler.lowering.instructions import pure
from tilery.compiler.lowering.llvm_api import libdevice_types
from tilery.dialect.contract.errors import CompileError, Diagnostic
from tilery.dialect.custom_ops import OPERAND_NAMES, PTX_OPERAND, Definition
from tilery.dialect.elements import BOOL

_RESULT = "custom_result"
_FROM_LLVM = {"float": "f32", "double": "f64"}


def lower_custom(
    emit: Emitter, attributes: Mapping[str, Any], lanes: Sequence[Sequence[ir.Value]]
) -> list[ir.Value]:
    """The result for each set of operands."""
    definition = Definition.of(attributes)
    result = register_type(definition.result)
    if definition.libdevice:
        _check_against_libdevice(definition)
        return call_library(emit, definition.libdevice, result, lanes)
    instruction = pure(_template(definition))
    return [
        emit.ptx(instruction, [result], (), less="<", **dict(zip(OPERAND_NAMES, lane)))[0]
        for lane in lanes
    ]


def _template(definition: Definition) -> str:
    """In the form of `instructions`. The braces give each copy its own registers and labels.

    LLVM may put the result where an operand is, so the code writes it to a register of its own.
    """
    kind = "pred" if definition.result is BOOL else f"b{definition.result.bits}"
    names = [_RESULT, *(f"<{name}>" for name in OPERAND_NAMES)]
    escaped = definition.ptx.strip().replace("<", "<less>")
    code = PTX_OPERAND.sub(lambda found: names[int(found[1])], escaped)
    return f"{{ .reg .{kind} {_RESULT};\n\t{code}\n\tmov.{kind} <out>, {_RESULT}; }}"


def _check_against_libdevice(definition: Definition) -> None:
    """LLVM would link a call of the wrong type, and the function would misread its bits."""
    symbol = definition.libdevice
    actual = [_FROM_LLVM.get(name, name) for name in libdevice_types(symbol)]
    if actual == [register_type(each) for each in (definition.result, *definition.operands)]:
        return
    if actual:
        reason = f"`{symbol}` is `{', '.join(actual[1:])} -> {actual[0]}`"
    else:
        reason = f"libdevice has no `{symbol}`"
    message = f"`{definition.name}` is defined as `{definition.types}`, but {reason}"
    raise CompileError(Diagnostic("E0905", message))
