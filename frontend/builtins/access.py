"""Loads and stores through views, and the checks on their indices. The rows share these."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tilery.dialect import rules, tile
from tilery.dialect.elements import I32
from tilery.frontend.builtins.table import Call
from tilery.frontend.emission.arithmetic import binary, check, convert, is_below, select
from tilery.frontend.emission.grid import block_id
from tilery.frontend.emission.values import TRUE, Shape, Tensor, Tile, View, constant

Index = Sequence[Tile]

ORDER = "ordering: ordering::Mode, scope: scope::Mode"

_ORDERINGS = {
    "load": ("weak", "relaxed", "acquire"),
    "store": ("weak", "relaxed", "release"),
    "atomic operation": ("relaxed", "acquire", "release", "acq_rel"),
}


def ordered(access: str, ordering: str, scope: str | None) -> dict[str, Any]:
    """The attributes of an access with this ordering."""
    spelled = "".join(map(str.title, ordering.split("_")))
    rules.require(ordering in _ORDERINGS[access], f"no {access} can be `ordering::{spelled}`")
    return {} if ordering == "weak" else {"ordering": ordering, "scope": scope or "device"}


def make_view(call: Call, tensor: Tensor, shape: Shape, padding: str = "zero") -> View:
    rank = len(tensor.extents)
    rules.require(len(shape) == rank, f"the tensor has rank {rank}, but the tile {len(shape)}")
    call.check_shape(shape)
    return View(tensor, shape, padding)


def own_tile(call: Call, tensor: Tensor, shape: Shape) -> tuple[View, list[Tile]]:
    """The view by tiles of an output's shape, and this block's index in it."""
    return make_view(call, tensor, shape), [block_id(axis) for axis in range(len(shape))]


def tile_count(view: View, axis: int) -> Tile:
    if view.per_block is not None:
        return constant(view.per_block[axis])
    return binary("ceil_div", view.tensor.extents[axis], view.shape[axis])


def narrowed(index: Tile) -> Tile:
    """An integer as an `i32` index. One that does not fit becomes -1, which is never in range."""
    if index.element.bits <= I32.bits:
        return convert(index, I32)
    fits = is_below(index, constant(1 << 31, index.element))
    return select(fits, convert(index, I32), constant(-1, I32, index.shape))


def check_index(call: Call, view: View, axis: int, index: Tile, limit: Tile, proved: bool) -> Tile:
    """Returns whether the index is in range; unchecked code takes that on trust."""
    if not call.checks_indices:
        return TRUE
    in_range = is_below(index, limit)
    message = f"tile index out of range on axis {axis} of {view.tensor.title}"
    check(in_range, message, index_check=True, must_prove=proved)
    return in_range


def in_tensor(call: Call, view: View, index: Index, checked: bool) -> list[Tile]:
    """The index among all the tiles of the tensor."""
    located = []
    for axis, position in enumerate(index):
        in_range = TRUE
        if checked:
            limit = view.bounds[axis] if view.bounds else tile_count(view, axis)
            in_range = check_index(call, view, axis, position, limit, view.bounds is not None)
        if view.per_block is not None:
            # Another block's tile is inside the tensor too, so a failed check must miss that.
            first = binary("*", block_id(axis), view.per_block[axis])
            position = select(in_range, binary("+", first, position), constant(-1))
        located.append(position)
    return located


def _locate(call: Call, view: View, index: Index, checked: bool) -> list[ir.Value]:
    located = [position.ir for position in in_tensor(call, view, index, checked)]
    base, extents, strides = view.tensor[:3]
    return [tile.MAKE_TENSOR_VIEW(*(part.ir for part in (base, *extents, *strides))), *located]


def load(call: Call, view: View, index: Index, checked: bool = False, **order: Any) -> Tile:
    result = Tile(view.tensor.element, view.shape)
    operands = _locate(call, view, index, checked)
    return result.like(tile.LOAD_VIEW(*operands, result=result.type, padding=view.padding, **order))


def store(
    call: Call, view: View, value: Tile, index: Index, checked: bool = False, **order: Any
) -> tuple[()]:
    memory, *position = _locate(call, view, index, checked)
    tile.STORE_VIEW(memory, value.ir, *position, **order)
    return ()
