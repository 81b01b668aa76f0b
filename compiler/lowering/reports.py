"""Lowers `assert` and `print`.

A failed check destroys the context only on a bare target, whose host reads no fault record.
"""

from functools import partial

from mlir import ir

from tilery.compiler.ir.views import Multiply, operand
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.integers import conjunction
from tilery.compiler.lowering.printing import Printed, abort, print_scalars
from tilery.compiler.lowering.registers import llvm
from tilery.compiler.lowering.shared import read_element
from tilery.compiler.lowering.state import Lowering, rule
from tilery.compiler.target.matrix import WGMMA
from tilery.dialect import tile
from tilery.dialect.builder import span_of
from tilery.dialect.contract.manifest import Fault
from tilery.dialect.definition import attributes_of
from tilery.dialect.types import type_of


@rule(tile.ASSERT)
def lower_assert(low: Lowering, op: ir.Operation) -> None:
    emit, condition = low.emit, operand(op, "condition")
    holds = conjunction(emit, *dict.fromkeys(low.values[condition]))
    if holds is None:
        return
    fails, layout = llvm(emit, "xor", holds, 1), low.layout(condition)
    if emit.target.is_bare:
        with emit.when(conjunction(emit, fails, low.is_owner(layout))):
            _stop(low, op)
        return
    fault = Fault(attributes_of(op)["message"], str(span_of(op) or low.kernel.name))
    number = low.number(low.faults.setdefault(fault, len(low.faults)) + 1)
    if type_of(condition).shape:
        low.report_scalar_checks()
        low.report(number, fails, layout)
        return
    first = low.number(0).unless(fails, number)
    if (earlier := low.unreported) is not None:
        first = first.unless(earlier.compare("ne", 0), earlier)
    low.unreported = first


def _stop(low: Lowering, check: ir.Operation) -> None:
    # Any call, even one that never runs, makes `ptxas` wait after every `wgmma`.
    if any(each.instruction is WGMMA for each in Multiply.all_in(low.kernel.body)):
        low.emit.ptx(ptx.TRAP)
        return
    span = span_of(check)
    place = (span.file, span.line) if span else ("", 0)
    abort(low.emit, attributes_of(check)["message"], *place, low.kernel.name)


def _element(low: Lowering, value: ir.Value, index: ir.Value) -> ir.Value:
    """An element of a scalar, or of a row-major buffer."""
    kind = type_of(value)
    if not kind.shape:
        return low.values[value][0]
    return read_element(low, value, index)


@rule(tile.PRINT)
def lower_print(low: Lowering, op: ir.Operation) -> None:
    printed = []
    for formatted in op.operands:
        value, how = operand(formatted.owner, "value"), attributes_of(formatted.owner)
        read = partial(_element, low, value)
        printed.append(Printed(type_of(value), how["conversion"], how["unsigned"], read))
    with low.emit.when(low.thread.compare("eq", 0)):
        print_scalars(low.emit, attributes_of(op)["text"], printed)
