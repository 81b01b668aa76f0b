"""Passes that keep memory busy while a kernel with no multiplies computes.

`prefetch-next-trip` loads a loop's tiles one trip early and carries them in registers, or asks L2
for them.

`prefetch-next-block` serves blocks whose tiles fill the registers, and which so have no neighbour
to overlap with. Each asks L2 for the tiles of the block that will most likely follow it.
"""

from collections import defaultdict
from collections.abc import Iterable

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory, lookahead
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.analysis.memory import is_weak_load
from tilery.compiler.analysis.resources import peak_words
from tilery.compiler.ir.addressing import at_launch, less
from tilery.compiler.ir.control_flow import LOOPS, ForLoop, carry_more
from tilery.compiler.ir.editing import Mapping, after, before, clone_all, mapped, replace
from tilery.compiler.ir.rebuild import like
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.views import MemoryOp, Multiply
from tilery.compiler.target import REGISTER_FILE, tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import effects, find_all, ops_in, walk
from tilery.dialect.types import type_of


def prefetch_next_block(kernel: Kernel) -> None:
    """For the large loads outside any loop."""
    weak = filter(is_weak_load, find_all(kernel.body, tile.LOAD_VIEW))
    large = (op for op in weak if _bytes(op) >= tuning.SMALLEST_BLOCK_PREFETCH_BYTES)
    loads = [op for op in large if op.block == kernel.body]
    if not loads or (words := peak_words(kernel)) < tuning.CROWDED_WORDS:
        return
    resident = max(1, REGISTER_FILE // (2 * words))
    facts = Facts(kernel)
    for load in loads:
        steps = lookahead.address_ops([load])
        ids = [op.result for op in steps if block_ops.CTA_ID.matches(op)]
        if ids and describe(MemoryOp(load), facts).contiguous and not any(map(effects, steps)):
            notes.record(load, "access", "also prefetched into L2 for a later block")
            # Otherwise results would push the prefetched tiles out of L2 before they are read.
            Decisions(kernel).evict_stores = True
            with after(loads[-1]), load.location:
                _prefetch_block(kernel, load, steps, ids[0], resident)


def _bytes(load: ir.Operation) -> int:
    return type_of(load.result).bytes


def _prefetch_block(
    kernel: Kernel, load: ir.Operation, steps: list[ir.Operation], own: ir.Value, resident: int
) -> None:
    later = tile.ADDI(own, at_launch(("mul", ("processors",), resident)))
    mapping: Mapping = {own: later}

    def fetch() -> None:
        clone_all([op for op in steps if own not in op.results], mapping)
        _request(load, mapped(load.operands, mapping))

    ctas = Decisions(kernel).ctas
    assert ctas is not None
    builder.if_else(less(later, at_launch(ctas), unsigned=True), [], fetch)


def prefetch_next_trip(kernel: Kernel) -> None:
    """For innermost loops that multiply no matrices."""
    by_body: dict[ir.Block, list[ir.Operation]] = defaultdict(list)
    for load in find_all(kernel.body, tile.LOAD_VIEW):
        if ForLoop.of(load.parent) and type_of(load.result).shape:
            by_body[load.block].append(load)
    if not by_body:
        return
    # With few threads resident, one trip's loads are too few to cover the memory's latency.
    is_crowded = peak_words(kernel) >= tuning.CROWDED_WORDS
    for body, loads in by_body.items():
        if any(op.name in LOOPS or Multiply.of(op) for op in walk(body)):
            continue
        memory = Memory(kernel)
        loads = [load for load in loads if _can_look_ahead(load, memory)]
        large = [load for load in loads if _bytes(load) >= tuning.SMALLEST_TRIP_PREFETCH_BYTES]
        accesses = [describe(MemoryOp(load), memory.facts) for load in large]
        is_wide = all(each.width_bytes >= tuning.LEAST_CARRIED_VECTOR_BYTES for each in accesses)
        carries = is_wide and 0 < sum(map(_bytes, loads)) <= tuning.MOST_CARRIED_BYTES
        # Large tiles that wait two trips in L2 are pushed out by results, unless those go first.
        is_long = sum(map(_bytes, loads)) > tuning.MOST_CARRIED_BYTES
        trips = 2 if is_crowded and (Decisions(kernel).evict_stores or not is_long) else 1
        for load, access in zip(large, accesses):
            if access.contiguous and (is_crowded or not carries):
                with after(loads[-1]), load.location:
                    _prefetch_trip(load, trips)
        if carries:
            _carry(ForLoop(body.owner), loads)


def _can_look_ahead(load: ir.Operation, memory: Memory) -> bool:
    obstacle = lookahead.obstacle(load, memory)
    if obstacle:
        notes.refuse(load, "pipeline", "not fetched ahead", obstacle)
    return not obstacle


def _request(load: ir.Operation, operands: Iterable[ir.Value]) -> None:
    kind = type_of(load.result)
    block_ops.PREFETCH(*operands, shape=kind.shape, element=kind.element.name)


def _prefetch_trip(load: ir.Operation, trips: int) -> None:
    notes.record(load, "pipeline", "prefetched into L2 for a later trip")
    loop = ForLoop(load.parent)
    at, exists = lookahead.later_trip(loop, loop.index, builder.i32(trips))
    builder.if_else(exists, [], lambda: _request(load, lookahead.operands_at(load, at)))


def _carry(loop: ForLoop, loads: list[ir.Operation]) -> None:
    def load_early(origin: ir.Value, trips: int) -> list[ir.Value]:
        at, exists = lookahead.later_trip(loop, origin, builder.i32(trips))
        tiles = []
        for load in loads:
            with load.location:
                view, first, *rest = lookahead.operands_at(load, at)
                # An index out of range touches no memory.
                first = tile.SELECT(exists, first, builder.i32(-1))
                tiles.append(like(load, [view, first, *rest], type_of(load.result).shape))
        return tiles

    with before(loop.op):
        initial = load_early(loop.start, 0)
    with before(ops_in(loop.body)[0]):
        following = load_early(loop.index, 1)
    _, carried = carry_more(loop, initial, following)
    for load, value in zip(loads, carried):
        notes.record(load, "pipeline", "loaded one trip ahead")
        replace(load, value)
