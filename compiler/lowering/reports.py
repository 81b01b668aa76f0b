"""Lowers `assert` and `print`.

A failed check destroys the context only on a bare target, whose host reads no fault record.
"""

from functools import partial
from itertools import pairwise

from mlir import ir

from tilery.compiler.ir.views import Multiply, is_scalar_check, operand
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.printing import Printed, abort, print_scalars
from tilery.compiler.lowering.registers import llvm
from tilery.compiler.lowering.shared import read_element
from tilery.compiler.lowering.state import Lowering, rule
from tilery.compiler.target.matrix import WGMMA
from tilery.dialect import tile
from tilery.dialect.builder import span_of
from tilery.dialect.contract.manifest import Fault
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import POINTER, U32
from tilery.dialect.traversal import ops_in
from tilery.dialect.types import Layout, type_of


@rule(tile.ASSERT)
def lower_assert(low: Lowering, op: ir.Operation) -> None:
    emit, condition = low.emit, operand(op, "condition")
    if (holds := conjunction(emit, *dict.fromkeys(low.values[condition]))) is not None:
        fails = llvm(emit, "xor", holds, 1)
        if emit.target.is_bare:
            with emit.when(conjunction(emit, fails, low.is_owner(low.layout(condition)))):
                _stop(low, op)
            return
        fault = Fault(attributes_of(op)["message"], str(span_of(op) or low.kernel.name))
        low.unreported.append((fails, low.faults.setdefault(fault, len(low.faults)) + 1))
    sharing = emit.shared(("checks", op.block), partial(_before_another, op.block))
    if low.unreported and op not in sharing:
        _report(low, low.layout(condition))


def _before_another(block: ir.Block) -> set[ir.Operation]:
    """The scalar checks that another follows in straight-line code. A report is two branches, so
    such a run shares one."""
    steps = (op for op in ops_in(block) if op.regions or tile.ASSERT.matches(op))
    return {a for a, b in pairwise(steps) if is_scalar_check(a) and is_scalar_check(b)}


def _report(low: Lowering, layout: Layout) -> None:
    """Writes the number of the first check that fails, unless the record has one already."""
    any_fails, last = low.unreported.pop()
    emit, first = low.emit, low.number(last)
    while low.unreported:
        fails, number = low.unreported.pop()
        any_fails, first = llvm(emit, "or", any_fails, fails), first.unless(fails, number)
    mask = conjunction(emit, any_fails, low.is_owner(layout))
    tag = Int(emit, low.argument(("fault_tag",), U32)).wide(unsigned=True)
    emit.ptx(
        ptx.REPORT_FAULT,
        mask=mask,
        record=low.argument(("fault_record",), POINTER),
        fault=(tag << 32 | first.wide()).value,
    )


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
