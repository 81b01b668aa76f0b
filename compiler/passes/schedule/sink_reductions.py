"""Takes the cross-lane part of a running row sum out of a matrix loop.

Four lanes share each row of a tensor-core accumulator, and summing across them takes shuffles.
If nothing in the loop reads the running sum, each lane can keep its own until the loop ends.

Before:  for .. { total = total * decay + sum(x, last axis) }
After:   for .. { parts = parts * decay + sum(x as [.., N/8, 4, 2], over the N/8 and the 2) }
         total = sum(parts, last axis)

That reorders the kernel's own `+` and `*`, so it is done only where no term is negative and the
decay is at most 1. Nothing can then cancel, and the result moves only by rounding.
"""

from typing import NamedTuple

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import matrix_loops
from tilery.compiler.analysis.signs import NeverNegative, is_fraction
from tilery.compiler.ir.addressing import is_at
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.views import operand, source_of
from tilery.dialect import builder, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, only_user, users
from tilery.dialect.types import TileType, to_mlir, type_of

_LANES = 4
_NEIGHBOURS = 2
"""Adjacent columns that one lane holds."""


class _RunningSum(NamedTuple):
    update: ir.Operation
    reduction: ir.Operation
    decay: ir.Value | None
    is_fused: bool


def sink_reductions(kernel: Kernel) -> None:
    """Rewrites each running sum of a matrix loop whose terms cannot cancel."""
    changed = False
    for loop in map(ForLoop, matrix_loops(kernel)):
        for place in range(len(loop.results)):
            found = _running_sum(loop, place)
            if found and not _is_stable(loop.initial[place], found):
                why = "a term may be negative, or the decay over 1"
                notes.refuse(found.reduction, "reduction", "lanes add up on every trip", why)
            elif found:
                notes.record(found.reduction, "reduction", "lanes add up their sums after the loop")
                _sink(loop, place, found)
                changed = True
    if changed:
        remove_dead_code(kernel)


def _is_stable(initial: ir.Value, found: _RunningSum) -> bool:
    never_negative = NeverNegative()
    if found.decay is not None and not is_fraction(found.decay):
        return False
    return never_negative[initial] and never_negative[source_of(found.reduction)]


def _plain_user(value: ir.Value, body: ir.Block) -> ir.Operation | None:
    """None unless it is directly in the loop, and does not ask for special rounding."""
    user = only_user(value)
    if user is None or user.block != body:
        return None
    return None if "rounding" in user.attributes or "ftz" in user.attributes else user


def _other(op: ir.Operation, value: ir.Value) -> ir.Value:
    lhs, rhs = operand(op, "lhs"), operand(op, "rhs")
    return rhs if lhs == value else lhs


def _running_sum(loop: ForLoop, place: int) -> _RunningSum | None:
    body = loop.body
    total, following = loop.carried[place], loop.yielded[place]
    update, decay = _plain_user(total, body), None
    if update is not None and update.name == "tile.mulf":
        total, decay = update.result, _other(update, total)
        update = _plain_user(total, body)
    if update is None or list(update.results) != [following] or len(users(following)) > 1:
        return None
    if update.name == "tile.addf":
        added = _other(update, total)
    elif update.name == "tile.fma" and decay is None and operand(update, "addend") != total:
        added, decay = operand(update, "addend"), _other(update, total)
    else:
        return None
    if tile.RESHAPE.defines(added) and _plain_user(added, body):
        added = source_of(added.owner)
    if not tile.REDUCE.defines(added) or not _plain_user(added, body) or type_of(added).layout:
        return None
    reduction = added.owner.operation
    attributes, shape = attributes_of(reduction), type_of(source_of(reduction)).shape
    sums_rows = attributes["combiner"] == "addf" and attributes["axis"] == len(shape) - 1
    if not sums_rows or shape[-1] < _LANES * _NEIGHBOURS or reduction.block != body:
        return None
    return _RunningSum(update, reduction, decay, update.name == "tile.fma")


def _sink(loop: ForLoop, place: int, found: _RunningSum) -> None:
    source = source_of(found.reduction)
    *rows, columns = type_of(source).shape
    result, carried = loop.results[place], loop.carried[place]
    shape, parts = type_of(result).shape, type_of(result).with_shape((*rows, _LANES))
    with ir.InsertionPoint(loop.op), found.update.location:
        loop.set_initial(place, _in_first_column(loop.initial[place], parts))
    result.set_type(to_mlir(parts))
    carried.set_type(to_mlir(parts))

    with before(found.reduction):
        groups = columns // (_LANES * _NEIGHBOURS)
        added = builder.reshape(source, (*rows, groups, _LANES, _NEIGHBOURS))
        added = _sum(_sum(added, len(rows) + 2), len(rows))
    with before(found.update):
        if found.decay is None:
            updated = tile.ADDF(carried, added)
        elif found.is_fused:
            updated = tile.FMA(carried, _across(found.decay, parts), added)
        else:
            updated = tile.ADDF(tile.MULF(carried, _across(found.decay, parts)), added)
    loop.set_yielded(place, updated)

    with ir.InsertionPoint.after(loop.op), found.reduction.location:
        total = _sum(result, len(rows))
        result.replace_all_uses_except(builder.reshape(total, shape), total.owner.operation)


def _sum(value: ir.Value, axis: int) -> ir.Value:
    return tile.REDUCE(value, axis=axis, combiner="addf")


def _across(value: ir.Value, parts: TileType) -> ir.Value:
    return builder.broadcast(builder.reshape(value, (*parts.shape[:-1], 1)), parts.shape)


def _in_first_column(initial: ir.Value, parts: TileType) -> ir.Value:
    """The other columns are -0.0, which changes no sum."""
    if (number := constant_value(initial)) is not None and number == 0:
        return builder.constant(number, parts)
    is_first = is_at(builder.i32(0), parts.shape, len(parts.shape) - 1)
    return tile.SELECT(is_first, _across(initial, parts), builder.constant(-0.0, parts))
