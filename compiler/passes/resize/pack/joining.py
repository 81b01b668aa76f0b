"""Joins two neighbouring blocks of a matrix kernel into one with a wider product.

Before:  %b = load_view %y, %k, %id : tile<64x128xf16>      %c = mmaf %a, %b : tile<128x128xf32>
After:   %b = load_view %y, %k, %id : tile<64x256xf16>      %c = mmaf %a, %b : tile<128x256xf32>

Every tile that depends on the block's id doubles along one axis, so `%a` is loaded once for both.
"""

from mlir import ir

from tilery.compiler.analysis.index_bits import MMAS, axis_image, domain
from tilery.compiler.analysis.memory import writes
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.rebuild import CannotRebuild, Rebuilder, like
from tilery.compiler.ir.views import SPREADS, VIEW_ACCESSES, MemoryOp, indices_of, source_of
from tilery.compiler.layouts.algebra import Shape
from tilery.compiler.passes.resize.pack.batching import block_id_axis, within_grid
from tilery.compiler.passes.resize.pack.variation import Variation
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import values_of, walk
from tilery.dialect.types import type_of

_KEEPING_AXES = (*SPREADS, tile.REDUCE, *MMAS)


class Neighbours:
    """Shows that the blocks along one grid axis do the same to adjacent parts of their tensors,
    so that the borders between them can move. Raises `CannotRebuild` if they do not."""

    def __init__(self, kernel: Kernel, variation: Variation, grid_axis: int) -> None:
        self.kernel, self.grid_axis, self._variation = kernel, grid_axis, variation
        self.axes: dict[ir.Value, int] = {}
        """For each tile that varies, the axis along which the next block's continues it."""
        if grid_axis in variation.obstacles:
            raise CannotRebuild(*variation.obstacles[grid_axis])
        ops = list(walk(kernel.body))
        # The second pass reaches what loops carry round.
        for op in ops + ops:
            self._follow(op)
        for op in ops:
            self._check(op)

    def vary(self, *values: ir.Value) -> bool:
        """Whether any of the values differs between neighbours."""
        return self.grid_axis in self._variation.of(*values)

    def axis_wanted(self, op: ir.Operation, position: int) -> int | None:
        """The axis of an operand along which it must reach as far as the op's work does."""
        rank = len(type_of(op.operands[position]).shape)
        if op.name not in OPS:
            return next((self.axes.get(to) for to in receivers(op)[position]), None)
        if not rank or (along := self.axes.get(domain(op))) is None:
            return None
        return next((k for k in range(rank) if axis_image(op, position, k) == along), None)

    def _follow(self, op: ir.Operation) -> None:
        """Passes the axes on from the op's operands."""
        row, found = OPS.get(op.name), []
        varying = [(i, self.axes[v]) for i, v in enumerate(op.operands) if v in self.axes]
        if row is None:
            found = [(to, axis) for i, axis in varying for to in receivers(op)[i]]
        elif row is tile.LOAD_VIEW:
            found = [(op.result, k) for k, index in enumerate(indices_of(op)) if self.vary(index)]
        elif row.elementwise or row in _KEEPING_AXES:
            for position, axis in varying:
                if (image := axis_image(op, position, axis)) is None:
                    raise CannotRebuild(op, "it mixes the elements of neighbouring blocks")
                found.append((op.result, image))
        for value, axis in found:
            if self.axes.setdefault(value, axis) != axis:
                raise CannotRebuild(op, "a tile would have to grow along two axes")

    def _check(self, op: ir.Operation) -> None:
        row = OPS.get(op.name)
        if row in VIEW_ACCESSES:
            access = MemoryOp(op)
            indexed = [k for k, index in enumerate(access.indices) if self.vary(index)]
            follows = all(block_id_axis(access.indices[k]) == self.grid_axis for k in indexed)
            continued = [self.axes[access.tile]] if access.tile in self.axes else []
            is_plain = follows and indexed == continued and not self.vary(access.view)
            if not is_plain or (access.writes and not indexed):
                raise CannotRebuild(op, "neighbouring blocks do not access adjacent tiles")
        elif writes(op) or (row and row.effect and self.vary(*op.operands)):
            raise CannotRebuild(op, "only accesses through views can be joined")
        elif row is tile.ASSUME:
            # It need not hold of the part of a tile that lies past the grid.
            if op.result in self.axes:
                raise CannotRebuild(op, "it promises something of a tile")
        elif row is not tile.GET_TILE_BLOCK_ID:
            if self.vary(*(v for v in values_of(op) if v not in self.axes)):
                raise CannotRebuild(op, "it computes with the block's id")
            for position, value in enumerate(op.operands):
                axis = self.axis_wanted(op, position)
                if axis is not None and value not in self.axes and not _is_even(value, axis):
                    raise CannotRebuild(op, "it depends on the place within a block's tile")


def _is_even(value: ir.Value, axis: int) -> bool:
    """Whether the tile is plainly the same all along the axis."""
    if tile.BROADCAST.defines(value):
        return type_of(source_of(value.owner)).shape[axis : axis + 1] in ((), (1,))
    return tile.CONSTANT.defines(value)


def _doubled(shape: Shape, axis: int | None) -> Shape:
    return tuple(n * 2 if k == axis else n for k, n in enumerate(shape))


class JoinBuilder(Rebuilder):
    """Rebuilds a kernel as a pair of neighbours."""

    def __init__(self, neighbours: Neighbours) -> None:
        super().__init__(neighbours.kernel)
        self._neighbours, self._axes = neighbours, neighbours.axes

    def new_shape(self, value: ir.Value) -> Shape:
        return _doubled(type_of(value).shape, self._axes.get(value))

    def passed(self, value: ir.Value, receiver: ir.Value) -> ir.Value:
        return self._for_both(value, self._axes.get(receiver))

    def _for_both(self, value: ir.Value, axis: int | None) -> ir.Value:
        """The value, stretched along the axis if both blocks have the same."""
        new = self.values[value]
        if axis is None or value in self._axes:
            return new
        shape = _doubled(type_of(new).shape, axis)
        if tile.CONSTANT.defines(new):
            return like(new.owner, [], shape)
        return builder.broadcast(source_of(new.owner), shape)

    def emit(self, op: ir.Operation) -> None:
        row, neighbours = OPS.get(op.name), self._neighbours
        if row is None or not neighbours.vary(*op.operands):
            super().emit(op)
        elif row is tile.ASSUME:
            # What was promised of a block's id does not hold of a pair's.
            self.values[op.result] = self.values[source_of(op)]
        else:
            self.values.update(zip(op.results, [self._joined(op)]))

    def _joined(self, op: ir.Operation) -> ir.Value:
        whole, neighbours = domain(op), self._neighbours
        first, *rest = (
            self._for_both(value, neighbours.axis_wanted(op, position))
            for position, value in enumerate(op.operands)
        )
        if writes(op):
            (base, *sizes), axis = first.owner.operands, self._axes[whole]
            sizes[axis] = within_grid(sizes[axis], neighbours.grid_axis, type_of(whole).shape[axis])
            first = tile.MAKE_TENSOR_VIEW(base, *sizes)
        return like(op, [first, *rest], self.new_shape(whole))
