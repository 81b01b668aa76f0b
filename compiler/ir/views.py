"""Typed views of tile ops, whose operands go by the names in the op table."""

from functools import cache
from typing import ClassVar, Generic, Self, TypeVar

from mlir import ir

from tilery.compiler.layouts.algebra import long_axes
from tilery.compiler.layouts.matrix import Side
from tilery.compiler.target.matrix import INSTRUCTIONS, MatrixInstruction
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, Effect, OpDef, attributes_of, decode, set_attribute
from tilery.dialect.elements import ELEMENTS
from tilery.dialect.traversal import constant_value, find_all, is_unused, row_of, users, view_parts
from tilery.dialect.types import TileType, type_of

T = TypeVar("T")

VIEW_ACCESSES = (tile.LOAD_VIEW, tile.STORE_VIEW)
LOADS = (tile.LOAD_VIEW, tile.LOAD_PTR)
STORES = (tile.STORE_VIEW, tile.STORE_PTR)
ATOMICS = (tile.ATOMIC_RMW, tile.ATOMIC_CAS)
ACCESSES = (*LOADS, *STORES, *ATOMICS, block_ops.UPDATE_VIEW)
FILLS = (block_ops.RING_FILL, block_ops.RING_GATHER)
BULK_COPIES = (block_ops.FETCH_IN_BULK, block_ops.LOAD_IN_BULK, block_ops.STORE_IN_BULK)
RELABELS = (tile.RESHAPE, tile.PERMUTE)
"""The ops that keep every element once, and only renumber it."""
SPREADS = (*RELABELS, tile.BROADCAST)
"""Those that may also repeat it."""
FREE_OPS = (*SPREADS, tile.CONSTANT)
"""They cost no instructions, however often they are repeated."""


@cache
def _position(op_name: str, name: str) -> int | None:
    names = [spelled.removeprefix("*") for spelled in OPS[op_name].operands]
    return names.index(name) if name in names else None


def operand(op: ir.Operation, name: str) -> ir.Value:
    """The operand of this name; None if the op has none."""
    position = _position(op.name, name)
    return None if position is None else op.operands[position]


def set_operand(op: ir.Operation, name: str, value: ir.Value) -> None:
    """Replaces the operand of this name."""
    op.operands[_position(op.name, name)] = value


def indices_of(op: ir.Operation) -> list[ir.Value]:
    """The operands named `indices`, if any."""
    position = _position(op.name, "indices")
    return [] if position is None else list(op.operands)[position:]


def source_of(op: ir.Operation) -> ir.Value:
    """The operand of a shape op, a conversion, a reduction or a scan."""
    return operand(op, "source")


def origin_through(value: ir.Value, *rows: OpDef) -> ir.Value:
    """What the value is made from by a chain of such ops, each of one operand."""
    while row_of(value) in rows:
        (value,) = value.owner.operands
    return value


def with_constant(value: ir.Value, row: OpDef) -> tuple[ir.Value, int] | None:
    """The operands, if the value is this op of something and an integer constant."""
    number = constant_value(operand(value.owner, "rhs")) if row.defines(value) else None
    return None if number is None else (operand(value.owner, "lhs"), int(number))


def is_scalar_check(op: ir.Operation) -> bool:
    """Whether it is an `assert` on which all threads agree."""
    return tile.ASSERT.matches(op) and not type_of(operand(op, "condition")).shape


class OpView:
    """A tile op, seen as one of the kinds in `ROWS`."""

    ROWS: ClassVar[tuple[OpDef, ...]]

    def __init__(self, op: ir.Operation) -> None:
        self.op = op.operation

    @classmethod
    def of(cls, op: ir.Operation) -> Self | None:
        """The view, if the op is of this kind."""
        return cls(op) if OPS.get(op.name) in cls.ROWS else None

    @classmethod
    def defining(cls, value: ir.Value) -> Self | None:
        """The view, if an op of this kind defines the value."""
        return cls.of(value.owner) if isinstance(value, ir.OpResult) else None

    @classmethod
    def all_in(cls, block: ir.Block, *rows: OpDef) -> list[Self]:
        """At any depth, in program order; only of these rows, if any are given."""
        return [cls(op) for op in find_all(block, *(rows or cls.ROWS))]

    @property
    def row(self) -> OpDef:
        return OPS[self.op.name]

    @property
    def result(self) -> ir.Value:
        return self.op.result


class _Operand:
    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, view: OpView, _: type) -> ir.Value:
        return operand(view.op, self._name)

    def __set__(self, view: OpView, value: ir.Value) -> None:
        set_operand(view.op, self._name, value)


class _Attribute(Generic[T]):
    def __init__(self, default: T) -> None:
        self._default = default

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, view: OpView, _: type) -> T:
        stored = view.op.attributes.get(self._name)
        value: T = self._default if stored is None else decode(stored)
        return value

    def __set__(self, view: OpView, value: T) -> None:
        set_attribute(view.op, self._name, value)


