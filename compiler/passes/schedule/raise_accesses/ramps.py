"""Describes a tile of integers, pointers or mask bits by a few scalars, which it builds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.solver import Plan, Solver, given
from tilery.compiler.ir.addressing import less, resized, splat
from tilery.compiler.ir.views import source_of
from tilery.compiler.layouts.algebra import long_axes, matching_axes
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, OpDef, attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.traversal import constant_value, row_of
from tilery.dialect.types import scalar, type_of

_MOST_WIDENINGS = 4
"""Each costs a check in the kernel. An address has one or two."""


@dataclass(frozen=True)
class Ramp:
    """The tile `origin + index[0] * axes[0] + ...`, in its own type, so wrapping.

    For pointers the steps are `i64` counts of elements. A mask is true where `origin` is, and each
    index is under its entry of `axes`, an `i32` from 0 to the tile's size.
    """

    origin: ir.Value
    axes: Mapping[int, ir.Value] = field(default_factory=dict)
    widened: tuple["Ramp", ...] = ()
    """Narrower ramps that were sign-extended into this one. It is right where none wraps."""

    def relabelled(self, new_axis: Mapping[int, int]) -> "Ramp":
        axes = {new_axis[axis]: step for axis, step in self.axes.items()}
        return Ramp(self.origin, axes, tuple(each.relabelled(new_axis) for each in self.widened))


class Ramps(Solver[Ramp | None]):
    """`ramps[value]` builds the scalars at the insertion point. None if the tile is no ramp."""

    def __init__(self, facts: Facts, element_bytes: int) -> None:
        super().__init__()
        self._facts, self._element_bytes = facts, element_bytes
        self._rules: dict[OpDef, Callable[..., Ramp | None]] = {
            tile.ASSUME: lambda _, source: source,
            tile.BROADCAST: lambda _, source: source,
            tile.RESHAPE: _reshaped,
            tile.PERMUTE: _permuted,
            tile.ADDI: _sum,
            tile.SUBI: _difference,
            tile.MULI: _product,
            tile.EXTI: self._extended,
            tile.OFFSET: self._offset,
            tile.CMPI: self._bounded,
            tile.ANDI: _both,
        }

    def plan(self, value: ir.Value) -> Plan[Ramp | None]:
        kind = type_of(value)
        if (number := constant_value(value)) is not None:
            return given(Ramp(builder.constant(number, scalar(kind.element))))
        if kind.size == 1:
            return given(Ramp(builder.reshape(value, ())))
        if tile.IOTA.defines(value) and kind.element.bits >= I32.bits:
            start, step = (builder.constant(each, scalar(kind.element)) for each in (0, 1))
            return given(Ramp(start, {0: step}))
        if row_of(value) not in self._rules:
            return given(None)
        return list(value.owner.operands), partial(self._apply, value.owner)

    def counting_axis(self, ramp: Ramp) -> int | None:
        """The axis along which it rises by 1, if it varies along no other."""
        steps = [self._facts.range(step) for step in ramp.axes.values()]
        return min(ramp.axes) if steps == [(1, 1)] else None

    def _apply(self, op: ir.Operation, *operands: Ramp | None) -> Ramp | None:
        found = None if None in operands else self._rules[OPS[op.name]](op, *operands)
        return found if found and len(found.widened) <= _MOST_WIDENINGS else None

    def _extended(self, op: ir.Operation, source: Ramp) -> Ramp | None:
        is_plain = type_of(source.origin).element is I32 and not attributes_of(op)["unsigned"]
        return self._wide(op, source) if is_plain else None

    def _wide(self, op: ir.Operation, ramp: Ramp) -> Ramp | None:
        if type_of(ramp.origin).element is I64:
            return ramp
        if any(self._facts.range(step)[0] < 0 for step in ramp.axes.values()):
            return None
        axes = {axis: resized(step, I64) for axis, step in ramp.axes.items()}
        is_exact = not ramp.axes or self._counts_up(op, ramp)
        return Ramp(resized(ramp.origin, I64), axes, () if is_exact else (ramp,))

    def _offset(self, op: ir.Operation, base: Ramp, distance: Ramp) -> Ramp | None:
        attributes = attributes_of(op)
        origin = tile.OFFSET(base.origin, distance.origin, **attributes)
        if not distance.axes:
            return replace(base, origin=origin)
        is_plain = type_of(distance.origin).element.bits >= I32.bits and not attributes["unsigned"]
        if not is_plain or attributes["scale"] != self._element_bytes:
            return None
        wide = self._wide(op, distance)
        return wide and _joined(origin, base, wide, tile.ADDI)

    def _bounded(self, op: ir.Operation, lhs: Ramp, rhs: Ramp) -> Ramp | None:
        attributes = attributes_of(op)
        first_holds = tile.CMPI(lhs.origin, rhs.origin, **attributes)
        if not lhs.axes and not rhs.axes:
            return Ramp(first_holds)
        sides = {"less_than": (lhs, rhs), "greater_than": (rhs, lhs)}
        if attributes["predicate"] not in sides:
            return None
        index, bound = sides[attributes["predicate"]]
        if bound.axes or index.widened or not self._counts_up(op, index):
            return None
        (axis,) = index.axes
        size = splat(type_of(op.result).shape[axis], index.origin)
        # Read as unsigned, the difference is exact wherever the first element is in bounds.
        room = tile.SUBI(bound.origin, index.origin)
        extent = tile.SELECT(less(room, size, unsigned=True), room, size)
        return Ramp(first_holds, {axis: resized(extent, I32)})

    def _counts_up(self, op: ir.Operation, ramp: Ramp) -> bool:
        """Whether it rises by 1 along one axis of the op's tile, and wraps in neither sense."""
        if (axis := self.counting_axis(ramp)) is None:
            return False
        size = type_of(op.result).shape[axis]
        low, high = self._facts.range(ramp.origin)
        fits = low >= 0 and high + size <= 1 << type_of(ramp.origin).element.bits - 1
        return fits or self._facts.divisor(ramp.origin) >= size


