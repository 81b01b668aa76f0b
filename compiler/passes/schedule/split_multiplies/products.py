"""Cuts a product from zero into parts, where it would not fit beside what it is added to.

Before:  %p = mma_wait (mma_start %a, %b, %zero)          : tile<128x256xf32>
         %c = addf %acc, (mulf %p, %scale)
After:   %p0 = mma_wait (mma_start %a, (left half of %b), %zero)
         %c0 = addf (left half of %acc), (mulf %p0, (left half of %scale))
         keep_order
         ... the same for the right halves ...
         %c = cat %c0, %c1

The parts are as large as the registers allow. One warpgroup's adds run under another's part.
"""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.index_bits import index_bits, operand_images
from tilery.compiler.analysis.multiplies import hold_until
from tilery.compiler.analysis.operands import is_local, only_for
from tilery.compiler.analysis.resources import register_budget, tile_registers
from tilery.compiler.ir.control_flow import ops_after
from tilery.compiler.ir.editing import before, in_registers, layout_of
from tilery.compiler.ir.parts import Part, join
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import LOADS, RELABELS, Multiply
from tilery.compiler.layouts.algebra import Bases, apply, log2
from tilery.compiler.layouts.matrix import Side, carry_over
from tilery.compiler.passes.schedule.split_multiplies.pieces import Pieces
from tilery.compiler.target import tuning
from tilery.compiler.target.matrix import WGMMA
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import effects, only_user
from tilery.dialect.types import type_of

_HARMLESS = (*LOADS, block_ops.LOAD_SHARED, block_ops.RING_ACQUIRE, block_ops.RING_RELEASE)
"""Ops with effects that a multiply may move past, since they leave its buffers as they are."""


@dataclass(frozen=True)
class _Sum:
    """Where a product meets another tile of its size."""

    op: ir.Operation
    images: Bases
    """Where each bit of the product's index is in that of the op's result."""


def split_product(kernel: Kernel, multiply: Multiply) -> bool:
    """Returns whether it did."""
    wait = only_user(multiply.result)
    if wait is None or not multiply.starts_at_zero or not (total := _find_sum(wait.result)):
        return False
    bits = _choose_bits(kernel, multiply)
    if not bits:
        return False
    passed = ops_after(wait, until=total.op)
    if any(effects(op) and OPS.get(op.name) not in _HARMLESS for op in passed):
        why = "other work lies between the product and its sum"
        notes.refuse(multiply.op, "multiply", "held whole beside the accumulator", why)
        return False
    notes.record(multiply.op, "multiply", f"in {1 << len(bits)} parts, to fit beside the sum")
    _rewrite(multiply, wait, total, bits)
    return True


def _find_sum(product: ir.Value) -> _Sum | None:
    """Follows the product through ops that have nothing else of its size."""
    value, images = product, index_bits(product)
    while (op := only_user(value)) and op.block == product.owner.operation.block and op.name in OPS:
        if OPS[op.name] in RELABELS:
            (moves,) = operand_images(op)
            images = tuple(apply(moves, image) for image in images)
        elif not OPS[op.name].elementwise:
            return None
        elif any(_takes_registers(other) for other in op.operands if other != value):
            return _Sum(op, images)
        value = op.result
    return None


def _takes_registers(value: ir.Value) -> bool:
    """Whether the tile needs a source of its own size, rather than only broadcasts."""
    size = type_of(value).size

    def is_computed(op: ir.Operation) -> bool:
        return is_local(op) and not tile.CAT.matches(op) and type_of(op.result).size == size

    whole = (each for each in backward_slice([value], is_computed) if type_of(each).size == size)
    return any(not isinstance(each, ir.OpResult) or not is_computed(each.owner) for each in whole)


def _choose_bits(kernel: Kernel, multiply: Multiply) -> Bases:
    """The fewest bits of the product's index that, once fixed, leave a part that fits."""
    shape, registers = type_of(multiply.result).shape, layout_of(multiply.result).registers
    whole, is_wgmma = tile_registers(multiply.result), multiply.instruction is WGMMA
    lhs = tile_registers(multiply.lhs) if in_registers(multiply.lhs) else 0
    fragments = 0 if is_wgmma else tuning.FRAGMENT_REGISTERS
    room = register_budget(kernel) - tuning.LOOP_SCALAR_REGISTERS - whole - fragments
    least_columns = tuning.LEAST_PART_COLUMNS if is_wgmma else multiply.instruction.columns
    held_rows = [bit for bit in Side.LEFT.outer(shape) if bit in registers]
    one_instruction = (*held_rows[:1], *Side.RIGHT.outer(shape)[: log2(least_columns)])
    spare = [bit for bit in registers if bit not in one_instruction]
    bits: Bases = ()
    while spare and (whole >> len(bits)) + lhs > room:
        bits = (spare.pop(), *bits)
        lhs //= 2 if bits[0] in held_rows else 1
    return bits


def _rewrite(multiply: Multiply, wait: ir.Operation, total: _Sum, bits: Bases) -> None:
    result, shape = total.op.result, type_of(multiply.result).shape
    feeding = only_for(total.op, total.op.operands) | only_for(multiply.op, [multiply.lhs])
    pieces = Pieces({result} | feeding)
    sums: dict[int, ir.Value] = {}

    def factor(side: Side, part: Part) -> ir.Value:
        value = multiply.factor(side)
        masks = carry_over((part.fixed, part.origin), shape, type_of(value).shape, side)
        return pieces.of(value, Part(*masks))

    with before(total.op):
        for part in Part.each(bits):
            if sums:
                # Left alone, `ptxas` starts this part early, and spills to make room for it.
                block_ops.KEEP_ORDER()
            with multiply.op.location:
                zero = pieces.of(multiply.acc, part)
                started = multiply.like(factor(Side.LEFT, part), factor(Side.RIGHT, part), zero)
                moved = Part(apply(total.images, part.fixed), apply(total.images, part.origin))
                pieces.read_for(result, moved)
                product = block_ops.MMA_WAIT(started, result=type_of(started))
            pieces.made[wait.result, part] = product
            sums[moved.origin] = pieces.of(result, moved)
        joined = join([sums[origin] for origin in sorted(sums)], moved.fixed, type_of(result))
    for buffer in multiply.factors:
        hold_until(buffer, product.owner.operation)
    for slot in pieces.slots:
        hold_until(slot, joined.owner.operation)
    result.replace_all_uses_with(joined)
    # What is left of the old sum is dead, but a multiply counts as an effect.
    wait.result.replace_all_uses_with(multiply.acc)
    wait.erase()
    multiply.op.erase()
