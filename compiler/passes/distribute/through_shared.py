"""`convert-through-shared`: route through shared memory whatever has to cross warps.

That is a layout conversion that shuffles cannot do; the result of an atomic access, which only one
of each set of replicas performs; and a tile to be printed.
"""

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.resources import exchange_bytes
from tilery.compiler.ir.editing import (
    after,
    before,
    in_new_buffer,
    layout_of,
    replace,
    reshaped,
)
from tilery.compiler.ir.parts import Part, join, take
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import (
    ATOMICS,
    LOADS,
    MemoryOp,
    operand,
    set_operand,
    source_of,
)
from tilery.compiler.layouts import algebra, shared
from tilery.compiler.layouts.relations import movement
from tilery.dialect import block_ops, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, is_unused
from tilery.dialect.types import Layout, type_of


def convert_through_shared(kernel: Kernel) -> None:
    """Adds the buffers; `allocate-shared` places them."""
    most = exchange_bytes(has_producer=Decisions(kernel).producer_warps > 0)
    for op in find_all(kernel.body, block_ops.CONVERT_LAYOUT):
        source, target = source_of(op), layout_of(op.result)
        plan = movement(layout_of(source), target)
        way = "shared memory" if plan is None else "shuffles" if plan.shuffles else "registers"
        notes.record(op, "conversion", f"{type_of(source)} changes layout through {way}")
        if plan is None:
            with before(op):
                result = _in_rounds(source, target, most)
            replace(op, result)
    for access in MemoryOp.all_in(kernel.body, *LOADS, *ATOMICS):
        if (access.row in ATOMICS or access.is_ordered) and not is_unused(access.result):
            _share_with_replicas(access.op, Decisions(kernel).compute_warps)
    for op in find_all(kernel.body, tile.FORMAT):
        printed = operand(op, "value")
        if (kind := type_of(printed)).shape:
            with before(op):
                set_operand(op, "value", in_new_buffer(printed, shared.row_major(kind.size)))


def _round_trip(value: ir.Value, target: Layout) -> ir.Value:
    kind = type_of(value)
    swizzle = shared.for_conversion(layout_of(value), target, kind.element.bytes)
    return block_ops.LOAD_SHARED(in_new_buffer(value, swizzle), result=kind.with_layout(target))


def _in_rounds(value: ir.Value, target: Layout, most: int) -> ir.Value:
    """Halves the tile along a bit that both layouts keep in registers, until it is small."""
    kind, source = type_of(value), layout_of(value)
    common = [bit for bit in source.registers if bit in target.registers]
    if kind.bytes <= most or not common:
        return _round_trip(value, target)
    bit = common[-1]
    halves = (take(value, half) for half in Part.each((bit,)))
    moved = [_in_rounds(half, algebra.without(target, bit), most) for half in halves]
    return join(moved, bit, kind.with_layout(target))


def _share_with_replicas(op: ir.Operation, warps: int) -> None:
    kind = type_of(op.result)
    layout = kind.layout if isinstance(kind.layout, Layout) else algebra.replicated(1, warps)
    if not algebra.has_replicas(layout):
        return
    uses = [(use.owner.operation, use.operand_number) for use in op.result.uses]
    with after(op):
        everywhere = _round_trip(reshaped(op.result, kind.shape or (1,), layout), layout)
        everywhere = reshaped(everywhere, kind.shape, layout)
    for user, position in uses:
        user.operands[position] = everywhere
