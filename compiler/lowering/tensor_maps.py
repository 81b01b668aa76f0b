"""The coordinates by which the copy engine finds a tile.

A view that the host knows has a tensor map of its own. One that is made in the kernel, such as the
rows of one sequence, has a *floating* map: as large as one tile, with two more axes whose strides
of 16 and 2^34 bytes reach any address. The kernel moves it so that the map's far edges fall on the
view's, and the engine then pads and clips there as usual:

    map        |0 . . . . . 7|
    tile               |0 1 2|3 4 5 6 7|      3 rows of the tile lie in the view

A window may cross both edges, so its floating map has the view's own extents, and starts with it.
"""

from collections.abc import Sequence

from mlir import ir

from tilery.compiler.analysis import boxes as tma
from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.layouts.algebra import coordinate, log2
from tilery.compiler.lowering.addresses import index_in_range
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.own_maps import computed
from tilery.compiler.lowering.state import Lowering
from tilery.compiler.target import VECTOR_BYTES
from tilery.dialect.elements import POINTER
from tilery.dialect.traversal import view_parts


def map_argument(low: Lowering, op: MemoryOp, boxes: tma.Boxes) -> ir.Value:
    """The kernel parameter that holds the op's tensor map."""
    return low.argument(tma.tensor_map(low.facts, op, boxes))


class Corner:
    """Where one tile starts, in the coordinates of its tensor map."""

    def __init__(
        self, low: Lowering, op: MemoryOp, boxes: tma.Boxes, indices: Sequence[ir.Value]
    ) -> None:
        self._low, self._boxes = low, boxes
        self._axes, self._shift = boxes.long_axes if op.anchor else boxes.axes, list[Int]()
        self.exists: ir.Value | None = None
        """For a store, false if it must be dropped; None if the coordinates see to that."""
        if op.in_elements:
            self._origins = list(map(low.scalar, indices))
            self._shift_by(self._distance_to_view(op))
            return
        self._origins = [low.scalar(index) * size for index, size in zip(indices, boxes.tile)]
        self._valid = [index_in_range(low, index, size) for index, size in zip(indices, boxes.tile)]
        if op.anchor:
            self._float(op)
        elif op.writes:
            self.exists = conjunction(low.emit, *self._valid)
        else:
            if low.emit.target.is_bare:
                filled = (low.scalar(size).compare("sgt", 0) for size in view_parts(op.view)[1])
                self._valid = [conjunction(low.emit, *each) for each in zip(self._valid, filled)]
            self._origins = [
                origin if valid is None else low.number(-size).unless(valid, origin)
                for origin, valid, size in zip(self._origins, self._valid, boxes.tile)
            ]

    def coordinates(self, first: int, warp_bases: Sequence[int] = ()) -> list[ir.Value]:
        """Of the box at this index of the tile, which each warp moves by its own bases."""
        places = []
        for axis in self._axes:
            own = [coordinate(self._boxes.tile, axis, basis) for basis in warp_bases]
            origin = self._origins[axis] + (self._low.warp.linear(own) if own else 0)
            places.append(origin + coordinate(self._boxes.tile, axis, first))
        return [place.value for place in (*places, *self._shift)]

    def _float(self, op: MemoryOp) -> None:
        low, boxes = self._low, self._boxes
        _, extents, strides = view_parts(op.view)
        distance, is_empty = self._distance_to_view(op), []
        for axis, size in enumerate(boxes.tile):
            origin, valid = self._origins[axis], self._valid[axis]
            room = low.scalar(extents[axis]).binary("intr.smax", 0) - origin
            room = room.binary("intr.smax", 0).binary("intr.smin", size)
            room = room if valid is None else low.number(0).unless(valid, room)
            self._origins[axis] = low.number(size) - room
            steps = origin - self._origins[axis] if axis in self._axes else origin
            distance += steps.wide() * low.scalar(strides[axis]).wide() * boxes.element_bytes
            if axis not in self._axes:
                is_empty.append(room.compare("eq", 0))
        for outside in is_empty:
            unit = boxes.unit_axis
            self._origins[unit] = self._origins[unit].unless(outside, boxes.tile[unit])
        self._shift_by(distance)

    def _distance_to_view(self, op: MemoryOp) -> Int:
        low = self._low
        start = tma.anchor_address(op.anchor)
        is_bare = low.emit.target.is_bare
        anchor = computed(low, start) if is_bare else Int(low.emit, low.argument(start, POINTER))
        return low.scalar(view_parts(op.view)[0]) - anchor

    def _shift_by(self, distance: Int) -> None:
        emit = self._low.emit
        for stride in (VECTOR_BYTES, tma.FAR_STRIDE):
            steps = distance >> log2(stride) & tma.SHIFT_EXTENT - 1
            self._shift.append(Int(emit, emit.op("llvm.trunc", "i32", steps.value)))
