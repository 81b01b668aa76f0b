"""Views of 4-bit elements, which lie two to a byte along an axis of stride 1, low bits first."""

import math
from dataclasses import replace

from tilery.dialect import rules, tile
from tilery.dialect.elements import I8
from tilery.frontend.emission.arithmetic import binary, check
from tilery.frontend.emission.values import Shape, Tile, View, apply, reshape
from tilery.frontend.tile_ir.bytecode.model import ViewOf


class Pairs:
    """Translates such a view to one of bytes, and its tiles to and from theirs."""

    def __init__(self, view: View, declared: ViewOf) -> None:
        self._view, self._declared = view, declared
        paired = [
            axis
            for axis, own in enumerate(declared.axes)
            if declared.tensor.strides[own] == 1
            and view.shape[axis] % 2 == declared.steps[axis] % 2 == 0
        ]
        rules.require(bool(paired), "tiles of 4-bit elements need whole bytes along a stride of 1")
        rules.require(view.padding == "zero", "4-bit elements are padded only with zero")
        self._axis = paired[-1]

    def as_bytes(self) -> tuple[View, ViewOf]:
        """Also checks that no row starts or ends within a byte."""
        tensor, shape = self._view.tensor, self._halved(self._view.shape)
        extents, strides = list(tensor.extents), list(tensor.strides)
        for axis, extent in enumerate(tensor.extents):
            sizes = extents if axis == self._axis else strides
            is_whole = binary("==", binary("&", sizes[axis], 1), 0)
            if axis != self._axis:
                is_whole = binary("|", is_whole, binary("<=", extent, 1))
            check(is_whole, "a row of 4-bit elements starts or ends within a byte")
            sizes[axis] = binary("/", sizes[axis], 2)
        tensor = tensor._replace(extents=tuple(extents), strides=tuple(strides), element=I8)
        steps = self._halved(self._declared.steps)
        return View(tensor, shape), replace(self._declared, tile=shape, steps=steps)

    def unpack(self, loaded: Tile) -> Tile:
        """The elements that a tile of bytes holds."""
        rows, size = self._swapped(loaded), math.prod(self._view.shape)
        flat = reshape(rows, (size // 2,))
        elements = apply(tile.UNPACK, flat, element=self._view.tensor.element, shape=(size,))
        return self._swapped(reshape(elements, (*rows.shape[:-1], 2 * rows.shape[-1])))

    def pack(self, value: Tile) -> Tile:
        """The inverse of `unpack`."""
        rules.expect(value.type, self._view.shape, self._view.tensor.element)
        rows, size = self._swapped(value), math.prod(self._view.shape)
        flat = apply(tile.PACK, reshape(rows, (size,)), element=I8, shape=(size // 2,))
        return self._swapped(reshape(flat, (*rows.shape[:-1], rows.shape[-1] // 2)))

    def _halved(self, sizes: Shape) -> Shape:
        return tuple(size // 2 if axis == self._axis else size for axis, size in enumerate(sizes))

    def _swapped(self, value: Tile) -> Tile:
        """With the paired axis and the last one in each other's place."""
        order = list(range(len(value.shape)))
        order[self._axis], order[-1] = order[-1], order[self._axis]
        is_last = self._axis == len(order) - 1
        return value if is_last else apply(tile.PERMUTE, value, permutation=tuple(order))
