"""Takes the cross-lane part of a running row sum out of a matrix loop.

Four lanes share each row of a tensor-core accumulator, and summing across them takes shuffles.
If nothing in the loop reads the running sum, each lane can keep its own until the loop ends.

Before:  for .. { total = total * decay + sum(x, last axis) }
After:   for .. { parts = parts * decay + sum(x as [.., N/8, 4, 2], over the N/8 and the 2) }
         total = sum(parts, last axis)

Like any choice of order in a reduction, this changes the rounding.
"""

from typing import NamedTuple

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.matrix_loops import matrix_loops
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.dialect import builder, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, only_user, terminator, users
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
    changed = False
    for loop in matrix_loops(kernel):
        for place in range(len(loop.results)):
            if found := _running_sum(loop, place):
                notes.record(found.reduction, "reduction", "lanes add up their sums after the loop")
                _sink(loop, place, found)
                changed = True
    if changed:
        remove_dead_code(kernel)


def _plain_user(value: ir.Value, body: ir.Block) -> ir.Operation | None:
    """None unless it is directly in the loop, and does not ask for special rounding."""
    user = only_user(value)
    if user is None or user.block != body:
        return None
    return None if "rounding" in user.attributes or "ftz" in user.attributes else user


def _other(op: ir.Operation, value: ir.Value) -> ir.Value:
    return op.operands[op.operands[0] == value]


def _running_sum(loop: ir.Operation, place: int) -> _RunningSum | None:
    body = builder.body_of(loop)
    total, following = body.arguments[place + 1], terminator(body).operands[place]
    update, decay = _plain_user(total, body), None
    if update is not None and update.name == "tile.mulf":
        total, decay = update.result, _other(update, total)
        update = _plain_user(total, body)
    if update is None or list(update.results) != [following] or len(users(following)) > 1:
        return None
    if update.name == "tile.addf":
        added = _other(update, total)
    elif update.name == "tile.fma" and decay is None and update.operands[2] != total:
        added, decay = update.operands[2], _other(update, total)
    else:
        return None
    if tile.RESHAPE.defines(added) and _plain_user(added, body):
        added = added.owner.operands[0]
    if not tile.REDUCE.defines(added) or not _plain_user(added, body) or type_of(added).layout:
        return None
    reduction = added.owner.operation
    attributes, shape = attributes_of(reduction), type_of(reduction.operands[0]).shape
    sums_rows = attributes["combiner"] == "addf" and attributes["axis"] == len(shape) - 1
    if not sums_rows or shape[-1] < _LANES * _NEIGHBOURS or reduction.block != body:
        return None
    return _RunningSum(update, reduction, decay, update.name == "tile.fma")


def _sink(loop: ir.Operation, place: int, found: _RunningSum) -> None:
    body, source = builder.body_of(loop), found.reduction.operands[0]
    *rows, columns = type_of(source).shape
    result, carried = loop.results[place], body.arguments[place + 1]
    shape, parts = type_of(result).shape, type_of(result).with_shape((*rows, _LANES))
    with ir.InsertionPoint(loop), found.update.location:
        loop.operands[3 + place] = _in_first_column(loop.operands[3 + place], parts)
    result.set_type(to_mlir(parts))
    carried.set_type(to_mlir(parts))

    with ir.InsertionPoint(found.reduction), found.reduction.location:
        groups = columns // (_LANES * _NEIGHBOURS)
        added = builder.reshape(source, (*rows, groups, _LANES, _NEIGHBOURS))
        added = _sum(_sum(added, len(rows) + 2), len(rows))
    with ir.InsertionPoint(found.update), found.update.location:
        if found.decay is None:
            updated = tile.ADDF(carried, added)
        elif found.is_fused:
            updated = tile.FMA(carried, _across(found.decay, parts), added)
        else:
            updated = tile.ADDF(tile.MULF(carried, _across(found.decay, parts)), added)
    terminator(body).operands[place] = updated

    with ir.InsertionPoint.after(loop), found.reduction.location:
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
    lanes = TileType((_LANES,), I32)
    is_first = tile.CMPI(tile.IOTA(result=lanes), builder.constant(0, lanes), predicate="equal")
    mask = builder.reshape(is_first, (*[1] * (len(parts.shape) - 1), _LANES))
    rest = builder.constant(-0.0, parts)
    return tile.SELECT(builder.broadcast(mask, parts.shape), _across(initial, parts), rest)
