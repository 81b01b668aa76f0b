"""Tensors, the views that cut them into tiles, and accesses through those.

An access becomes `load_view` or `store_view` if its view is a plain partition whose extents and
strides fit in 32 bits. Any other goes through a tile of pointers. Elements of 4 bits move as bytes.
"""

from collections.abc import Iterator, Sequence

from tilery.dialect import rules, tile
from tilery.dialect.elements import I32, I64, POINTER
from tilery.dialect.traversal import unassumed
from tilery.dialect.types import TileType, type_of
from tilery.frontend.emission import gathers
from tilery.frontend.emission.arithmetic import binary, convert, is_below, select
from tilery.frontend.emission.values import Tensor, Tile, Title, View, apply, constant
from tilery.frontend.tile_ir.bytecode.model import DYNAMIC, Op, TensorOf, ViewOf
from tilery.frontend.tile_ir.emission.pairs import Pairs
from tilery.frontend.tile_ir.emission.pointers import order_of
from tilery.frontend.tile_ir.emission.translator import (
    Translator,
    of_kind,
    tile_type,
    translates,
)


def _narrowed(number: Tile) -> Tile:
    """An integer in 32 bits if it is sure to fit, or else in 64."""
    rules.require(rules.is_integer(number.element), f"expected integers, found {number.type}")
    if number.element is I32:
        return number
    if number.element is not I64:
        return apply(tile.EXTI, number, element=I32, unsigned=True)
    if number.value is None:
        fits = I32.wrap(number.constant) == number.constant
        return constant(number.constant, I32 if fits else I64, number.shape)
    source = unassumed(number.value)
    if tile.EXTI.defines(source) and "unsigned" not in source.owner.attributes:
        narrow = source.owner.operands[0]
        if type_of(narrow).element is I32:
            return Tile(I32, number.shape, narrow)
    return number


def _sizes(declared: tuple[int, ...], given: list[Tile]) -> tuple[Tile, ...]:
    fits = declared.count(DYNAMIC) == len(given) and not any(size.shape for size in given)
    rules.require(fits, "its extents and strides do not fit its type")
    remaining = iter(given)
    sizes = (next(remaining) if size == DYNAMIC else constant(size, I64) for size in declared)
    return tuple(map(_narrowed, sizes))


@translates("make_tensor_view")
def _make_tensor(translator: Translator, op: Op) -> list[Tensor]:
    rules.require(len(op.results) == 1, "expected one result")
    declared, base = of_kind(op.results[0].type, TensorOf, "a tensor"), translator.tile(op["base"])
    rules.expect(base.type, (), POINTER)
    extents = _sizes(declared.shape, translator.tiles(op["extents"]))
    strides = _sizes(declared.strides, translator.tiles(op["strides"]))
    return [Tensor(base, extents, strides, declared.element, Title("a tensor"))]


@translates("make_view")
def _make_view(translator: Translator, op: Op) -> list[View]:
    declared = of_kind(op.results[0].type, ViewOf, "a view")
    tensor = of_kind(translator[op["tensor"]], Tensor, "a tensor")
    rules.require(len(declared.axes) == len(tensor.extents), "view and tensor differ in rank")
    rules.check_shape(declared.tile)
    extents = tuple(tensor.extents[axis] for axis in declared.axes)
    strides = tuple(tensor.strides[axis] for axis in declared.axes)
    reordered = tensor._replace(extents=extents, strides=strides)
    return [View(reordered, declared.tile, declared.padding)]


def _as_results(op: Op, numbers: Sequence[Tile]) -> list[Tile]:
    elements = [tile_type(result.type).element for result in op.results]
    rules.require(all(map(rules.is_integer, elements)), "its results are integers")
    return [convert(number, element) for number, element in zip(numbers, elements)]


@translates("get_tensor_shape")
def _tensor_shape(translator: Translator, op: Op) -> list[Tile]:
    return _as_results(op, of_kind(translator[op["tensor"]], Tensor, "a tensor").extents)


