"""Runs several logical blocks in one, as `vmap` would.

Each packed grid axis gives one leading batch axis to the values that vary. Its extent is 1 in a
value that does not depend on that grid axis, and a value that depends on none keeps its shape.
With 256 blocks packed along x:

    Before:  %id = get_tile_block_id
             %v  = make_tensor_view %x, %n, 1
             %t  = load_view %v, %id               : tile<4xf32>
    After:   %v  = make_tensor_view %x, min(%n, grid * 4), 1
             %w  = load_view %v, %id               : tile<1024xf32>
             %t  = reshape %w                      : tile<256x4xf32>

The last block of a packed grid may hold surplus blocks, which compute but touch nothing.
"""

import math
from collections.abc import Sequence

from mlir import ir

from tilery.compiler.ir import addressing, combining
from tilery.compiler.ir.addressing import along, both, iota, negated, splat, together
from tilery.compiler.ir.control_flow import LOOPS, Branch
from tilery.compiler.ir.editing import mapped
from tilery.compiler.ir.rebuild import Rebuilder, like, zeros
from tilery.compiler.ir.views import VIEW_ACCESSES, MemoryOp, source_of
from tilery.compiler.layouts.algebra import Shape
from tilery.compiler.notes import refuse
from tilery.compiler.passes.resize.pack.variation import NO_AXES, Axes, Variation
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, Attributes, attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, terminator, unassumed, values_of, walk
from tilery.dialect.types import type_of

_ATOMIC_COMBINERS = {
    "add": "addi",
    "addf": "addf",
    "max": "maxi",
    "umax": "maxi",
    "min": "mini",
    "umin": "mini",
}


def block_id_axis(value: ir.Value) -> int | None:
    """The grid axis, if the value is a block id."""
    value = unassumed(value)
    return attributes_of(value.owner)["axis"] if tile.GET_TILE_BLOCK_ID.defines(value) else None


