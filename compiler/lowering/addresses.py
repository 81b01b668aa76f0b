"""Where each register of a view access lies in memory, and whether it lies inside the view."""

from collections.abc import Callable
from typing import Any

from mlir import ir

from tilery.compiler.analysis.accesses import decided
from tilery.compiler.ir.views import MemoryOp, indices_of
from tilery.compiler.layouts.algebra import bits_of, coordinate, log2, register_groups
from tilery.compiler.lowering.integers import Int, conjunction
from tilery.compiler.lowering.state import Lowering
from tilery.compiler.target import MAX_ADDRESS_OFFSET
from tilery.dialect.elements import I32
from tilery.dialect.traversal import view_parts
from tilery.dialect.types import Layout

_I32_MAX = I32.limits[1]


def vector_groups(layout: Layout, run: tuple[int, ...], length: int) -> list[list[int]]:
    """A thread's register indices, in groups that are `length` in a row along `run`."""
    return register_groups(layout, run[: log2(length)])


def index_in_range(low: Lowering, index: ir.Value, size: int) -> ir.Value | None:
    """Whether `index * size` is neither negative nor too large for i32; None if that is certain."""
    lowest, highest = low.facts.range(index)
    if lowest >= 0 and highest <= _I32_MAX // size:
        return None
    return low.scalar(index).compare("ule", _I32_MAX // size)


class ViewAddresses:
    """One thread's addresses and masks for a view access in a layout."""

    def __init__(
        self, low: Lowering, op: ir.Operation, layout: Layout, indices: list[ir.Value] | None = None
    ) -> None:
        self.access = access = decided(MemoryOp(op))
        self._low = low
        base, self._extents, strides = view_parts(MemoryOp(op).view)
        self._strides = [low.scalar(stride) for stride in strides]
        self._room: dict[int, Int] = {}
        """By axis, how many elements lie from this thread's first to the view's edge."""
        self.tile_room: dict[int, Int] = {}
        offset = low.number(0).wide()
        for axis, (index, size) in enumerate(zip(indices or indices_of(op), access.shape)):
            threads = layout.lanes + layout.warps
            first = low.thread.linear([coordinate(access.shape, axis, basis) for basis in threads])
            origin = low.scalar(index) * size
            offset += (origin + first).wide() * self._strides[axis].wide()
            lowest, highest = low.facts.range(index)
            shortest, _ = low.facts.range(self._extents[axis])
            if lowest < 0 or (highest + 1) * size > shortest:
                extent = low.scalar(self._extents[axis])
                room = (extent if shortest >= 0 else extent.binary("intr.smax", 0)) - origin
                if (valid := index_in_range(low, index, size)) is not None:
                    room = low.number(0).unless(valid, room)
                self.tile_room[axis], self._room[axis] = room, room - first
        self._first = low.scalar(base) + offset * access.element.bytes

    def address(self, index: int) -> dict[str, Any]:
        """The `address` register and the constant `offset` of an instruction."""
        address, offset = self._first, 0
        for axis, stride in enumerate(self._strides):
            distance = coordinate(self.access.shape, axis, index) * self.access.element.bytes
            known = stride.known
            if known is not None and abs(offset + distance * known) <= MAX_ADDRESS_OFFSET:
                offset += distance * known
            else:
                address += stride.wide() * distance
        return address.at(offset)

    def inside(self, index: int) -> ir.Value | None:
        tests = (
            room.compare("sgt", coordinate(self.access.shape, axis, index))
            for axis, room in self._room.items()
        )
        return conjunction(self._low.emit, *tests)

    def bytes_inside(self, index: int, length: int) -> ir.Value:
        """How many bytes of the vector of `length` elements at this index lie inside the view."""
        axis, count = self.access.axis, self._low.number(length)
        if self.may_cut(length):
            room = self._room[axis] - coordinate(self.access.shape, axis, index)
            count = room.binary("intr.smin", length)
        size, inside = count * self.access.element.bytes, self.inside(index)
        return (size if inside is None else self._low.number(0).unless(inside, size)).value

    def is_interior(self) -> ir.Value | None:
        """Whether the whole tile lies inside the view; None if that is certain."""
        shape = self.access.shape
        tests = (room.compare("sge", shape[axis]) for axis, room in self.tile_room.items())
        return conjunction(self._low.emit, *tests)

    def may_cut(self, length: int) -> bool:
        """Whether the view's edge can fall within a vector."""
        axis = self.access.axis
        return axis in self._room and self._low.facts.divisor(self._extents[axis]) < length

    def cuts(self, length: int) -> ir.Value:
        """Whether it does in this tile. That is the same in every thread."""
        room = self.tile_room[self.access.axis]
        at_edge = room.compare("ult", self.access.shape[self.access.axis])
        return conjunction(self._low.emit, at_edge, (room & length - 1).compare("ne", 0))


def pointer_places(low: Lowering, pointers: ir.Value) -> Callable[[int], dict[str, Any]]:
    """The `address` register and the constant `offset` for each register of a tile of pointers.

    Pointers that are a known distance apart share a register.
    """
    registers, steps = low.by_index(pointers), low.facts.steps(pointers)
    reach = MAX_ADDRESS_OFFSET // max(1, len(steps))
    near = {1 << bit: step for bit, step in enumerate(steps) if step and 0 < step <= reach}

    def place(index: int) -> dict[str, Any]:
        folded = [bit for bit in bits_of(index) if bit in near]
        offset = sum(near[bit] for bit in folded)
        return {"address": registers[index - sum(folded)], "offset": offset}

    return place