def view_strides(facts: Facts, pointers: Ramp, shape: tuple[int, ...]) -> list[ir.Value] | None:
    """The steps as a view's `i32` strides, if all are positive and one of them is 1."""
    ranges = {axis: facts.range(step) for axis, step in pointers.axes.items()}
    are_positive = all(0 < low <= high <= I32.limits[1] for low, high in ranges.values())
    spans_the_tile = len(ranges) >= len(long_axes(shape))
    if not (spans_the_tile and are_positive and (1, 1) in ranges.values()):
        return None
    strides = [builder.i32(0) for _ in shape]
    for axis, step in pointers.axes.items():
        strides[axis] = builder.i32(1) if ranges[axis] == (1, 1) else resized(step, I32)
    return strides


def _reshaped(op: ir.Operation, source: Ramp) -> Ramp | None:
    if not source.axes:
        return source
    moves = matching_axes(type_of(source_of(op)).shape, type_of(op.result).shape)
    return None if moves is None else source.relabelled(moves)


def _permuted(op: ir.Operation, source: Ramp) -> Ramp:
    return source.relabelled({old: new for new, old in enumerate(attributes_of(op)["permutation"])})


def _joined(origin: ir.Value, lhs: Ramp, rhs: Ramp, combine: OpDef) -> Ramp:
    shared = {
        axis: combine(lhs.axes[axis], rhs.axes[axis]) for axis in lhs.axes if axis in rhs.axes
    }
    return Ramp(origin, {**lhs.axes, **rhs.axes, **shared}, lhs.widened + rhs.widened)


def _sum(_: ir.Operation, lhs: Ramp, rhs: Ramp) -> Ramp:
    return _joined(tile.ADDI(lhs.origin, rhs.origin), lhs, rhs, tile.ADDI)


def _difference(_: ir.Operation, lhs: Ramp, rhs: Ramp) -> Ramp | None:
    return None if rhs.axes else replace(lhs, origin=tile.SUBI(lhs.origin, rhs.origin))


def _product(_: ir.Operation, lhs: Ramp, rhs: Ramp) -> Ramp | None:
    ramp, factor = (lhs, rhs) if lhs.axes else (rhs, lhs)
    axes = {axis: tile.MULI(step, factor.origin) for axis, step in ramp.axes.items()}
    return None if factor.axes else Ramp(tile.MULI(lhs.origin, rhs.origin), axes, ramp.widened)


def _both(_: ir.Operation, lhs: Ramp, rhs: Ramp) -> Ramp | None:
    if type_of(lhs.origin).element.bits > 1:
        return None
    return _joined(tile.ANDI(lhs.origin, rhs.origin), lhs, rhs, tile.MINI)