class PackBuilder(Rebuilder):
    """Rebuilds a kernel as a pack of `factors` blocks along each grid axis."""

    def __init__(self, kernel: Kernel, variation: Variation, factors: Sequence[int]) -> None:
        super().__init__(kernel)
        self.variation = variation
        self.factors = {axis: factor for axis, factor in enumerate(factors) if factor > 1}
        self.guard: ir.Value | None = None
        """The blocks that take the varying branches around the current op, as a batch."""
        self.guard_axes = NO_AXES

    def axes(self, *values: ir.Value) -> Axes:
        """The packed grid axes along which any of the values varies."""
        return self.variation.of(*values).intersection(self.factors)

    def batch(self, axes: Axes) -> Shape:
        """The leading axes of a value that varies along these."""
        if not axes:
            return ()
        return tuple(factor if axis in axes else 1 for axis, factor in self.factors.items())

    def new_shape(self, value: ir.Value) -> Shape:
        return self.batch(self.axes(value)) + type_of(value).shape

    def passed(self, value: ir.Value, receiver: ir.Value) -> ir.Value:
        return self.spread(value, self.axes(receiver))

    def spread(self, value: ir.Value, axes: Axes) -> ir.Value:
        """The value, with a copy for each block along these axes."""
        new, shape = self.values[value], type_of(value).shape
        if axes and shape and not self.axes(value):
            new = builder.reshape(new, (1,) * len(self.factors) + shape)
        return builder.broadcast(new, self.batch(axes) + shape)

    def emit(self, op: ir.Operation) -> None:
        row, axes = OPS.get(op.name), self.axes(*values_of(op))
        if row is not None and row.effect:
            axes |= self.guard_axes
        if (branch := Branch.of(op)) and self.axes(branch.condition):
            self._convert_branch(branch)
        elif row is tile.ASSUME and (axes or self.guard_axes):
            # A promise binds only the blocks that reach it. Alignment is kept, since all that
            # rests on it is the width of accesses, and those of the other blocks are masked.
            source = self.values[source_of(op)]
            divisor = attributes_of(op)["divisible_by"]
            self.values[op.result] = tile.ASSUME(source, divisible_by=divisor)
        elif row is None or not axes:
            super().emit(op)
        elif row is not tile.MAKE_TENSOR_VIEW:
            result = self._batched(op, axes)
            self.values.update(zip(op.results, [result]))

    def _batched(self, op: ir.Operation, axes: Axes) -> ir.Value:
        row, attributes, depth = OPS[op.name], attributes_of(op), len(self.factors)
        if row is tile.GET_TILE_BLOCK_ID:
            return self._ids(attributes["axis"])
        if row in VIEW_ACCESSES:
            return self._view_access(MemoryOp(op), axes)
        if row.effect:
            return self._masked(op, axes)
        source, *indices = mapped(op.operands, self.values)
        shape = self.new_shape(op.result)
        if row is tile.BROADCAST:
            return builder.broadcast(self._with_rank(source, len(shape)), shape)
        if row is tile.PERMUTE:
            order = (*range(depth), *(depth + axis for axis in attributes["permutation"]))
            return tile.PERMUTE(source, permutation=order)
        if row is tile.EXTRACT:
            return like(op, [source, *[builder.i32(0)] * depth, *indices], shape)
        if row in (tile.PACK, tile.UNPACK):
            flat = builder.reshape(source, (type_of(source).size,))
            return builder.reshape(like(op, [flat], (math.prod(shape),)), shape)
        shifted = {"axis": attributes["axis"] + depth} if "axis" in attributes else {}
        return like(op, [self.spread(operand, axes) for operand in op.operands], shape, **shifted)

    # Which blocks are real

    def _ids(self, axis: int) -> ir.Value:
        factor = self.factors[axis]
        first = tile.MULI(tile.GET_TILE_BLOCK_ID(axis=axis), builder.i32(factor))
        ids = tile.ADDI(*together(first, iota(factor)))
        return builder.reshape(ids, self.batch(frozenset({axis})))

    def _active(self, axes: Axes, rank: int) -> ir.Value:
        """Whether each block is in the grid and reaches the current op, for tiles of this rank."""
        active = builder.boolean(True) if self.guard is None else self.guard
        for axis in sorted(axes):
            in_grid = addressing.less(self._ids(axis), tile.GET_NUM_TILE_BLOCKS(axis=axis))
            active = both(active, in_grid)
        return self._with_rank(active, len(self.factors) + rank)

    @staticmethod
    def _with_rank(value: ir.Value, rank: int) -> ir.Value:
        """Readies a batch of scalars for broadcasting over tiles."""
        shape = type_of(value).shape
        return builder.reshape(value, shape + (1,) * (rank - len(shape))) if shape else value

    # Effects

    def _masked(self, op: ir.Operation, axes: Axes) -> ir.Value:
        """An assert, or an access through pointers."""
        first, *rest = (self.spread(operand, axes) for operand in op.operands)
        shape = type_of(first).shape
        active = self._active(axes, len(shape) - len(self.factors))
        access = MemoryOp.of(op)
        if access is None:
            return like(op, [tile.ORI(*together(first, negated(active)))], ())
        mask, *data = rest
        operands = [first, both(mask, active), *data]
        if access.mode in _ATOMIC_COMBINERS:
            operands = self._merge_updates(access, *operands[1:])
        return like(op, operands, type_of(operands[0]).shape)

    def _merge_updates(self, update: MemoryOp, mask: ir.Value, value: ir.Value) -> list[ir.Value]:
        """Blocks that update the same addresses combine their values and update them once."""
        mode, apart = update.mode, self.axes(update.pointers)
        how: Attributes = {"combiner": _ATOMIC_COMBINERS[mode], "unsigned": mode.startswith("u")}
        shared = [place for place, axis in enumerate(self.factors) if axis not in apart]
        if shared:
            value = tile.SELECT(mask, value, combining.identity(how, type_of(value)))
        for place in reversed(shared):
            value, mask = tile.REDUCE(value, axis=place, **how), _any(mask, place)
        pointers = self.values[update.pointers]
        return [pointers, *(builder.reshape(v, type_of(pointers).shape) for v in (mask, value))]

    def _view_access(self, access: MemoryOp, axes: Axes) -> ir.Value:
        op, view, indices = access.op, access.view, access.indices
        followed = {k: block_id_axis(index) for k, index in enumerate(indices) if self.axes(index)}
        adjacent = len(followed) == len(axes) and axes == set(followed.values())
        if adjacent and not self.guard_axes and not self.axes(view):
            return self._wider_access(access, axes)
        refuse(op, "pack", "goes through pointers", "packed blocks do not access adjacent tiles")
        shape = access.type.shape
        depth = len(self.factors)
        rank = depth + len(shape)
        return addressing.access_by_pointers(
            op,
            [self._with_rank(self.values[part], rank) for part in view.owner.operands],
            [self._with_rank(self.values[index], rank) for index in indices],
            [along(iota(size), depth + axis, rank) for axis, size in enumerate(shape)],
            self._active(axes, len(shape)),
            None if op.results else self.spread(access.tile, axes),
        )

    def _wider_access(self, access: MemoryOp, axes: Axes) -> ir.Value:
        """Accesses the adjacent tiles of a batch as one."""
        parts = mapped(access.view.owner.operands, self.values)
        op, indices, shape = access.op, mapped(access.indices, self.values), access.type.shape
        batched, depth = self.batch(axes) + shape, len(self.factors)
        # The batch's axes in the order of memory: each just outside the tile axis that it extends.
        order = [place for place, axis in enumerate(self.factors) if axis not in axes]
        wide = list(shape)
        for k, index in enumerate(access.indices):
            for axis in self.axes(index):
                wide[k] *= self.factors[axis]
                order.append(list(self.factors).index(axis))
                indices[k] = tile.GET_TILE_BLOCK_ID(axis=axis)
                parts[1 + k] = within_grid(parts[1 + k], axis, shape[k])
            order.append(depth + k)
        view = tile.MAKE_TENSOR_VIEW(*parts)
        if not op.results:
            value = _permuted(self.spread(access.tile, axes), order)
            return like(op, [view, builder.reshape(value, tuple(wide)), *indices], ())
        loaded = like(op, [view, *indices], tuple(wide))
        loaded = builder.reshape(loaded, tuple(batched[k] for k in order))
        return _permuted(loaded, [order.index(k) for k in range(len(order))])

    # Branches

    def _convert_branch(self, branch: Branch) -> None:
        """Runs both arms, each with its effects masked, and selects their results."""
        op, condition = branch.op, self.values[branch.condition]
        outer, outer_axes = self.guard, self.guard_axes
        self.guard_axes |= self.axes(branch.condition)
        arms = []
        for block, taken in zip(blocks_of(op), (condition, negated(condition))):
            self.guard = taken if outer is None else both(outer, taken)
            arms.append(self._arm(op, block))
        self.guard, self.guard_axes = outer, outer_axes
        for result, *choices in zip(op.results, *arms):
            chooser = self._with_rank(condition, len(self.new_shape(result)))
            self.values[result] = tile.SELECT(*together(chooser, *choices))

    def _arm(self, op: ir.Operation, block: ir.Block) -> list[ir.Value]:
        def run() -> list[ir.Value]:
            self.emit_block(block)
            return self.passed_operands(terminator(block))

        if not any(inner.name in LOOPS for inner in walk(block)):
            return run()
        # A loop that no block enters might never end.
        entered = self._active(self.guard_axes, 0)
        entered = _any(builder.reshape(entered, (type_of(entered).size,)), 0)
        unused = [type_of(result).with_shape(self.new_shape(result)) for result in op.results]
        types = self.new_types(op.results)
        return builder.if_else(entered, types, run, lambda: list(map(zeros, unused)))


def within_grid(extent: ir.Value, axis: int, size: int) -> ir.Value:
    """The part of a view's extent that the tiles of the grid's real blocks cover."""
    blocks = tile.GET_NUM_TILE_BLOCKS(axis=axis)
    if size == 1:
        return tile.MINI(extent, blocks)
    covered = tile.MULI(blocks, builder.i32(size))
    # The product can wrap only when the grid covers the whole extent.
    falls_short = addressing.less(blocks, addressing.tile_count(extent, size))
    return tile.SELECT(falls_short, covered, extent)


def _permuted(value: ir.Value, order: list[int]) -> ir.Value:
    return value if order == sorted(order) else tile.PERMUTE(value, permutation=tuple(order))


def _any(mask: ir.Value, axis: int) -> ir.Value:
    flags = addressing.resized(mask, I32, unsigned=True)
    most = tile.REDUCE(flags, axis=axis, combiner="maxi")
    return addressing.less(splat(0, most), most)
