"""Moves the borders between a matrix kernel's blocks, as `pack`, `columns` and `rows` ask.

A launch sets those by its grid, so the stated tile need not be the one that the hardware runs.
"""

from collections.abc import Iterable, Sequence
from fractions import Fraction

from mlir import ir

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
from tilery.dialect.types import is_power_of_two, type_of
from tilery.dialect.verifier import error_at


def resize_product(kernel: Kernel, pack: Sequence[int]) -> None:
    """`pack` allows a pair along one of the grid axes where it is above 1. `rows` and `columns`
    override it."""
    (multiply, *others), (rows, columns) = Multiply.all_in(kernel.body), _asked_sides(kernel)
    reason = "the kernel has several multiplies" if others else _load_obstacle(kernel, multiply)
    if (rows or columns) and not target_of(kernel).has_wgmma:
        reason = "only `wgmma` can leave columns out"
    if reason:
        notes.refuse(multiply.op, "pack", "blocks keep their stated tile", reason)
        return
    if not (rows or columns):
        _join_either(kernel, multiply, pack)
        return
    name = "columns"
    if rows and not (columns and is_power_of_two(rows)):
        name, rows, columns = "rows", columns, rows
        swap_operands(multiply)
        simplify(kernel)
        carry_transposed(kernel)
        simplify(kernel)
    # Simplifying may show the loop never to run.
    for multiply in Multiply.all_in(kernel.body):
        _set_columns(kernel, multiply, columns, name)
    for multiply in Multiply.all_in(kernel.body):
        stated = type_of(multiply.result).shape[-2]
        if 0 < rows < stated:
            what = f"blocks keep their stated {'columns' if name == 'rows' else 'rows'}"
            notes.refuse(multiply.op, "pack", what, "only one side of a block can be narrowed")
        elif rows > stated:
            for neighbours in _sharing(kernel, multiply.rhs, multiply.lhs):
                _join(neighbours, multiply, Decisions(kernel).made_share)
    simplify(kernel)


def _asked_sides(kernel: Kernel) -> tuple[int, int]:
    """`rows` and `columns`, or 0."""
    asked = {"rows": Options(kernel).rows or 0, "columns": Options(kernel).columns or 0}
    for name, size in asked.items():
        if not isinstance(size, int) or size % PADDING_STEP:
            message = f"`{name}` is {size!r}, not a multiple of {PADDING_STEP}"
            raise error_at(kernel.op, "E0811", message)
    if all(asked.values()) and not any(map(is_power_of_two, asked.values())):
        raise error_at(kernel.op, "E0811", "neither `rows` nor `columns` is a power of two")
    return asked["rows"], asked["columns"]


def _join_either(kernel: Kernel, multiply: Multiply, pack: Sequence[int]) -> None:
    """Towards a square, and from there towards the widest instruction."""
    (*_, rows, columns), variation = type_of(multiply.result).shape, Variation(kernel)
    allowed = (axis for axis in variation.of(*multiply.factors) if pack[axis] > 1)
    if found := _neighbours(kernel, variation, allowed):
        best = max(found, key=lambda each: (multiply.rhs in each.axes) == (columns <= rows))
        _join(best, multiply, Fraction(1))
        simplify(kernel)


def _set_columns(kernel: Kernel, multiply: Multiply, columns: int, name: str) -> None:
    """`name` is what the columns are in the kernel as it was written."""
    stated = type_of(multiply.result).shape[-1]
    for neighbours in _sharing(kernel, multiply.lhs, multiply.rhs):
        axis, width = neighbours.grid_axis, stated if columns <= stated else 2 * stated
        share = Fraction(min(columns, width), width)
        if width > stated and not _join(neighbours, multiply, share):
            return
        if share < 1:
            if width > stated:  # Joining has rebuilt the kernel.
                neighbours = Neighbours(kernel, Variation(kernel), axis)
            narrow_blocks(neighbours, columns)
            Decisions(kernel).narrowed = axis, columns, stated
            text = f"each thread block makes {columns} {name}, along {'xyz'[axis]}"
            notes.record(kernel.op, "pack", text)


def _join(neighbours: Neighbours, multiply: Multiply, share: Fraction) -> bool:
    """False if a pair would not fit, even with only this share of its columns."""
    kernel, axis = neighbours.kernel, neighbours.grid_axis
    left, right = (type_of(f).bytes << (f in neighbours.axes) for f in multiply.factors)
    if 2 * held_words(multiply.result) * share > tuning.MOST_JOINED_WORDS:
        reason = "a pair's accumulator would not fit in registers"
    elif left + right * share > tuning.MOST_JOINED_STAGE_BYTES:
        reason = "too few stages of a pair's operands would fit in shared memory"
    else:
        JoinBuilder(neighbours).rebuild()
        decided = Decisions(kernel)
        decided.packed = tuple(2 if k == axis else n for k, n in enumerate(decided.packed))
        notes.record(kernel.op, "pack", f"each thread block runs 2 blocks: 2 along {'xyz'[axis]}")
        return True
    notes.refuse(multiply.op, "pack", f"blocks are not joined along {'xyz'[axis]}", reason)
    return False


def _sharing(kernel: Kernel, common: ir.Value, own: ir.Value) -> list[Neighbours]:
    """The neighbours, if there are any, that have one factor in common and not the other."""
    variation = Variation(kernel)
    return _neighbours(kernel, variation, variation.of(own) - variation.of(common))[:1]


def _neighbours(kernel: Kernel, variation: Variation, axes: Iterable[int]) -> list[Neighbours]:
    found = []
    for axis in sorted(axes):
        try:
            found.append(Neighbours(kernel, variation, axis))
        except CannotRebuild as obstacle:
            what = f"blocks are not joined along {'xyz'[axis]}"
            notes.refuse(obstacle.op, "pack", what, str(obstacle))
    return found


def _load_obstacle(kernel: Kernel, multiply: Multiply) -> str | None:
    """Narrow loads go through registers, which a larger accumulator would leave too few of."""
    loads = filter(None, (MemoryOp.defining(before_relabels(f)[0]) for f in multiply.factors))
    return next(filter(None, (describe(load, Facts(kernel)).limit for load in loads)), None)
