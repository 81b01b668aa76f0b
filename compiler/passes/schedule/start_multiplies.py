"""`start-multiplies`: choose each multiply's instruction, and put its operands where it wants them.

Before:  %k = load_shared %slot
         ring_release %ring
         %s = mmaf %q, (permute %k), %zero
After:   %t = mma_start %q_buffer, (view_shared %slot), %zero  wgmma
         %s = mma_wait %t
         ring_release %ring

Transposes, reshapes and slices fold into the buffer's layout. An operand that is not in shared
memory yet is stored there where it is computed, so an invariant one is stored once. A left operand
stays in registers if it comes from another multiply, or is converted or transposed out of a ring.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import before_relabels, follows_a_multiply, hold_until
from tilery.compiler.analysis.operands import (
    best_instruction,
    is_readable,
    natural_layout,
    natural_view,
    passes_through_registers,
)
from tilery.compiler.ir.addressing import resized
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import after, before, in_new_buffer, replace
from tilery.compiler.ir.parts import viewed
from tilery.compiler.ir.views import Multiply, operand
from tilery.compiler.layouts import shared
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import Target, tuning
from tilery.compiler.target.matrix import FMA, WGMMA, MatrixInstruction
from tilery.dialect import block_ops, tile
from tilery.dialect.composites import ftof
from tilery.dialect.definition import attributes_of, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, only_user, producer, users
from tilery.dialect.types import SharedLayout, TileType, type_of


def start_multiplies(kernel: Kernel, target: Target) -> None:
    """Replaces each `mmaf` and `mmai` with an `mma_start` and an `mma_wait`."""
    multiplies = Multiply.all_in(kernel.body, tile.MMAF, tile.MMAI)
    if not multiplies:
        return
    stager = _Stager()
    for multiply in multiplies:
        op, instruction = multiply.op, _choose_instruction(multiply, kernel, target)
        with before(op):
            if instruction is FMA:
                lhs, rhs = (_widened(multiply, side) for side in Side)
            else:
                lhs, rhs = multiply.factors
            if not _stays_in_registers(multiply, instruction):
                lhs = stager.buffer_for(op, lhs, Side.LEFT, instruction)
            rhs = stager.buffer_for(op, rhs, Side.RIGHT, instruction)
            attributes = {**attributes_of(op), "instruction": instruction.name}
            product = block_ops.MMA_WAIT(block_ops.MMA_START(lhs, rhs, multiply.acc, **attributes))
        for buffer in (lhs, rhs):
            hold_until(buffer, product.owner.operation)
        replace(op, product)
    remove_dead_code(kernel)
    if any(multiply.instruction is WGMMA for multiply in Multiply.all_in(kernel.body)):
        for wait in find_all(kernel.body, block_ops.RING_WAIT):
            set_attribute(wait, "for_wgmma", True)


def _choose_instruction(multiply: Multiply, kernel: Kernel, target: Target) -> MatrixInstruction:
    """Also records why a faster one is not open."""
    instruction, reason = best_instruction(kernel, target, *map(type_of, multiply.factors))
    if reason:
        notes.refuse(multiply.op, "multiply", str(instruction), reason)
    else:
        notes.record(multiply.op, "multiply", str(instruction))
    return instruction


def _widened(multiply: Multiply, side: Side) -> ir.Value:
    """The operand in the accumulator's type, as plain multiply-adds want it."""
    value, element = multiply.factor(side), type_of(multiply.result).element
    if element.is_float:
        return ftof(value, element)
    return resized(value, element, multiply.is_unsigned(side))


def _stays_in_registers(multiply: Multiply, instruction: MatrixInstruction) -> bool:
    """Whether the left operand is computed afresh for the multiply, in a layout that suits it."""
    lhs, kind = multiply.lhs, type_of(multiply.lhs)
    if not instruction.uses_tensor_cores:
        return False
    if follows_a_multiply(multiply):
        # Only untransposed, and with 16-bit elements, is an accumulator's layout an operand's.
        _, steps = before_relabels(lhs)
        return kind.element.bytes == 2 and not any(map(tile.PERMUTE.matches, steps))
    if not passes_through_registers(multiply, Side.LEFT, instruction):
        return False
    # One that has other users cannot be computed a step at a time.
    rows, row_bytes = kind.shape[-2], kind.shape[-1] * kind.element.bytes
    is_small = row_bytes <= tuning.MOST_HELD_ROW_BYTES and rows <= tuning.MOST_HELD_ROWS
    return is_small or only_user(lhs) is not None


class _Stager:
    """Finds or makes the buffer of each operand. A tile is stored once for each layout."""

    def __init__(self) -> None:
        self._staged: dict[tuple[ir.Value, SharedLayout], ir.Value] = {}

    def buffer_for(
        self, op: ir.Operation, value: ir.Value, side: Side, instruction: MatrixInstruction
    ) -> ir.Value:
        view = natural_view(value)
        if not is_readable(view.type, side, instruction):
            layout = self._fresh_layout(type_of(value), side, instruction)
            return self._stage(op, value, layout, instruction)
        if block_ops.LOAD_SHARED.defines(view.root):
            buffer = operand(view.root.owner, "buffer")
        else:
            buffer = self._stage(op, view.root, natural_layout(view.root), instruction)
        return viewed(buffer, view.type, view.offset)

    @staticmethod
    def _fresh_layout(kind: TileType, side: Side, instruction: MatrixInstruction) -> SharedLayout:
        """Row-major if the instruction can read that, else along K."""
        rank = len(kind.shape)
        layout = shared.for_operand(kind.shape, rank - 1, kind.element.bytes)
        if is_readable(kind.with_layout(layout), side, instruction):
            return layout
        return shared.for_operand(kind.shape, rank + side.depth_axis, kind.element.bytes)

    def _stage(
        self,
        op: ir.Operation,
        value: ir.Value,
        layout: SharedLayout,
        instruction: MatrixInstruction,
    ) -> ir.Value:
        source = producer(value)
        if (value, layout) not in self._staged or source is None:
            with after(source) if source else before(op):
                self._staged[value, layout] = in_new_buffer(value, layout)
        buffer = self._staged[value, layout]
        if instruction is WGMMA:
            store = next(filter(block_ops.STORE_SHARED.matches, users(buffer)))
            set_attribute(store, "for_wgmma", True)
        return buffer
