"""Moves the borders between a matrix kernel's blocks, as `pack`, `columns` and `rows` ask.

A launch sets those by its grid, so the stated tile need not be the one that the hardware runs.
"""

from collections.abc import Sequence

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.analysis.resources import held_words
from tilery.compiler.ir.rebuild import CannotRebuild
from tilery.compiler.ir.settings import Decisions, Options, target_of
from tilery.compiler.ir.transposes import carry_transposed, swap_operands
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.compiler.passes.resize.pack.joining import JoinBuilder, Neighbours
from tilery.compiler.passes.resize.pack.narrowing import narrow_blocks
from tilery.compiler.passes.resize.pack.variation import Variation
from tilery.compiler.passes.simplify import simplify
from tilery.compiler.target import tuning
from tilery.dialect.contract.demands import PADDING_STEP
from tilery.dialect.kernel import Kernel
from tilery.dialect.types import type_of
from tilery.dialect.verifier import error_at


def resize_product(kernel: Kernel, pack: Sequence[int]) -> None:
    """`pack` allows pairs along the grid axes where it is above 1. `columns` overrides it, and
    `rows` both."""
    (multiply, *others), options = Multiply.all_in(kernel.body), Options(kernel)
    option, columns = ("rows", options.rows) if options.rows else ("columns", options.columns)
    stated = type_of(multiply.result).shape[-2 if options.rows else -1]
    if columns is not None and (not isinstance(columns, int) or columns % PADDING_STEP):
        message = f"`{option}` is {columns!r}, not a multiple of {PADDING_STEP}"
        raise error_at(kernel.op, "E0811", message)
    joins = not columns or columns > stated
    reason = "the kernel has several multiplies" if others else _obstacle(kernel, multiply, joins)
    if columns and not target_of(kernel).has_wgmma:
        reason = "only `wgmma` can leave columns out"
    if reason:
        notes.refuse(multiply.op, "pack", "blocks keep their stated tile", reason)
        return
    if options.rows:
        swap_operands(multiply)
        simplify(kernel)
        carry_transposed(kernel)
        simplify(kernel)
    # That may have shown the loop never to run.
    for multiply in Multiply.all_in(kernel.body):
        _resize(kernel, multiply, pack, columns, option)


def _resize(
    kernel: Kernel, multiply: Multiply, pack: Sequence[int], columns: int | None, option: str
) -> None:
    *_, rows, stated = type_of(multiply.result).shape
    joins, variation = not columns or columns > stated, Variation(kernel)
    wanted = variation.of(multiply.rhs) if columns else variation.of(*multiply.factors)
    allowed = [axis for axis in sorted(wanted) if columns or pack[axis] > 1]
    found = list(filter(None, (_neighbours(kernel, variation, axis) for axis in allowed)))
    if not found:
        return
    # Towards a square, and from there towards the widest instruction.
    best = max(found, key=lambda each: (multiply.rhs in each.axes) == (stated <= rows))
    decided, axis, name = Decisions(kernel), best.grid_axis, "xyz"[best.grid_axis]
    if joins:
        JoinBuilder(best).rebuild()
        decided.packed = tuple(2 if k == axis else 1 for k in range(3))
        notes.record(kernel.op, "pack", f"each thread block runs 2 blocks: 2 along {name}")
    if columns and columns < stated << joins:
        narrow_blocks(Neighbours(kernel, Variation(kernel), axis) if joins else best, columns)
        decided.narrowed = axis, columns, stated
        notes.record(kernel.op, "pack", f"each thread block makes {columns} {option}, along {name}")
    simplify(kernel)


def _neighbours(kernel: Kernel, variation: Variation, axis: int) -> Neighbours | None:
    try:
        return Neighbours(kernel, variation, axis)
    except CannotRebuild as obstacle:
        what = f"blocks are not joined along {'xyz'[axis]}"
        notes.refuse(obstacle.op, "pack", what, str(obstacle))
        return None


def _obstacle(kernel: Kernel, multiply: Multiply, joins: bool) -> str | None:
    smaller, larger = sorted(type_of(factor).bytes for factor in multiply.factors)
    if joins and 2 * held_words(multiply.result) > tuning.TILE_WORDS:
        return "a pair's accumulator would not fit in registers"
    if joins and 2 * smaller + larger > tuning.MOST_JOINED_STAGE_BYTES:
        return "too few stages of a pair's operands would fit in shared memory"
    loads = filter(None, (MemoryOp.defining(before_relabels(f)[0]) for f in multiply.factors))
    limits = (describe(load, Facts(kernel)).limit for load in loads)
    # Narrow loads go through registers, which a larger accumulator would leave too few of.
    return next(filter(None, limits), None)
