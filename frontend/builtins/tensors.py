"""Tensors"""

from typing import Any

from tilery.dialect import rules, tile
from tilery.dialect.elements import I64, POINTER
from tilery.frontend.builtins import access
from tilery.frontend.builtins.table import Call, builtin
from tilery.frontend.emission import gathers
from tilery.frontend.emission.arithmetic import binary, convert, is_below, select
from tilery.frontend.emission.values import Tensor, Tile, Title, apply, constant, reshape

Tiles = tuple[Tile, ...]


@builtin(
    "load_tile_like .load_like .load_tile_like",
    "<E, X, A, S>(x: &Tensor<E, X>, like: &Tensor<A, S>) -> Tile<E, S>",
    "This block's tile of `x`, in the tile shape of the output `like`. It is checked.",
)
def _load_like(call: Call, tensor: Tensor, like: Tensor) -> Tile:
    return access.load(call, *access.own_tile(call, tensor, call["S"]), checked=True)


@builtin(
    "load_tile_mut .load", "<E, S>(z: &mut Tensor<E, S>) -> Tile<E, S>", "This block's own tile."
)
def _load_own(call: Call, tensor: Tensor) -> Tile:
    return access.load(call, *access.own_tile(call, tensor, call["S"]))


@builtin(
    "store_tile .store",
    "<E, S>(z: &mut Tensor<E, S>, tile: Tile<E, S>) -> Token",
    "Writes this block's own tile.",
)
def _store_own(call: Call, tensor: Tensor, value: Tile) -> Any:
    view, index = access.own_tile(call, tensor, call["S"])
    return access.store(call, view, value, index)


@builtin(
    "load_tile .load_tile",
    "<E, S, R>(x: &Tensor<E, S>, shape: Shape<R>, index: [i32; S.len()]) -> Tile<E, R>",
    "Any tile, unchecked: outside the tensor it is all zeros.",
)
def _load_tile(call: Call, tensor: Tensor, _: Any, index: Tiles) -> Tile:
    return access.load(call, access.make_view(call, tensor, call["R"]), index)


@builtin("get_tensor_shape", "<E, S>(x: &Tensor<E, S>) -> [i32; S.len()]", "The extents.")
@builtin(
    ".shape get_tensor_shape_meta",
    "<E, S>(x: &Tensor<E, S>) -> Shape<S>",
    "Indexing it gives the whole tensor's extents, even on an output.",
)
def _extents(_: Call, tensor: Tensor) -> Tiles:
    return tensor.extents


@builtin(
    "get_tensor_base",
    "<E, S>(x: &Tensor<E, S>) -> PointerTile<*mut E, {[]}>",
    "As `.as_ptr`, in a tile.",
)
@builtin(".as_ptr", "<E, S>(x: &Tensor<E, S>) -> *const E", "The first element's address.")
def _base(_: Call, tensor: Tensor) -> Tile:
    return tensor.base


@builtin(
    ".subtensor_mut_ptr .block_tile_ptr",
    "<E, S>(z: &mut Tensor<E, S>) -> *mut E",
    "The address of the first element of this block's own tile.",
)
def _own_address(call: Call, tensor: Tensor) -> Tile:
    view, index = access.own_tile(call, tensor, call["S"])
    first = [binary("*", convert(along, I64), size) for along, size in zip(index, view.shape)]
    return gathers.locate(tensor, first, ())[0]


@builtin(
    "make_tensor_view",
    "<E, S, C>(base: PointerTile<*mut E, {[]}>, shape: Shape<S>, strides: Array<C>, token: Token)"
    " -> Tensor<E, S>",
    "A tensor over raw memory. Strides count elements.",
    unsafe=True,
)
def _make_tensor(call: Call, base: Tile, extents: Tiles, strides: Tiles, *_: Any) -> Tensor:
    rules.require(len(extents) == len(strides), "the shape and the strides differ in rank")
    rules.require(call["E"].bits != 4, f"`{call['E']}` has no address of its own")
    return Tensor(base, extents, strides, call["E"], Title("a view of raw memory"))


@builtin(
    "load_tensor",
    "<E: ElementType, X, S, C>(addresses: &Tensor<i64, X>, index: [i32; X.len()], shape: Shape<S>,"
    " strides: Array<C>) -> Tensor<E, S>",
    "A tensor at an address read from a table. If the index fails its check, it is empty.",
    unsafe=True,
)
def _load_tensor(call: Call, table: Tensor, index: Tiles, extents: Tiles, strides: Tiles) -> Tensor:
    view = access.make_view(call, table, (1,) * len(index))
    address = reshape(access.load(call, view, index, checked=True), ())
    if call.checks_indices and extents:
        first = extents[0]
        for position, extent in zip(index, table.extents):
            first = select(is_below(position, extent), first, constant(0))
        extents = (first, *extents[1:])
    return _make_tensor(call, apply(tile.INT_TO_PTR, address, element=POINTER), extents, strides)
