"""Joins two neighbouring blocks of a matrix kernel into one with a wider product.

Before:  %b = load_view %y, %k, %id : tile<64x128xf16>      %c = mmaf %a, %b : tile<128x128xf32>
After:   %b = load_view %y, %k, %id : tile<64x256xf16>      %c = mmaf %a, %b : tile<128x256xf32>

Every tile that depends on the block's id doubles along one axis, so `%a` is loaded once for both.
"""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.index_bits import MMAS, domain, entangled_bits, operand_images
from tilery.compiler.analysis.memory import writes
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.analysis.resources import held_words
from tilery.compiler.ir.control_flow import receivers
from tilery.compiler.ir.rebuild import Rebuilder, like
from tilery.compiler.ir.views import VIEW_ACCESSES, MemoryOp, Multiply, indices_of, source_of
from tilery.compiler.layouts.algebra import Shape, axis_bits, log2
from tilery.compiler.passes.resize.pack.batching import block_id_axis, within_grid
from tilery.compiler.passes.resize.pack.variation import Variation
from tilery.compiler.target import tuning
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of

_KEEPING_AXES = (tile.RESHAPE, tile.PERMUTE, tile.BROADCAST, tile.REDUCE, tile.SCAN, *MMAS)


class _CannotJoin(Exception):
    """An op stands in the way of joining blocks."""

    def __init__(self, op: ir.Operation, reason: str) -> None:
        super().__init__(reason)
        self.op = op


class _JoinBuilder(Rebuilder):
    """Rebuilds a kernel as two blocks along one grid axis. Raises `_CannotJoin` if it cannot."""

    def __init__(self, kernel: Kernel, variation: Variation, grid_axis: int) -> None:
        super().__init__(kernel)
        self._variation, self.grid_axis = variation, grid_axis
        self._doubled: dict[ir.Value, int] = {}
        """The axis along which each tile that varies doubles."""
        if grid_axis in variation.obstacles:
            raise _CannotJoin(*variation.obstacles[grid_axis])
        # The second pass reaches what loops carry round.
        for op in [*walk(kernel.body)] * 2:
            self._follow(op)
        for op in walk(kernel.body):
            self._check(op)

    def doubles_columns(self, multiply: Multiply) -> bool:
        """Rather than its rows."""
        return multiply.rhs in self._doubled

    def _varies(self, *values: ir.Value) -> bool:
        return self.grid_axis in self._variation.of(*values)

    def _follow(self, op: ir.Operation) -> None:
        """Passes the doubled axes on from the op's operands."""
        row, found = OPS.get(op.name), []
        if row is None:
            flows = zip(op.operands, receivers(op))
            found = [(to, self._doubled.get(passed)) for passed, flow in flows for to in flow]
        elif row in VIEW_ACCESSES:
            indexed = [k for k, index in enumerate(indices_of(op)) if self._varies(index)]
            found = [(op.result, k) for k in indexed] if op.results else []
        elif row.elementwise or row in _KEEPING_AXES:
            for value, images in zip(op.operands, operand_images(op)):
                if value in self._doubled:
                    found.append((op.result, self._axis_reached(op, value, images)))
        for value, axis in found:
            if axis is not None and self._doubled.setdefault(value, axis) != axis:
                raise _CannotJoin(op, "a tile would have to grow along two axes")

    def _axis_reached(self, op: ir.Operation, value: ir.Value, images: tuple[int, ...]) -> int:
        """The result's axis whose highest bit is that of the operand's doubled axis."""
        highest = axis_bits(type_of(value).shape, self._doubled[value])[-1:]
        reached = tuple(images[log2(bit)] for bit in highest)
        shape = type_of(op.result).shape
        for axis in range(len(shape)):
            is_highest = reached and axis_bits(shape, axis)[-1:] == reached
            if is_highest and reached[0] not in entangled_bits(op):
                return axis
        raise _CannotJoin(op, "it mixes the elements of neighbouring blocks")

    def _check(self, op: ir.Operation) -> None:
        row = OPS.get(op.name)
        if row in VIEW_ACCESSES:
            access = MemoryOp(op)
            indexed = [k for k, index in enumerate(access.indices) if self._varies(index)]
            follows = all(block_id_axis(access.indices[k]) == self.grid_axis for k in indexed)
            doubled = [self._doubled[access.tile]] if access.tile in self._doubled else []
            is_plain = follows and indexed == doubled and not self._varies(access.view)
            if not is_plain or (access.writes and not indexed):
                raise _CannotJoin(op, "neighbouring blocks do not access adjacent tiles")
        elif writes(op) or (row and row.effect and self._varies(*op.operands)):
            raise _CannotJoin(op, "only accesses through views can be joined")
        elif row not in (tile.GET_TILE_BLOCK_ID, tile.ASSUME):
            others = (value for value in (*op.operands, *op.results) if value not in self._doubled)
            if self._varies(*others):
                raise _CannotJoin(op, "it computes with the block's id")

    def new_shape(self, value: ir.Value) -> Shape:
        axis = self._doubled.get(value)
        return tuple(n * 2 if k == axis else n for k, n in enumerate(type_of(value).shape))

    def passed(self, value: ir.Value, receiver: ir.Value) -> ir.Value:
        return self._for_both(value, self._doubled.get(receiver))

    def _for_both(self, value: ir.Value, axis: int | None) -> ir.Value:
        """The value, repeated along the axis if both blocks have the same."""
        new = self.values[value]
        if axis is None or value in self._doubled:
            return new
        shape = tuple(n * 2 if k == axis else n for k, n in enumerate(type_of(new).shape))
        if tile.CONSTANT.defines(new):
            return like(new.owner, [], shape)
        if tile.BROADCAST.defines(new):
            source = source_of(new.owner)
            if type_of(source).shape[axis : axis + 1] in ((), (1,)):
                return builder.broadcast(source, shape)
        return tile.CAT(new, new, axis=axis)

    def emit(self, op: ir.Operation) -> None:
        row = OPS.get(op.name)
        if row is tile.ASSUME and self._varies(op.result):
            # What was promised of one block need not hold of a pair, whose second may be surplus.
            self.values[op.result] = self.values[source_of(op)]
        elif row is None or not self._varies(*op.operands):
            super().emit(op)
        else:
            self.values.update(zip(op.results, [self._joined(op)]))

    def _joined(self, op: ir.Operation) -> ir.Value:
        whole = domain(op)
        axis, shape = self._doubled[whole], type_of(whole).shape
        highest, operands = axis_bits(shape, axis)[-1:], []
        for value, images in zip(op.operands, operand_images(op)):
            own = type_of(value).shape
            tops = [[images[log2(bit)] for bit in axis_bits(own, k)[-1:]] for k in range(len(own))]
            along = tops.index([*highest]) if highest and [*highest] in tops else None
            operands.append(self._for_both(value, along))
        if writes(op):
            base, *sizes = operands[0].owner.operands
            sizes[axis] = within_grid(sizes[axis], self.grid_axis, shape[axis])
            operands[0] = tile.MAKE_TENSOR_VIEW(base, *sizes)
        return like(op, operands, self.new_shape(whole))


