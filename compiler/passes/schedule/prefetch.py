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
from tilery.compiler.analysis import Aliases, Facts, lookahead
from tilery.compiler.analysis.accesses import describe
from tilery.compiler.ir.addressing import is_ordered, less
from tilery.compiler.ir.editing import (
    Mapping,
    after,
    backward_slice,
    before,
    clone,
    is_multiply,
    replace,
)
from tilery.compiler.ir.rebuild import LOOPS, like
from tilery.compiler.passes.schedule.choose_warps import peak_words
from tilery.compiler.passes.schedule.map_blocks import at_launch
from tilery.compiler.target import REGISTER_FILE
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.contract.expressions import from_json
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import effects, find_all, ops_in, producer, walk
from tilery.dialect.types import type_of

_CROWDED_WORDS = REGISTER_FILE // 4
_SMALLEST_BYTES = 16384
_SMALLEST_AHEAD_BYTES = 1024
_MOST_CARRIED_BYTES = 32768


def prefetch_next_block(kernel: Kernel) -> None:
    loads = [op for op in find_all(kernel.body, tile.LOAD_VIEW) if op.block == kernel.body]
    loads = [op for op in loads if _bytes(op) >= _SMALLEST_BYTES and not is_ordered(op)]
    if not loads or (words := peak_words(kernel)) < _CROWDED_WORDS:
        return
    resident = max(1, REGISTER_FILE // (2 * words))
    facts, ops = Facts(kernel), ops_in(kernel.body)
    for load in loads:
        sources = set(map(producer, backward_slice(load.operands)))
        steps = [op for op in ops if op in sources]
        ids = [op.result for op in steps if op.name == "tile.cta_id"]
        if ids and describe(load, facts).contiguous and not any(map(effects, steps)):
            notes.record(load, "access", "also prefetched into L2 for a later block")
            # Otherwise results would push the prefetched tiles out of L2 before they are read.
            kernel.set("evict_stores", True)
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
        for op in steps:
            if own not in op.results:
                clone(op, mapping)
        _request(load, (mapping.get(value, value) for value in load.operands))

    builder.if_else(less(later, at_launch(from_json(kernel.get("ctas"))), unsigned=True), [], fetch)


def prefetch_next_trip(kernel: Kernel) -> None:
    by_body: dict[ir.Block, list[ir.Operation]] = defaultdict(list)
    for load in find_all(kernel.body, tile.LOAD_VIEW):
        if load.parent.name == "scf.for" and type_of(load.result).shape:
            by_body[load.block].append(load)
    if not by_body:
        return
    # With few threads resident, one trip's loads are too few to cover the memory's latency.
    is_crowded = peak_words(kernel) >= _CROWDED_WORDS
    for body, loads in by_body.items():
        if any(op.name in LOOPS or is_multiply(op) for op in walk(body)):
            continue
        aliases, facts = Aliases(kernel), Facts(kernel)
        loads = [load for load in loads if lookahead.obstacle(load, aliases) is None]
        large = [load for load in loads if _bytes(load) >= _SMALLEST_AHEAD_BYTES]
        accesses = [describe(load, facts) for load in large]
        # Narrow loads take a register and an address each, which costs more than it gains.
        is_wide = all(access.width * access.element.bytes >= 8 for access in accesses)
        carries = is_wide and 0 < sum(map(_bytes, loads)) <= _MOST_CARRIED_BYTES
        for load, access in zip(large, accesses):
            if access.contiguous and (is_crowded or not carries):
                with after(loads[-1]), load.location:
                    _prefetch_trip(load, 2 if is_crowded else 1)
        if carries:
            _carry(loads[0].parent, loads)


def _request(load: ir.Operation, operands: Iterable[ir.Value]) -> None:
    kind = type_of(load.result)
    block_ops.PREFETCH(*operands, shape=kind.shape, element=kind.element.name)


def _prefetch_trip(load: ir.Operation, trips: int) -> None:
    notes.record(load, "pipeline", "prefetched into L2 for a later trip")
    at, exists = lookahead.later_trip(load.parent, load.block.arguments[0], builder.i32(trips))
    builder.if_else(exists, [], lambda: _request(load, lookahead.operands_at(load, at)))


def _carry(loop: ir.Operation, loads: list[ir.Operation]) -> None:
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

    body = builder.body_of(loop)
    *work, end = ops_in(body)
    with before(loop):
        initial = [*loop.operands[3:], *load_early(loop.operands[0], 0)]
    with before(work[0]):
        following = load_early(body.arguments[0], 1)

    def adopt(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        for old, new in zip((*body.arguments, *(op.result for op in loads)), (index, *carried)):
            old.replace_all_uses_with(new)
        for op in ops_in(body)[:-1]:
            index.owner.append(op)
        return [*end.operands, *following]

    with before(loop):
        start, stop, step = loop.operands[:3]
        results = builder.for_loop(start, stop, step, initial, adopt)
    replace(loop, *results)
    for load in loads:
        notes.record(load, "pipeline", "loaded one trip ahead")
        load.erase()
