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
    since_multiplies,
    slot_of,
)
from tilery.compiler.ir.addressing import to_float
from tilery.compiler.ir.control_flow import anchor
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import after, before, replace
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.compiler.layouts import matrix, shared
from tilery.compiler.layouts.algebra import apply, permutation_images
from tilery.compiler.target import GROUP_WARPS, Target, registers_at_launch, tuning
from tilery.compiler.target.matrix import INSTRUCTIONS, WGMMA
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, attributes_of, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, producer, users
from tilery.dialect.types import SharedLayout, type_of

_MOST_HELD_ROW_BYTES = 256


def start_multiplies(kernel: Kernel, target: Target) -> None:
    multiplies = find_all(kernel.body, tile.MMAF, tile.MMAI)
    if not multiplies:
        return
    stager = _Stager(kernel)
    for op in multiplies:
        instruction, reason = _choose_instruction(op, kernel, target)
        notes.record(op, "multiply", instruction.replace("_", ".") + f": {reason}" * bool(reason))
        is_fp8 = tile.MMAF.defines(op.result) and type_of(op.operands[0]).element.bits == 8
        if is_fp8 and instruction != "fma" and target.capability <= 90:
            notes.record(op, "multiply", "fp8 tensor cores keep about 14 bits of the accumulator")
        with before(op):
            lhs, rhs = (
                _widened(op, side) if instruction == "fma" else op.operands[side] for side in (0, 1)
            )
        if not _stays_in_registers(op, instruction):
            lhs = stager.buffer_for(op, lhs, 0, instruction)
        rhs = stager.buffer_for(op, rhs, 1, instruction)
        with before(op):
            signs = attributes_of(op)
            started = block_ops.MMA_START(
                lhs, rhs, op.operands[2], instruction=instruction, **signs
            )
            product = block_ops.MMA_WAIT(started)
        for buffer in (lhs, rhs):
            stager.hold_until(buffer, producer(product))
        replace(op, product)
    remove_dead_code(kernel)
    if any(
        attributes_of(op)["instruction"] == "wgmma"
        for op in find_all(kernel.body, block_ops.MMA_START)
    ):
        for wait in find_all(kernel.body, block_ops.RING_WAIT):
            set_attribute(wait, "for_wgmma", True)


def _choose_instruction(op: ir.Operation, kernel: Kernel, target: Target) -> tuple[str, str]:
    """Also says why a faster one is not open."""
    lhs, rhs = map(type_of, Multiply(op).factors)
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
    return instruction.name, reason


def _widened(op: ir.Operation, side: int) -> ir.Value:
    value, element = op.operands[side], type_of(op.result).element
    if element.is_float:
        return to_float(value, element)
    unsigned = attributes_of(op)[("unsigned_lhs", "unsigned_rhs")[side]]
    return tile.EXTI(value, result=type_of(value).with_element(element), unsigned=unsigned)


def _stays_in_registers(op: ir.Operation, instruction: str) -> bool:
    """Whether the left operand is computed afresh for the multiply, in a layout that suits it."""
    lhs = op.operands[0]
    if follows_a_multiply(Multiply(op)):
        # Only with 16-bit elements is an accumulator's layout also an operand's.
        return instruction != "fma" and type_of(lhs).element.bytes == 2
    source = producer(lhs)
    if instruction != "wgmma" or source is None or source.block != op.block:
        return False
    is_converted = source.name in OPS and OPS[source.name].elementwise
    row_bytes = type_of(lhs).shape[-1] * type_of(lhs).element.bytes
    is_small = row_bytes <= _MOST_HELD_ROW_BYTES and type_of(lhs).shape[-2] <= 128
    sources = since_multiplies(lhs)
    from_ring = any(block_ops.LOAD_SHARED.defines(value) for value in sources)
    return is_converted and is_small and from_ring


