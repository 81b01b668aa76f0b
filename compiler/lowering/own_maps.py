"""Tensor maps that the kernel makes for itself, because a bare host makes none.

The copy engine reads a map only from global memory. So each ring has a pool of them there, with a
lock for each. As a thread block starts, one of its warps locks a place, writes the map in the
ring's empty slot, and copies it there. The place's number stays in shared memory.
"""

from typing import Any

from mlir import ir

from tilery.compiler.analysis.boxes import MAP_OPERATORS
from tilery.compiler.ir.views import Allocation
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.lowering import instructions as ptx
from tilery.compiler.lowering.emitter import digest
from tilery.compiler.lowering.integers import Int
from tilery.compiler.lowering.shared import load_element, store_word, warp_barrier
from tilery.compiler.lowering.state import Lowering
from tilery.compiler.target import SLOT_BARRIER_BYTES, SYSTEM_SHARED_BYTES, WARP_THREADS, tuning
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.contract.manifest import TENSOR_MAP_BYTES, TensorMap
from tilery.dialect.elements import I32

_DATA_TYPES = {"UINT8": 0, "UINT16": 1, "UINT32": 2, "UINT64": 4, "TFLOAT32": 11}
"""PTX's numbers for the types that loads use."""


def computed(low: Lowering, expression: Expr) -> Int:
    """What a host would work out, in 64 bits."""
    if isinstance(expression, int):
        return Int(low.emit, low.emit.constant(expression, "i64"))
    if expression[0] in MAP_OPERATORS:
        first, second = (computed(low, operand) for operand in expression[1:])
        return first.binary(MAP_OPERATORS[expression[0]], second)
    element = dict(low.kernel.signature.inputs())[expression]
    given = Int(low.emit, low.argument(expression, element))
    return given if element.bits == 64 else given.wide(unsigned=element.kind != "signed")


def _rings(low: Lowering) -> list[Allocation]:
    """Those that have a map, and are still used."""
    rings = Allocation.all_in(low.kernel.body)
    return [ring for ring in rings if ring.ring == "tma" and low.ring_ops[ring.result]]


def free_all(low: Lowering) -> None:
    """At the kernel's end. Every warp that computes waits for every fill, so all are done."""
    for ring in _rings(low):
        with low.emit.when(low.thread.compare("eq", 0)):
            OwnMap(low, ring).free()


class OwnMap:
    """The tensor map of one ring."""

    def __init__(self, low: Lowering, ring: Allocation) -> None:
        self._low, self._ring = low, ring
        self._number = [each.op for each in _rings(low)].index(ring.op)
        self._note = low.shared_address((ring.barriers or 0) + ring.slots * SLOT_BARRIER_BYTES)
        # With a place for every thread block that could be resident, none waits for another.
        target, decided = low.emit.target, low.decided
        threads = WARP_THREADS * (decided.compute_warps + decided.producer_warps)
        room, own = (n + SYSTEM_SHARED_BYTES for n in (target.shared_bytes, decided.shared_bytes))
        self._resident = min(room // own, target.resident_threads // threads)
        self._places = tuning.MOST_PROCESSORS * self._resident

    def make(self, described: TensorMap) -> None:
        """Before the barrier that starts the producer."""
        low, emit = self._low, self._low.emit
        draft, lane = low.scalar(self._ring.result), low.thread & WARP_THREADS - 1
        with emit.when(low.warp.compare("eq", self._number % low.warps)):
            store_word(low, draft + lane * (TENSOR_MAP_BYTES // WARP_THREADS), low.number(0).value)
            warp_barrier(low)
            with emit.when(lane.compare("eq", 0)):
                self._write(draft, described)
                store_word(low, self._note, self._lock_a_place())
            warp_barrier(low)
            emit.ptx(ptx.PUBLISH_TENSOR_MAP, to=self.address(), map=draft.value)
            emit.ptx(ptx.PROXY_FENCE)

    def address(self) -> ir.Value:
        """In global memory."""
        return (self._pool() + (self._place() * TENSOR_MAP_BYTES).wide(unsigned=True)).value

    def free(self) -> None:
        """Nothing that the next owner could disturb is still in flight, so this orders nothing."""
        low, lock = self._low, self._lock(self._place())
        low.emit.ptx(ptx.STORE_GLOBAL, form=".b32", data=low.number(0).value, **lock)

    def _write(self, draft: Int, described: TensorMap) -> None:
        low, emit = self._low, self._low.emit

        def put(field: str, value: int | ir.Value, axis: int | None = None) -> None:
            bits = 64 if field in ("global_address", "global_stride") else 32
            where = {"map": draft.value, "axis": "" if axis is None else f"{axis}, "}
            emit.ptx(ptx.SET_IN_TENSOR_MAP, field=field, bits=bits, value=value, **where)

        put("global_address", computed(low, described.address).value)
        put("rank", len(described.box) - 1)
        put("elemtype", _DATA_TYPES[described.data_type])
        put("swizzle_mode", log2(max(described.swizzle_bytes // 16, 1)))
        for axis, (extent, size) in enumerate(zip(described.extents, described.box)):
            # No map can be empty. `Corner` keeps the loads of an empty view outside it.
            length = computed(low, ("max", extent, 1))
            put("global_dim", emit.op("llvm.trunc", "i32", length.value), axis)
            put("box_dim", size, axis)
            put("element_stride", 1, axis)
        for axis, stride in enumerate(described.strides):
            put("global_stride", computed(low, stride).value, axis)

    def _lock_a_place(self) -> ir.Value:
        """From the multiprocessor's own, which are free unless a thread block has moved."""
        emit = self._low.emit

        def attempt(carried: list[ir.Value]) -> list[ir.Value]:
            place = Int(emit, carried[0]).binary("urem", self._places)
            lock = self._lock(place)
            (held,) = emit.ptx(ptx.COMPARE_AND_SWAP, ["i32"], bits=32, expected=0, data=1, **lock)
            return [Int(emit, held).compare("ne", 0), place.value]

        first = self._low.special("smid") * self._resident
        (place,) = emit.repeat(
            [first.value], [first.value.type], attempt, lambda at: [(Int(emit, at[0]) + 1).value]
        )
        return place

    def _lock(self, place: Int) -> dict[str, Any]:
        """The operands of an access to the place's lock."""
        locks = self._pool() + self._places * TENSOR_MAP_BYTES
        address = locks + (place * 4).wide(unsigned=True)
        return {"mask": None, "order": ".relaxed.gpu", **address.at()}

    def _place(self) -> Int:
        return Int(self._low.emit, load_element(self._low, I32, self._note))

    def _pool(self) -> Int:
        """The maps, and then their locks."""
        emit, name = self._low.emit, f"tilery_maps${digest(self._low.kernel.name)}${self._number}"
        kind = f"!llvm.array<{self._places * (TENSOR_MAP_BYTES + 4)} x i8>"
        base = emit.global_pointer(name, "internal", "#llvm.zero", kind, TENSOR_MAP_BYTES)
        return Int(emit, emit.op("llvm.ptrtoint", "i64", base))