def _view(translator: Translator, op: Op) -> tuple[View, ViewOf]:
    view = of_kind(translator[op["view"]], View, "a view")
    declared = of_kind(op["view"].type, ViewOf, "a view")
    return view, declared


@translates("get_index_space_shape")
def _tile_counts(translator: Translator, op: Op) -> list[Tile]:
    view, declared = _view(translator, op)
    axes = zip(view.tensor.extents, declared.steps)
    return _as_results(op, [binary("ceil_div", extent, step) for extent, step in axes])


class _Access:
    """The part of a view that an op's indices select."""

    def __init__(self, translator: Translator, op: Op) -> None:
        self.view, self._declared = _view(translator, op)
        self.pairs = None
        if self.view.tensor.element.bits == 4:
            self.pairs = Pairs(self.view, self._declared)
            self.view, self._declared = self.pairs.as_bytes()
        self.type = TileType(self.view.shape, self.view.tensor.element)
        self._index = [_narrowed(position) for position in translator.tiles(op["index"])]
        shapes = [
            (length,) if axis == self._declared.sparse_axis else ()
            for axis, length in enumerate(self.view.shape)
        ]
        rules.require([each.shape for each in self._index] == shapes, "its indices do not fit")

    @property
    def is_box(self) -> bool:
        tensor, declared = self.view.tensor, self._declared
        is_narrow = all(size.element is I32 for size in (*tensor.extents, *tensor.strides))
        return is_narrow and declared.steps == declared.tile and declared.sparse_axis is None

    def box(self) -> Iterator[Tile]:
        """The view and the indices, for `load_view` or `store_view`."""
        base, extents, strides = self.view.tensor[:3]
        yield apply(tile.MAKE_TENSOR_VIEW, base, *extents, *strides)
        for index in self._index:
            if index.element is I64:
                # An index past 32 bits is outside the tensor, and must not wrap back into it.
                fits = is_below(index, constant(2**31, I64))
                index = select(fits, convert(index, I32), constant(-1))
            yield index

    def coordinates(self) -> list[Tile]:
        return gathers.coordinates(self._index, self._declared.steps, self.view.shape)


@translates("load_view")
def _load(translator: Translator, op: Op) -> list[Tile]:
    access = _Access(translator, op)
    view, order = access.view, order_of(op)
    if access.is_box:
        operands = (operand.ir for operand in access.box())
        value = tile.LOAD_VIEW(*operands, result=access.type, padding=view.padding, **order)
        loaded = Tile(view.tensor.element, view.shape, value)
    else:
        loaded = gathers.load(view, access.coordinates(), **order)
    return [access.pairs.unpack(loaded) if access.pairs else loaded]


def _written(translator: Translator, op: Op) -> tuple[_Access, Tile]:
    access, value = _Access(translator, op), translator.tile(op["value"])
    if access.pairs:
        value = access.pairs.pack(value)
    rules.expect(value.type, access.type.shape, access.type.element)
    return access, value


@translates("store_view")
def _store(translator: Translator, op: Op) -> list[Tile]:
    access, value = _written(translator, op)
    if access.is_box:
        view, *index = (operand.ir for operand in access.box())
        tile.STORE_VIEW(view, value.ir, *index, **order_of(op))
    else:
        pointers, mask = gathers.addresses(access.view, access.coordinates())
        tile.STORE_PTR(pointers.ir, mask.ir, value.ir, **order_of(op))
    return []


@translates("atomic_red_view")
def _reduce_into(translator: Translator, op: Op) -> list[Tile]:
    access, value = _written(translator, op)
    rules.require(not access.pairs, "elements of 4 bits have no atomic updates")
    target = gathers.addresses(access.view, access.coordinates())
    apply(tile.ATOMIC_RMW, *target, value, mode=op["mode"], **order_of(op))
    return []
