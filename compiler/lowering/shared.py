"""Moves registers to and from shared memory, with the widest instruction that the layouts allow.

An element's offset is linear in its index, so it is the XOR of a part that depends on the thread
and a constant for each register. Only the bits that both can set need an instruction.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from mlir import ir

from tilery.compiler.ir.views import operand
from tilery.compiler.layouts.algebra import (
    Bases,
    apply,
    bits_of,
    offset_of,
    other_registers,
    register_groups,
)
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering import words
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.state import Lowering, Registers, rule
from tilery.compiler.target import VECTOR_BYTES
from tilery.dialect import block_ops
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import Element
from tilery.dialect.types import Layout, SharedLayout, type_of

Items = dict[int, ir.Value]
"""Registers by their index."""


@dataclass(frozen=True)
class Buffer:
    """A tile in shared memory. A part's address is that of its first element."""

    address: Int
    element: Element
    layout: SharedLayout
    origin_bits: int = 0
    """The bits of `address` that say which part of a larger buffer this is."""

    @staticmethod
    def of(low: Lowering, value: ir.Value) -> "Buffer":
        tile = type_of(value)
        assert isinstance(tile.layout, SharedLayout)
        lacking = bits_of((1 << len(tile.layout.offsets)) - tile.size)
        origin_bits = reduce(or_, (offset_of(tile.layout, bit) for bit in lacking), 0)
        address = low.scalar(value)
        return Buffer(address, tile.element, tile.layout, origin_bits * tile.element.bytes)

    def offset(self, index: int) -> int:
        """In bytes."""
        return offset_of(self.layout, index) * self.element.bytes


@dataclass(frozen=True)
class Window:
    """The part of a buffer that starts at the index whose `bases` the bits of `position` pick."""

    position: Int
    bases: Bases


class Exchange:
    """The instructions that move one thread's elements. `layout.registers` may be in any order,
    and need not cover the buffer."""

    def __init__(
        self,
        low: Lowering,
        buffer: Buffer,
        layout: Layout,
        window: Window | None = None,
        matrices: bool = False,
        most: int = VECTOR_BYTES,
    ) -> None:
        self._buffer = buffer
        self._moving = window.bases if window else ()
        self.count, self.trans = 0, ""
        """How many 8x8 matrices `ldmatrix` or `stmatrix` moves at once; 0 for a plain access."""
        held, lanes = self._vector(layout, most), layout.lanes
        if matrices and (found := self._matrices(layout)):
            held, lanes = found
        self.groups = register_groups(layout, held)
        offsets = [buffer.offset(basis) for basis in lanes + layout.warps]
        self._thread = low.thread.linear(offsets)
        self._origin = 0
        if window and window.position.known is not None:
            self._origin = apply(window.bases, window.position.known)
        elif window:
            moves = [buffer.offset(basis) for basis in window.bases]
            self._thread ^= window.position.linear(moves)
            offsets += moves
        self._varying = reduce(or_, offsets)

    def place(self, index: int) -> dict[str, Any]:
        """The address operand of the instruction whose first element has this index."""
        buffer = self._buffer
        offset = buffer.offset(index ^ self._origin)
        # Where a part's origin lies within a swizzle, the swizzle flips it.
        flipped = buffer.origin_bits & (self._varying | offset)
        varying = self._varying | flipped
        moving = self._thread ^ offset & varying
        if flipped:
            address = (buffer.address ^ moving & flipped) + (moving & ~flipped)
        else:
            address = buffer.address + moving
        return address.at(offset & ~varying)

    def _aligned(self, bases: Bases, size: int) -> bool:
        return all(self._buffer.offset(basis) % size == 0 for basis in bases + self._moving)

    def _in_a_row(self, layout: Layout, size: int) -> Bases | None:
        """The register bits that make up `size` contiguous bytes, if there are such."""
        by_offset = {self._buffer.offset(bit): bit for bit in layout.registers}
        wanted = [step for step in (1, 2, 4, 8) if self._buffer.element.bytes <= step < size]
        return tuple(by_offset[step] for step in wanted) if {*wanted} <= {*by_offset} else None

    def _vector(self, layout: Layout, most: int) -> Bases:
        for size in (size for size in (16, 8, 4, 2) if size <= most):
            held = self._in_a_row(layout, size)
            others = tuple(bit for bit in sum(layout, ()) if bit not in (held or ()))
            if held is not None and self._aligned(others, size):
                return held
        return ()

    def _transposed_word(self, layout: Layout) -> Bases | None:
        """The register bits within 16 bits of a row, and then the one that picks from two rows."""
        half = self._in_a_row(layout, 2)
        others = other_registers(layout, half or ())
        if half is None or not others:
            return None
        # A fragment pairs the rows just below those of its lanes.
        below = layout.lanes[0] >> 1
        return (*half, below if below in others else others[0])

    def _matrices(self, layout: Layout) -> tuple[Bases, Bases] | None:
        """The register bits of one instruction, and the bases of the lanes that give addresses."""
        size, lanes = self._buffer.element.bytes, layout.lanes
        offsets = tuple(map(self._buffer.offset, lanes))
        word = self._in_a_row(layout, 4)
        if size <= 4 and word is not None and offsets[:2] == (4, 8):
            rows, trans = lanes[2:], ""
        elif size <= 2 and offsets[2:] == (2, 4, 8) and (word := self._transposed_word(layout)):
            rows, trans = word[-1:] + lanes[:2], ".trans"
        else:
            return None
        rest = other_registers(layout, word)
        if not self._aligned(rows + rest + layout.warps, VECTOR_BYTES):
            return None
        self.count, self.trans = 1 << len(rest[:2]), trans
        return word + rest[:2], (*rows, *rest[:2], 0, 0)[:5]