def _relabelled(layout: SharedLayout, steps: list[ir.Operation]) -> SharedLayout:
    for op in steps:
        if OPS[op.name] is tile.PERMUTE:
            order = attributes_of(op)["permutation"]
            images = permutation_images(type_of(op.operands[0]).shape, order)
            layout = SharedLayout(tuple(apply(images, basis) for basis in layout.offsets))
    return layout


def _suits(layout: SharedLayout, operand: ir.Value, side: int, instruction: str) -> bool:
    kind = type_of(operand)
    _, rows, columns = matrix.matrix_bits(kind.shape)
    outer, depth = (columns, rows) if side else (rows, columns)
    if instruction == "wgmma":
        return matrix.descriptor(layout, outer, depth, kind.element.bytes) is not None
    # `ldmatrix` transposes only 16-bit elements, and reading bytes one by one is far slower.
    return kind.element.bytes > 1 or layout.offsets[:1] == depth[:1]


class _Stager:
    def __init__(self, kernel: Kernel) -> None:
        self._staged: dict[tuple[ir.Value, SharedLayout], ir.Value] = {}
        self._releases: dict[ir.Value, ir.Operation] = {}
        acquired: dict[ir.Value, ir.Value] = {}
        for op in find_all(kernel.body, block_ops.RING_ACQUIRE, block_ops.RING_RELEASE):
            if op.results:
                acquired[op.operands[0]] = op.result
            else:
                self._releases[acquired[op.operands[0]]] = op

    def buffer_for(
        self, op: ir.Operation, operand: ir.Value, side: int, instruction: str
    ) -> ir.Value:
        root, steps = before_relabels(operand)
        kind, source = type_of(root), producer(root)
        layout = None
        if source is not None and OPS.get(source.name) is block_ops.LOAD_SHARED:
            layout = type_of(source.operands[0]).layout
        elif source is not None and OPS.get(source.name) is tile.LOAD_VIEW:
            axis = MemoryOp(source).unit_axis
            layout = shared.for_operand(
                kind.shape, len(kind.shape) - 1 if axis is None else axis, kind.element.bytes
            )
        if not isinstance(layout, SharedLayout) or not _suits(
            _relabelled(layout, steps), operand, side, instruction
        ):
            return self._stage(
                op, operand, self._fresh_layout(operand, side, instruction), instruction
            )
        in_ring = block_ops.LOAD_SHARED.defines(root)
        buffer = root.owner.operands[0] if in_ring else self._stage(op, root, layout, instruction)
        if not steps:
            return buffer
        with before(op):
            viewed = type_of(operand).with_layout(_relabelled(layout, steps))
            return block_ops.VIEW_SHARED(buffer, result=viewed)

    def hold_until(self, buffer: ir.Value, wait: ir.Operation) -> None:
        if release := self._releases.get(slot_of(buffer)):
            last_use = anchor(wait, release.block)
            if release.is_before_in_block(last_use):
                release.move_after(last_use)

    @staticmethod
    def _fresh_layout(operand: ir.Value, side: int, instruction: str) -> SharedLayout:
        """Row-major if the instruction can read that, else along K."""
        kind, last = type_of(operand), len(type_of(operand).shape) - 1
        layout = shared.for_operand(kind.shape, last, kind.element.bytes)
        if _suits(layout, operand, side, instruction):
            return layout
        return shared.for_operand(kind.shape, last - side, kind.element.bytes)

    def _stage(
        self, op: ir.Operation, value: ir.Value, layout: SharedLayout, instruction: str
    ) -> ir.Value:
        source = producer(value)
        if (value, layout) not in self._staged or source is None:
            with after(source) if source else before(op):
                buffer = block_ops.ALLOCATE(result=type_of(value).with_layout(layout))
                block_ops.STORE_SHARED(buffer, value)
            self._staged[value, layout] = buffer
        buffer = self._staged[value, layout]
        if instruction == "wgmma":
            store = next(user for user in users(buffer) if user.name == "tile.store_shared")
            set_attribute(store, "for_wgmma", True)
        return buffer
