"""Gives each running block its `alloca`s, as one slot of a pool in global memory.

A block takes a slot's lock as it starts, and frees it as it ends. It tries the slot of its own
number first, so blocks that run together seldom meet.

    Before:  %p = alloca size=64        After:  %slot = scf.while { atomic_cas locks[%slot] }
             ...                                %p = offset pool, %slot * 64
                                                ...
                                                store_ptr locks[%slot], 0 release
"""

from mlir import ir

from tilery.compiler.ir.editing import replace
from tilery.compiler.layouts.algebra import log2
from tilery.compiler.target import tuning
from tilery.dialect import builder, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, terminator


def expand_allocas(kernel: Kernel) -> None:
    """Leaves no `alloca` in the kernel."""
    allocas = find_all(kernel.body, tile.ALLOCA)
    if not allocas:
        return
    offsets, size, alignment = [], 0, 8
    for attributes in map(attributes_of, allocas):
        size += -size % attributes["alignment"]
        offsets.append(size)
        size, alignment = size + attributes["size"], max(alignment, attributes["alignment"])
    size += -size % alignment
    slots = min(tuning.MOST_ALLOCA_SLOTS, 1 << log2(max(tuning.ALLOCA_POOL_BYTES // size, 1)))
    name = f"alloca.{size}.{alignment}"
    with ir.InsertionPoint.at_block_begin(kernel.body), allocas[0].location:
        locks = tile.GET_GLOBAL(symbol=f"{name}.locks", size=max(slots * I32.bytes, 8))
        pool = tile.GET_GLOBAL(symbol=name, size=slots * size, alignment=alignment)
        slot = _take_slot(locks, slots)
        base = tile.OFFSET(pool, slot, scale=size)
        addresses = [tile.OFFSET(base, builder.i32(offset), scale=1) for offset in offsets]
    with ir.InsertionPoint(terminator(kernel.body)), allocas[0].location:
        lock = tile.OFFSET(locks, slot, scale=I32.bytes)
        tile.STORE_PTR(lock, builder.boolean(True), builder.i32(0), ordering="release")
    for op, address in zip(allocas, addresses):
        replace(op, address)


def _take_slot(locks: ir.Value, slots: int) -> ir.Value:
    number = tile.GET_TILE_BLOCK_ID(axis=2)
    for axis in (1, 0):
        row = tile.MULI(number, tile.GET_NUM_TILE_BLOCKS(axis=axis))
        number = tile.ADDI(row, tile.GET_TILE_BLOCK_ID(axis=axis))

    def try_lock(carried: list[ir.Value]) -> tuple[ir.Value, list[ir.Value]]:
        slot = tile.ANDI(carried[0], builder.i32(slots - 1))
        lock, free = tile.OFFSET(locks, slot, scale=I32.bytes), builder.i32(0)
        old = tile.ATOMIC_CAS(lock, builder.boolean(True), free, builder.i32(1), ordering="acquire")
        return tile.CMPI(old, free, predicate="not_equal"), [slot]

    (slot,) = builder.while_loop(
        [number], try_lock, lambda carried: [tile.ADDI(carried[0], builder.i32(1))]
    )
    return slot
