"""`orient-multiplies`: multiply the transposes, where that makes a computed operand the left one.

Before:  for %k carrying(%acc) { yield mmaf %a, (itof %w), %acc }
After:   %t = for %k carrying(%acc) { yield mmaf (itof (permute %w)), (permute %a), %acc }
         permute %t

Only a left operand can stay in registers. A right one that is computed, or that lies in an order
that the tensor cores cannot read, has to be written to shared memory again, and waited for.
The transposes cost nothing: they change only which layout each tile gets.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import follows_a_multiply, since_multiplies
from tilery.compiler.analysis.operands import (
    best_instruction,
    is_computed,
    only_for,
    passes_through_registers,
)
from tilery.compiler.ir.control_flow import nearest_loop
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.rebuild import like
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.transposes import (
    carry_transposed,
    flipped,
    is_transpose,
    swap_operands,
    transpose,
)
from tilery.compiler.ir.views import Multiply, source_of
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target import Target
from tilery.compiler.target.matrix import INSTRUCTIONS
from tilery.dialect import tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, is_elementwise, ops_in
from tilery.dialect.types import type_of

_SPEED_ORDER = list(INSTRUCTIONS.values())


def orient_multiplies(kernel: Kernel, target: Target) -> None:
    """Swaps the operands that gain by it, and computes each left operand as it is multiplied."""
    changed = False
    for multiply in Multiply.all_in(kernel.body, tile.MMAF, tile.MMAI):
        if _gains_by_swap(kernel, target, multiply):
            how = "transposed, so that its right operand is the left"
            notes.record(multiply.op, "multiply", how)
            with before(multiply.op):
                lhs = _recomputed_across(multiply, multiply.rhs, multiply.rhs)
            swap_operands(multiply, lhs)
            changed = True
        elif is_transpose(multiply.lhs) and is_computed(multiply, Side.LEFT):
            with before(multiply.op):
                source = source_of(multiply.lhs.owner)
                multiply.lhs = _recomputed_across(multiply, multiply.lhs, source)
            changed = True
    if changed:
        simplify(kernel)
        carry_transposed(kernel)
        simplify(kernel)


def _gains_by_swap(kernel: Kernel, target: Target, multiply: Multiply) -> bool:
    if nearest_loop(multiply.op) is None or follows_a_multiply(multiply):
        return False
    lhs, rhs = map(type_of, multiply.factors)
    instruction, _ = best_instruction(kernel, target, lhs, rhs)
    swapped, _ = best_instruction(kernel, target, flipped(rhs), flipped(lhs))
    if not swapped.uses_tensor_cores:
        return False
    left, right = (
        kind.bytes if passes_through_registers(multiply, side, swapped) else 0
        for kind, side in zip((lhs, rhs), Side)
    )
    if right <= left:
        return False
    if _SPEED_ORDER.index(swapped) > _SPEED_ORDER.index(instruction):
        obstacle = f"the product of the transposes has too few rows for {instruction}"
    elif _is_used_by_rows(multiply):
        obstacle = "the loop reduces the product or multiplies it again"
    else:
        return True
    notes.refuse(multiply.op, "multiply", "the right operand is stored again", obstacle)
    return False


def _is_used_by_rows(multiply: Multiply) -> bool:
    """Whether the loop does with the product what is cheap only if a warp holds whole rows."""
    body = multiply.op.block
    used = [factor for other in Multiply.all_in(body) for factor in other.factors]
    used += map(source_of, find_all(body, tile.REDUCE, tile.SCAN))
    return any(multiply.result in since_multiplies(value) for value in used)


def _recomputed_across(multiply: Multiply, factor: ir.Value, value: ir.Value) -> ir.Value:
    """The transpose of a value on the way to a factor, with its arithmetic done after transposing.

    Instructions on 16-bit elements work on neighbours in a row, and so must those of a multiply.
    """
    own = {each for each in only_for(multiply.op, [factor]) if is_elementwise(each.owner)}
    repeated = own & backward_slice([value], lambda op: not own.isdisjoint(op.results))
    made: dict[ir.Value, ir.Value] = {}
    for op in (op for op in ops_in(multiply.op.block) if not repeated.isdisjoint(op.results)):
        with op.location:
            operands = [made[each] if each in made else transpose(each) for each in op.operands]
            made[op.result] = like(op, operands, flipped(type_of(op.result)).shape)
    return made[value] if value in made else transpose(value)