def read(low: Lowering, buffer: Buffer, layout: Layout, window: Window | None = None) -> Items:
    """This thread's elements, by what their registers add to the index."""
    exchange = Exchange(low, buffer, layout, window, matrices=True)
    if buffer.element.bits == 8 and (widened := _with_whole_words(buffer, layout)):
        greedy = Exchange(low, buffer, widened, window)
        if len(greedy.groups) < len(exchange.groups):
            return _own_bytes(low, buffer, layout, greedy)
    items: Items = {}
    for group in exchange.groups:
        loaded = _load(low, buffer.element, exchange, group)
        items.update(zip(group, words.from_words(low.emit, buffer.element, loaded, len(group))))
    return items


def _load(low: Lowering, element: Element, exchange: Exchange, group: list[int]) -> Registers:
    types, place = words.word_types(element, len(group)), exchange.place(group[0])
    if exchange.count:
        place |= {"count": exchange.count, "trans": exchange.trans}
        return low.emit.ptx(ptx.LOAD_MATRIX, types, **place)
    form = words.access_form(element, len(group))
    return low.emit.ptx(ptx.LOAD_SHARED, types, form=form, **place)


def _with_whole_words(buffer: Buffer, layout: Layout) -> Layout | None:
    """If lanes share the bytes of a word, the layout in which each has all of them."""
    in_word = buffer.layout.offsets[:2]
    shared_out = tuple(bit for bit in in_word if bit in layout.lanes)
    if not shared_out or not set(in_word) <= {*layout.lanes, *layout.registers}:
        return None
    lanes = tuple(0 if bit in shared_out else bit for bit in layout.lanes)
    return Layout(shared_out + layout.registers, lanes, layout.warps)


