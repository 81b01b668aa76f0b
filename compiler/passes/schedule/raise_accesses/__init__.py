"""`raise-accesses`: turn a box of pointers into a view, so that the copy engine can move it.

Before:  %t = load_ptr (%p + %rows * %n + %columns), (%rows < %m & %columns < %n)
After:   %v = make_tensor_view (%p + %row * %n + %column), min(%m - %row, M), min(%n - %column, N)
         %t = load_view %v, 0, 0

The view starts at the tile's first element, and counts in 64 bits from there. Offsets that were
`i32` differ from that only if they overflow between two elements that are accessed, which then lie
over 2^31 elements apart. A check reports that.
"""

from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Memory, boxes
from tilery.compiler.analysis.accesses import adds_vectors, describe
from tilery.compiler.ir.addressing import less, resized, splat
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.compiler.layouts.algebra import long_axes
from tilery.compiler.passes.schedule.raise_accesses.ramps import Ramp, Ramps, view_strides
from tilery.compiler.passes.simplify import hoist_invariants, simplify
from tilery.compiler.target import Target, tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import is_zero

_I32_END = 1 << I32.bits - 1


def raise_accesses(kernel: Kernel, target: Target) -> None:
    """Only in kernels that multiply, since no others use the copy engine."""
    if not target.has_tma or target.is_bare or not Multiply.all_in(kernel.body):
        return
    accesses = MemoryOp.all_in(kernel.body, tile.LOAD_PTR, tile.STORE_PTR)
    if candidates := list(filter(_is_candidate, accesses)):
        _raise_all(kernel, candidates)
        simplify(kernel)
        hoist_invariants(kernel)


def raise_updates(kernel: Kernel) -> None:
    """`raise-updates`: the same for atomic adds of floats, where `store-async` can send them."""
    if not Decisions(kernel).stores_in_bulk:
        return
    updates = MemoryOp.all_in(kernel.body, tile.ATOMIC_RMW)
    if candidates := list(filter(_is_bulk_update, updates)):
        _raise_all(kernel, candidates)
        remove_dead_code(kernel)


def _raise_all(kernel: Kernel, candidates: list[MemoryOp]) -> None:
    memory = Memory(kernel)
    raised = []
    for access in candidates:
        with before(access.op):
            raised.append(_raise(memory, access))
    for access, results in zip(candidates, raised):
        if isinstance(results, str):
            notes.refuse(access.op, "access", "not treated as a view", results)
        else:
            notes.record(access.op, "access", "its pointers form a box, so it is treated as a view")
            replace(access.op, *results)


def _is_candidate(access: MemoryOp) -> bool:
    is_large = access.type.bytes >= tuning.SMALLEST_OPERAND_BYTES and access.type.element.bits >= 8
    return is_large and not access.is_ordered and (access.writes or is_zero(access.fill))


def _is_bulk_update(update: MemoryOp) -> bool:
    attributes = attributes_of(update.op)
    is_plain = attributes["scope"] != "system" and not attributes["fences_aliases"]
    is_large = update.type.bytes >= tuning.SMALLEST_BULK_STORE_BYTES
    return is_plain and is_large and adds_vectors(update)


def _raise(memory: Memory, access: MemoryOp) -> list[ir.Value] | str:
    """The results of the same access through a view, or why the copy engine can reach none."""
    shape, facts = access.type.shape, memory.facts
    ramps = Ramps(facts, access.type.element.bytes)
    pointers, mask = ramps[access.pointers], ramps[access.mask]
    if pointers is None or mask is None or len(pointers.axes) < len(long_axes(shape)):
        return "its pointers and mask are not known to form a box"
    if (strides := view_strides(facts, pointers, shape)) is None:
        return "its strides are not known to be positive, with one of them 1"
    extents = [mask.axes[axis] if axis in mask.axes else i32(n) for axis, n in enumerate(shape)]
    first = min(pointers.axes)
    extents[first] = tile.SELECT(mask.origin, extents[first], i32(0))
    view, corner = tile.MAKE_TENSOR_VIEW(pointers.origin, *extents, *strides), [i32(0)] * len(shape)
    # A load tells what the copy engine can do for a store too, and is dropped if it is unused.
    load = MemoryOp(tile.LOAD_VIEW(view, *corner, result=access.type).owner)
    if reason := boxes.route(memory, view, describe(load, facts)).obstacle:
        return reason
    for narrow in pointers.widened:
        tile.ASSERT(_fits(narrow, extents), message="pointer offsets overflow `i32`")
    if not access.writes:
        return [load.result]
    if access.mode:
        block_ops.UPDATE_VIEW(view, access.value, *corner, mode=access.mode)
    else:
        tile.STORE_VIEW(view, access.value, *corner)
    return []


def _fits(offsets: Ramp, extents: list[ir.Value]) -> ir.Value:
    """Whether the offsets stay in `i32` over these extents. They only rise."""
    last = resized(offsets.origin, I64)
    for axis, step in offsets.axes.items():
        steps = resized(tile.SUBI(extents[axis], i32(1)), I64)
        last = tile.ADDI(last, tile.MULI(steps, resized(step, I64)))
    is_empty = (less(extent, i32(1)) for extent in extents)
    return reduce(tile.ORI, is_empty, less(last, splat(_I32_END, last)))
