"""How an operand can reach a multiply: where it lies in shared memory, or through registers."""

from collections.abc import Iterable
from dataclasses import dataclass

from mlir import ir

from tilery.compiler.analysis.index_bits import index_bits, operand_images
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.ir.control_flow import ops_before
from tilery.compiler.ir.editing import in_registers
from tilery.compiler.ir.parts import Part
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import (
    FREE_OPS,
    Allocation,
    MemoryOp,
    Multiply,
    indices_of,
    operand,
    source_of,
)
from tilery.compiler.layouts import matrix, shared
from tilery.compiler.layouts.algebra import (
    Bases,
    apply,
    axis_bits,
    by_axis,
    log2,
    offset_of,
    preimage,
)
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target import GROUP_WARPS, Target, registers_at_launch, tuning
from tilery.compiler.target.matrix import INSTRUCTIONS, WGMMA, MatrixInstruction
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, ops_in, producer, users
from tilery.dialect.types import SharedLayout, TileType, type_of

_WITHIN_A_THREAD = (*FREE_OPS, tile.CAT, tile.PACK, tile.UNPACK)


def best_instruction(
    kernel: Kernel, target: Target, lhs: TileType, rhs: TileType
) -> tuple[MatrixInstruction, str]:
    """The fastest that can multiply these, and why the next faster one, if any, cannot."""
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
    return instruction, reason


# In shared memory


def is_readable(buffer: TileType, side: Side, instruction: MatrixInstruction) -> bool:
    """Whether the instruction can take this operand from a buffer with this layout."""
    if instruction is WGMMA:
        return matrix.descriptor(buffer, side) is not None
    # `ldmatrix` transposes only 16-bit elements, and reading bytes one by one is far slower.
    nearest = _shared(buffer).offsets[:1]
    return buffer.element.bytes > 1 or nearest == side.depth(buffer.shape)[:1]


def natural_layout(value: ir.Value) -> SharedLayout:
    """That of the buffer that the tile comes from, or else the one that is cheapest to write."""
    kind = type_of(value)
    if block_ops.LOAD_SHARED.defines(value):
        return _shared(type_of(operand(value.owner, "buffer")))
    axis = _nearest_axis(value)
    last = len(kind.shape) - 1
    return shared.for_operand(kind.shape, last if axis is None else axis, kind.element.bytes)


def _nearest_axis(value: ir.Value) -> int | None:
    """The axis along which the tile, or what it is widened from, is contiguous in memory."""
    if load := MemoryOp.defining(value):
        return load.unit_axis
    op, kind = producer(value), type_of(value)
    read = main_source(value, op.block) if op else None
    # With under two bits for each element, it holds scales rather than the elements.
    if read is None or 4 * type_of(read).bytes < kind.size:
        return None
    bits, nearest = _bits_in(read, value), natural_layout(read).offsets[:1]
    along = by_axis(kind.shape, bits)
    return next((axis for axis, found in enumerate(along) if set(nearest) & set(found)), None)


@dataclass(frozen=True)
class View:
    """A tile as a view of the buffer that holds `root`, or would hold it."""

    root: ir.Value
    type: TileType
    offset: int = 0


def natural_view(value: ir.Value) -> View:
    """Looks through reshapes, transposes and fixed slices."""
    root, steps = before_relabels(value)
    view = View(root, type_of(root).with_layout(natural_layout(root)))
    if part := fixed_slice(root):
        whole = natural_view(source_of(root.owner))
        offset = whole.offset ^ offset_of(_shared(whole.type), part.origin)
        view = View(whole.root, part.type_in(whole.type), offset)
    layout = _shared(view.type)
    for op in steps:
        layout = shared.relabel(layout, operand_images(op)[0])
    return View(view.root, type_of(value).with_layout(layout), view.offset)


def fixed_slice(value: ir.Value) -> Part | None:
    """The part of its source that the tile is, if it is an `extract` at constant indices."""
    if not tile.EXTRACT.defines(value):
        return None
    shape, indices = type_of(source_of(value.owner)).shape, indices_of(value.owner)
    fixed = origin = 0
    for axis, (extent, index) in enumerate(zip(type_of(value).shape, map(constant_value, indices))):
        if index is None:
            return None
        bits = axis_bits(shape, axis)[log2(extent) :]
        fixed, origin = fixed | sum(bits), origin | apply(bits, int(index))
    return Part(fixed, origin)


