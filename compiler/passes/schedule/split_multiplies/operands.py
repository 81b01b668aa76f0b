"""Cuts a left operand that is computed from a ring into steps along K.

Before:  %c = mma_wait (mma_start (itof (load_shared %w)), %b, %acc)
After:   %t = mma_start (itof (load_shared (first half of %w))), (first half of %b), %acc
         mma_drain pending=1
         %c = mma_wait (mma_start (itof (load_shared (second half of %w))), (second ...), %t)

Each step is computed while the one before is multiplied, so two steps take registers at a time.
Its sources are read a step earlier still, so that nothing waits for shared memory.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import hold_until
from tilery.compiler.analysis.operands import holders, is_ring_read, main_source, only_for
from tilery.compiler.analysis.resources import tile_registers
from tilery.compiler.ir.editing import before, in_registers, replace
from tilery.compiler.ir.parts import Part, take
from tilery.compiler.ir.views import Multiply
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.passes.schedule.split_multiplies.pieces import Pieces
from tilery.compiler.target import tuning
from tilery.compiler.target.matrix import STEP_BYTES
from tilery.dialect import block_ops
from tilery.dialect.types import type_of


def split_operand(multiply: Multiply) -> bool:
    """Returns whether it did."""
    lhs, kind = multiply.lhs, type_of(multiply.lhs)
    if not in_registers(lhs) or main_source(lhs, multiply.op.block) is None:
        return False
    own = only_for(multiply.op, [lhs])
    wanted = max(2, tile_registers(lhs) // tuning.STEP_REGISTERS)
    count = min(wanted, kind.shape[-1] * kind.element.bytes // STEP_BYTES)
    if lhs not in own or count == 1:
        return False
    notes.record(multiply.op, "multiply", f"its left operand stays in registers, in {count} steps")
    _rewrite(multiply, own, count)
    return True


def _steps(multiply: Multiply, side: Side, count: int) -> list[Part]:
    return Part.each(side.depth(type_of(multiply.factor(side)).shape)[-log2(count) :])


def _rewrite(multiply: Multiply, own: set[ir.Value], count: int) -> None:
    pieces, acc = Pieces(own), multiply.acc
    lefts, rights = (_steps(multiply, side, count) for side in Side)
    # What is multiplied as it is read would take a third step's registers.
    lead = 0 if any(map(is_ring_read, holders(multiply.lhs))) else 1
    with before(multiply.op):
        for number, (left, right) in enumerate(zip(lefts, rights), start=1):
            for step in lefts[number - 1 : number + lead]:
                pieces.read_for(multiply.lhs, step)
            computed = pieces.of(multiply.lhs, left)
            acc = multiply.like(computed, take(multiply.rhs, right), acc)
            if number < count and multiply.instruction.is_asynchronous:
                block_ops.MMA_DRAIN(pending=1)
    for slot in pieces.slots:
        hold_until(slot, acc.owner.operation)
    replace(multiply.op, acc)
