"""`start-multiplies`: choose each multiply's instruction, and put its operands where it wants them.

Before:  %k = load_shared %slot
         ring_release %ring
         %s = mmaf %q, (permute %k), %zero
After:   %t = mma_start %q_buffer, (view_shared %slot), %zero  wgmma
         %s = mma_wait %t
         ring_release %ring

Transposes and reshapes fold into the buffer's layout. An operand that is not in shared memory yet
is stored there where it is computed, so an invariant one is stored once. A left operand stays in
registers if it comes from another multiply, or is converted on its way out of a ring.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import (
    before_relabels,
    follows_a_multiply,
    hold_until,
    since_multiplies,
)
from tilery.compiler.ir.addressing import to_float
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import after, before, replace
from tilery.compiler.ir.parts import viewed
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import MemoryOp, Multiply, operand, source_of
from tilery.compiler.layouts import matrix, shared
from tilery.compiler.layouts.algebra import permutation_images
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import GROUP_WARPS, Target, registers_at_launch, tuning
from tilery.compiler.target.matrix import FMA, INSTRUCTIONS, WGMMA, MatrixInstruction
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, producer, users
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
    lhs, rhs = map(type_of, multiply.factors)
    options, reason = Options(kernel), ""
    warps = options.warps or GROUP_WARPS
    registers = registers_at_launch(warps + GROUP_WARPS, options.resident_ctas or 1)
    for instruction in INSTRUCTIONS.values():
        obstacle = instruction.obstacle(lhs, rhs, target)
        if not obstacle and warps < instruction.warps:
            obstacle = f"{instruction} needs {instruction.warps} warps"
        if not obstacle and instruction is WGMMA and registers < tuning.LEAST_WGMMA_REGISTERS:
            obstacle = f"the options leave too few registers for {instruction}"
        if not obstacle:
            break
        reason = obstacle
    if reason:
        notes.refuse(multiply.op, "multiply", str(instruction), reason)
    else:
        notes.record(multiply.op, "multiply", str(instruction))
    return instruction


def _widened(multiply: Multiply, side: Side) -> ir.Value:
    """The operand in the accumulator's type, as plain multiply-adds want it."""
    value, element = multiply.factor(side), type_of(multiply.result).element
    if element.is_float:
        return to_float(value, element)
    wide = type_of(value).with_element(element)
    return tile.EXTI(value, result=wide, unsigned=multiply.is_unsigned(side))


def _stays_in_registers(multiply: Multiply, instruction: MatrixInstruction) -> bool:
    """Whether the left operand is computed afresh for the multiply, in a layout that suits it."""
    kind, source = type_of(multiply.lhs), producer(multiply.lhs)
    if follows_a_multiply(multiply):
        # Only with 16-bit elements is an accumulator's layout also an operand's.
        return instruction is not FMA and kind.element.bytes == 2
    if instruction is not WGMMA or source is None or source.block != multiply.op.block:
        return False
    is_converted = source.name in OPS and OPS[source.name].elementwise
    rows, row_bytes = kind.shape[-2], kind.shape[-1] * kind.element.bytes
    is_small = row_bytes <= tuning.MOST_HELD_ROW_BYTES and rows <= tuning.MOST_HELD_ROWS
    from_ring = any(map(block_ops.LOAD_SHARED.defines, since_multiplies(multiply.lhs)))
    return is_converted and is_small and from_ring


def _relabelled(layout: SharedLayout, steps: list[ir.Operation]) -> SharedLayout:
    for op in steps:
        if OPS[op.name] is tile.PERMUTE:
            shape, order = type_of(source_of(op)).shape, attributes_of(op)["permutation"]
            layout = shared.relabel(layout, permutation_images(shape, order))
    return layout


def _is_readable(buffer: TileType, side: Side, instruction: MatrixInstruction) -> bool:
    if instruction is WGMMA:
        return matrix.descriptor(buffer, side) is not None
    # `ldmatrix` transposes only 16-bit elements, and reading bytes one by one is far slower.
    assert isinstance(buffer.layout, SharedLayout)
    return buffer.element.bytes > 1 or buffer.layout.offsets[:1] == side.depth(buffer.shape)[:1]


def _natural_layout(value: ir.Value) -> SharedLayout:
    """That of the buffer that the tile comes from, or else the one that it is cheapest to write."""
    kind = type_of(value)
    if block_ops.LOAD_SHARED.defines(value):
        layout = type_of(operand(value.owner, "buffer")).layout
        assert isinstance(layout, SharedLayout)
        return layout
    load = MemoryOp.defining(value)
    axis = load.unit_axis if load else None
    last = len(kind.shape) - 1
    return shared.for_operand(kind.shape, last if axis is None else axis, kind.element.bytes)


class _Stager:
    """Finds or makes the buffer of each operand. A tile is stored once for each layout."""

    def __init__(self) -> None:
        self._staged: dict[tuple[ir.Value, SharedLayout], ir.Value] = {}

    def buffer_for(
        self, op: ir.Operation, value: ir.Value, side: Side, instruction: MatrixInstruction
    ) -> ir.Value:
        kind, (root, steps) = type_of(value), before_relabels(value)
        layout = _natural_layout(root)
        view = kind.with_layout(_relabelled(layout, steps))
        if not _is_readable(view, side, instruction):
            return self._stage(op, value, self._fresh_layout(kind, side, instruction), instruction)
        if block_ops.LOAD_SHARED.defines(root):
            return viewed(operand(root.owner, "buffer"), view)
        return viewed(self._stage(op, root, layout, instruction), view)

    @staticmethod
    def _fresh_layout(kind: TileType, side: Side, instruction: MatrixInstruction) -> SharedLayout:
        """Row-major if the instruction can read that, else along K."""
        rank = len(kind.shape)
        layout = shared.for_operand(kind.shape, rank - 1, kind.element.bytes)
        if _is_readable(kind.with_layout(layout), side, instruction):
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
                buffer = block_ops.ALLOCATE(result=type_of(value).with_layout(layout))
                block_ops.STORE_SHARED(buffer, value)
            self._staged[value, layout] = buffer
        buffer = self._staged[value, layout]
        if instruction is WGMMA:
            store = next(user for user in users(buffer) if user.name == "tile.store_shared")
            set_attribute(store, "for_wgmma", True)
        return buffer