class Multiply(OpView):
    """A matrix product, before or after its instruction is chosen."""

    ROWS = (tile.MMAF, tile.MMAI, block_ops.MMA_START)
    lhs, rhs, acc = _Operand(), _Operand(), _Operand()
    unsigned_lhs, unsigned_rhs = _Attribute(False), _Attribute(False)
    most_columns, fast_acc = _Attribute(256), _Attribute(False)
    depth, columns = _Attribute(0), _Attribute(0)

    @property
    def factors(self) -> tuple[ir.Value, ir.Value]:
        return self.lhs, self.rhs

    def factor(self, side: Side) -> ir.Value:
        return self.lhs if side is Side.LEFT else self.rhs

    def is_unsigned(self, side: Side) -> bool:
        return self.unsigned_lhs if side is Side.LEFT else self.unsigned_rhs

    @property
    def starts_at_zero(self) -> bool:
        return constant_value(self.acc) == 0

    def like(self, lhs: ir.Value, rhs: ir.Value, acc: ir.Value) -> ir.Value:
        """Builds the same op on other operands."""
        return self.row(lhs, rhs, acc, result=type_of(acc), **attributes_of(self.op))

    @property
    def instruction(self) -> MatrixInstruction:
        """Only of an `mma_start`."""
        return INSTRUCTIONS[self.op.attributes["instruction"].value]


class MemoryOp(OpView):
    """An op on global memory. It has a `view` and `indices`, or `pointers` and a `mask`."""

    ROWS = (*ACCESSES, *FILLS, *BULK_COPIES, block_ops.STORE_ASYNC, block_ops.PREFETCH)
    view, pointers, mask = _Operand(), _Operand(), _Operand()
    value, fill, expected, ring = _Operand(), _Operand(), _Operand(), _Operand()
    vector_axis, vector_width = _Attribute(0), _Attribute(1)
    parts, anchor, rounds_to_tf32 = _Attribute(1), _Attribute(""), _Attribute(False)
    live, in_elements = _Attribute[tuple[int, ...]](()), _Attribute(False)
    ordering, padding, mode = _Attribute("weak"), _Attribute("zero"), _Attribute("")

    @property
    def indices(self) -> list[ir.Value]:
        return indices_of(self.op)

    @property
    def indices_by_part(self) -> list[list[ir.Value]]:
        indices, rank = self.indices, len(self.type.shape)
        return [indices[first : first + rank] for first in range(0, len(indices), rank)]

    @property
    def address(self) -> ir.Value:
        """The view or the pointers."""
        view = self.view
        return self.pointers if view is None else view

    @property
    def tile(self) -> ir.Value:
        """The tile that it reads or writes; for a fill, the ring."""
        if self.row.has_result:
            return self.result
        value = self.value
        return self.ring if value is None else value

    @property
    def type(self) -> TileType:
        """The shape and element of what it moves; for a fill, of one part."""
        if self.parts > 1:
            whole = type_of(self.ring)
            axis = min(long_axes(whole.shape))
            part = (*whole.shape[:axis], whole.shape[axis] // self.parts, *whole.shape[axis + 1 :])
            return whole.with_shape(part)
        if self.row is block_ops.PREFETCH:
            shape, element = (decode(self.op.attributes[name]) for name in ("shape", "element"))
            return TileType(shape, ELEMENTS[element])
        return type_of(self.tile)

    @property
    def writes(self) -> bool:
        return Effect.WRITE in self.row.effect

    @property
    def is_ordered(self) -> bool:
        """Whether other blocks may rely on when it happens."""
        return self.ordering != "weak"

    @property
    def is_mere_update(self) -> bool:
        """Whether it is an atomic update that orders nothing and whose result nobody sees."""
        is_blind = bool(self.mode) and all(map(is_unused, self.op.results))
        return is_blind and self.ordering in ("weak", "relaxed")

    @property
    def unit_axis(self) -> int | None:
        """The tile's longest axis along which its view is known to be contiguous."""
        if self.view is None:
            return None
        strides = view_parts(self.view)[2]
        units = [axis for axis, stride in enumerate(strides) if constant_value(stride) == 1]
        return max(reversed(units), key=self.type.shape.__getitem__, default=None)


class Allocation(OpView):
    """A buffer in shared memory, or a ring of them."""

    ROWS = (block_ops.ALLOCATE,)
    ring, slots, most_slots = _Attribute(""), _Attribute(0), _Attribute(0)
    paired, warp = _Attribute(False), _Attribute[int | None](None)
    live_bytes = _Attribute(0)
    offset, barriers = _Attribute[int | None](None), _Attribute[int | None](None)

    @classmethod
    def behind(cls, value: ir.Value) -> Self | None:
        """That of a buffer, a view of one, a ring's slot or a formatted tile."""
        handles = (block_ops.VIEW_SHARED, block_ops.RING_ACQUIRE, tile.FORMAT)
        return cls.defining(origin_through(value, *handles))

    @property
    def slot_bytes(self) -> int:
        return self.live_bytes or type_of(self.result).bytes

    @property
    def fills(self) -> list[MemoryOp]:
        """Of a ring, in no order."""
        return [MemoryOp(op) for op in users(self.result) if OPS.get(op.name) in FILLS]

    @property
    def acquires(self) -> list[ir.Operation]:
        """Of a ring, in no order."""
        return list(filter(block_ops.RING_ACQUIRE.matches, users(self.result)))

    @property
    def has_producer(self) -> bool:
        """Whether warps that do not compute fill it, and mbarriers guard its slots."""
        return self.ring in ("tma", "gather")

    @property
    def extent(self) -> range:
        """Its bytes, once `allocate-shared` has placed it."""
        assert self.offset is not None
        return range(self.offset, self.offset + self.slot_bytes * max(1, self.slots))