def join_blocks(kernel: Kernel, allowed: Sequence[int]) -> int | None:
    """Joins pairs along one of these grid axes, and returns which; None if it refuses."""
    multiply, *others = Multiply.all_in(kernel.body)
    if reason := "the kernel has several multiplies" if others else _obstacle(kernel, multiply):
        notes.refuse(multiply.op, "pack", "blocks are not joined", reason)
        return None
    variation, builders = Variation(kernel), []
    for axis in (axis for axis in allowed if axis in variation.of(*multiply.factors)):
        try:
            builders.append(_JoinBuilder(kernel, variation, axis))
        except _CannotJoin as obstacle:
            what = f"blocks are not joined along {'xyz'[axis]}"
            notes.refuse(obstacle.op, "pack", what, str(obstacle))
    if not builders:
        return None
    rows, columns = type_of(multiply.result).shape[-2:]
    # Towards a square, and from there towards the widest instruction.
    best = max(builders, key=lambda each: each.doubles_columns(multiply) == (columns <= rows))
    best.rebuild()
    return best.grid_axis


def _obstacle(kernel: Kernel, multiply: Multiply) -> str | None:
    if 2 * held_words(multiply.result) > tuning.TILE_WORDS:
        return "the accumulator would not fit in registers"
    smaller, larger = sorted(type_of(factor).bytes for factor in multiply.factors)
    if 2 * smaller + larger > tuning.MOST_JOINED_STAGE_BYTES:
        return "too few stages of the operands would fit in shared memory"
    loads = filter(None, (MemoryOp.defining(before_relabels(f)[0]) for f in multiply.factors))
    limits = (describe(load, Facts(kernel)).limit for load in loads)
    # Narrow loads go through registers, which a larger accumulator would leave too few of.
    return next(filter(None, limits), None)