def _shared(buffer: TileType) -> SharedLayout:
    assert isinstance(buffer.layout, SharedLayout)
    return buffer.layout


# Through registers


def is_local(op: ir.Operation) -> bool:
    """Whether each thread makes its elements of the result from its own of the operands."""
    row = OPS.get(op.name)
    return row is not None and (row.elementwise or row in _WITHIN_A_THREAD)


def only_for(root: ir.Operation, values: Iterable[ir.Value]) -> set[ir.Value]:
    """The tiles of its block that are computed only so that `root` can have these operands."""
    found: set[ir.Value] = set()
    wanted = set(values)

    def serves_root(user: ir.Operation) -> bool:
        return user == root or (is_local(user) and user.result in found)

    for op in reversed(ops_before(root)):
        if len(op.results) != 1 or op.result not in wanted or not in_registers(op.result):
            continue
        if all(map(serves_root, users(op.result))):
            found.add(op.result)
            wanted.update(op.operands if is_local(op) else ())
    return found


def holders(value: ir.Value) -> set[ir.Value]:
    """The tiles whose registers the value's may simply be, itself included."""
    renames = (*_WITHIN_A_THREAD, tile.EXTRACT, tile.BITCAST, tile.ASSUME)
    return backward_slice([value], lambda op: OPS.get(op.name) in renames)


def is_ring_read(value: ir.Value) -> bool:
    """Whether the tile is read from a slot of a ring."""
    if not block_ops.LOAD_SHARED.defines(value):
        return False
    allocation = Allocation.behind(operand(value.owner, "buffer"))
    return allocation is not None and bool(allocation.ring)


def main_source(value: ir.Value, block: ir.Block) -> ir.Value | None:
    """The largest tile from which the block computes the value, if it is read from a ring there."""

    def is_step(op: ir.Operation) -> bool:
        return op.block == block and is_local(op)

    sources = backward_slice([value], is_step)
    products = (op for op in ops_in(block) if Multiply.of(op) or op.name == "tile.mma_wait")
    if any(op.result in sources for op in products):
        return None  # What it reads from a ring only scales or shifts a product.
    made = (result for op in ops_in(block) for result in op.results if result in sources)
    return max(filter(is_ring_read, made), key=lambda read: type_of(read).bytes, default=None)


def is_computed(multiply: Multiply, side: Side) -> bool:
    """Whether each trip computes the operand from what a ring brings."""
    value = multiply.factor(side)
    is_plain = is_ring_read(before_relabels(value)[0])
    return not is_plain and main_source(value, multiply.op.block) is not None


def passes_through_registers(
    multiply: Multiply, side: Side, instruction: MatrixInstruction
) -> bool:
    """Whether each trip has to take the operand out of a ring and into registers."""
    value = multiply.factor(side)
    if main_source(value, multiply.op.block) is None:
        return False
    is_plain = is_ring_read(before_relabels(value)[0])
    return not is_plain or not is_readable(natural_view(value).type, side, instruction)


def left_source(multiply: Multiply) -> matrix.Source | None:
    """Where the rows of a left operand in registers lie in the ring that it is computed from."""
    lhs = multiply.lhs
    read = main_source(lhs, multiply.op.block) if in_registers(lhs) else None
    if read is None:
        return None
    bits, layout, size = _bits_in(read, lhs), natural_layout(read), type_of(read).element.bytes
    shape = type_of(lhs).shape

    def offsets(along: Bases) -> Bases:
        return tuple(offset_of(layout, apply(bits, bit)) * size for bit in along)

    lanes = matrix.fragment_lanes((), Side.LEFT.depth(shape), matrix.in_word(type_of(lhs)))
    return matrix.Source(size, offsets(Side.LEFT.outer(shape)), offsets(lanes[:2]))


def _bits_in(source: ir.Value, value: ir.Value) -> Bases:
    """For each bit of the value's index, the bit of the source's that it comes from, or 0."""
    found, pending = {value: index_bits(value)}, [value]
    for reached in pending:
        op = producer(reached)
        if op is None or not is_local(op):
            continue
        for earlier, images in zip(op.operands, operand_images(op)):
            if earlier not in found:
                found[earlier] = tuple(preimage(images, bit) for bit in found[reached])
                pending.append(earlier)
    return found[source]
