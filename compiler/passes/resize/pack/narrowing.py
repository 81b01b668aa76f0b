"""Gives each thread block fewer of a product's columns than its tile holds.

6,144 columns are 24 tiles of 256, or 43 of 144, and one count may fit the multiprocessors far
better than the other. Each block gets views of just its own columns. To the rest of the compiler
the others are padding, on which `drop-padding` spends nothing.

    Before:  %b = load_view %y, %k, %id                       : tile<64x256xf16>
    After:   %v = make_tensor_view (%y + %id * 144), ..., min(144, %n - %id * 144)
             %b = load_view %v, %k, 0                         : tile<64x256xf16>
"""

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.rebuild import like
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import VIEW_ACCESSES, MemoryOp
from tilery.compiler.passes.resize.pack.batching import within_grid
from tilery.compiler.passes.resize.pack.joining import Neighbours
from tilery.dialect import builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.contract.conditions import greatest
from tilery.dialect.elements import I32, I64
from tilery.dialect.traversal import view_parts
from tilery.dialect.types import scalar


def narrow_blocks(neighbours: Neighbours, width: int) -> None:
    """Makes each id along their grid axis stand for `width` elements of every tile that varies."""
    accesses = MemoryOp.all_in(neighbours.kernel.body, *VIEW_ACCESSES)
    axes = neighbours.axes
    varying = [(each, axes[each.tile]) for each in accesses if each.tile in axes]
    facts = Facts(neighbours.kernel)
    stored = (view_parts(each.view)[1][axis] for each, axis in varying if each.writes)
    extents = list(map(facts.launch_expression, stored))
    known = [each for each in extents if each is not None]
    if len(known) == len(extents):
        Decisions(neighbours.kernel).stored_extent = greatest([1, *known])
    for access, axis in varying:
        with before(access.op):
            view, indices = _own_part(access, axis, neighbours.grid_axis, width), access.indices
            indices[axis] = i32(0)
            value = [access.value] if access.writes else []
            narrowed = like(access.op, [view, *value, *indices], access.type.shape)
        replace(access.op, narrowed)


def _own_part(access: MemoryOp, axis: int, grid_axis: int, width: int) -> ir.Value:
    base, extents, strides = view_parts(access.view)
    block, whole = tile.GET_TILE_BLOCK_ID(axis=grid_axis), tile.MAXI(extents[axis], i32(0))
    if access.writes:
        whole = within_grid(whole, grid_axis, access.type.shape[axis])
    is_near = less(block, i32(I32.limits[1] // width + 1))
    left = tile.SELECT(is_near, tile.SUBI(whole, tile.MULI(block, i32(width))), i32(0))
    extents[axis] = tile.MINI(left, i32(width))
    block, stride = (tile.EXTI(each, result=scalar(I64)) for each in (block, strides[axis]))
    skipped = tile.MULI(tile.MULI(block, builder.constant(width, scalar(I64))), stride)
    base = tile.OFFSET(base, skipped, scale=access.type.element.bytes)
    return tile.MAKE_TENSOR_VIEW(base, *extents, *strides)