def _own_bytes(low: Lowering, buffer: Buffer, layout: Layout, exchange: Exchange) -> Items:
    """Reads whole words in vectors, and keeps this thread's bytes of each."""
    first = low.thread.linear([buffer.offset(bit) % 4 for bit in layout.lanes])
    items: Items = {}
    for group in exchange.groups:
        loaded = _load(low, buffer.element, exchange, group)
        for place, index in enumerate(group):
            if not index & sum(layout.lanes):
                items[index] = words.byte_of(low.emit, loaded[place // 4], first | place % 4)
    return items


def write(
    low: Lowering, buffer: Buffer, layout: Layout, items: Items, mask: ir.Value | None
) -> None:
    """Stores this thread's elements, if the mask is true or None."""
    matrices = mask is None and low.emit.target.has_stmatrix
    exchange, element = Exchange(low, buffer, layout, matrices=matrices), buffer.element
    for group in exchange.groups:
        data = words.to_words(low.emit, element, [items[index] for index in group])
        fields = {"data": data, **exchange.place(group[0])}
        if exchange.count:
            low.emit.ptx(ptx.STORE_MATRIX, count=exchange.count, trans=exchange.trans, **fields)
        else:
            form = words.access_form(element, len(group))
            low.emit.ptx(ptx.STORE_SHARED, mask=mask, form=form, **fields)


@rule(block_ops.ALLOCATE)
def lower_allocate(low: Lowering, op: ir.Operation) -> Registers:
    return [low.shared_address(attributes_of(op)["offset"]).value]


@rule(block_ops.VIEW_SHARED)
def lower_view_shared(low: Lowering, op: ir.Operation) -> Registers:
    whole = Buffer.of(low, operand(op, "buffer"))
    return [(whole.address + attributes_of(op)["offset"] * whole.element.bytes).value]


@rule(block_ops.STORE_SHARED)
def lower_store_shared(low: Lowering, op: ir.Operation) -> None:
    buffer, value = operand(op, "buffer"), operand(op, "value")
    layout = low.layout(value)
    write(low, Buffer.of(low, buffer), layout, low.by_index(value), low.is_owner(layout))
    if attributes_of(op)["for_wgmma"]:
        low.emit.ptx(ptx.PROXY_FENCE)


@rule(block_ops.LOAD_SHARED)
def lower_load_shared(low: Lowering, op: ir.Operation) -> Registers:
    items = read(low, Buffer.of(low, operand(op, "buffer")), low.layout(op.result))
    return [items[index] for index in low.indices(op.result)]


def load_element(low: Lowering, element: Element, address: Int) -> ir.Value:
    """The element at this address."""
    types, form = words.word_types(element, 1), words.access_form(element, 1)
    loaded = low.emit.ptx(ptx.LOAD_SHARED, types, form=form, **address.at())
    return words.from_words(low.emit, element, loaded, 1)[0]


def store_word(low: Lowering, address: Int, word: ir.Value) -> None:
    """Every thread stores a register of 32 or 64 bits."""
    low.emit.ptx(
        ptx.STORE_SHARED, mask=None, form=f".b{word.type.width}", data=word, **address.at()
    )


def read_element(low: Lowering, buffer: ir.Value, place: ir.Value) -> ir.Value:
    """The element that lies so many after the buffer's first."""
    element = type_of(buffer).element
    return load_element(low, element, low.scalar(buffer) + Int(low.emit, place) * element.bytes)


@rule(block_ops.GATHER_SHARED)
def lower_gather_shared(low: Lowering, op: ir.Operation) -> Registers:
    buffer, places = operand(op, "buffer"), low.values[operand(op, "places")]
    return [read_element(low, buffer, place) for place in places]


def barrier(low: Lowering, identifier: Int, threads: int) -> None:
    """Waits until so many threads have reached the named barrier."""
    operands = [identifier.value, low.number(threads).value]
    low.emit.create("nvvm.barrier", [], operands, operandSegmentSizes="array<i32: 1, 1, 0>")


def warp_barrier(low: Lowering) -> None:
    """Waits for every lane of this warp."""
    low.emit.create("nvvm.bar.warp.sync", [], [low.number(-1).value])


@rule(block_ops.BARRIER)
def lower_barrier(low: Lowering, _: ir.Operation) -> None:
    if low.warps == 1:
        warp_barrier(low)
    else:
        barrier(low, low.number(low.role_barrier), 32 * low.warps)
