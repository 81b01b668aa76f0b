"""`pipeline-loads`: fetch what a loop of multiplies loads ahead of time, into rings.

Before:  %a = load_view %view, %i, %k
After:   ring_fill %ring, %view, %i, %k
         %slot = ring_acquire %ring
         %a = load_shared %slot
         ring_release %ring

There are three kinds of ring. The copy engine fills a `tma` ring, and the threads of a producer
fill a `gather` ring with `cp.async`; `specialize-warps` later moves both kinds of fill to warps
that run ahead. Where there can be no producer, the warps that compute fill a `cp_async` ring: here
its fills move `slots - 1` trips earlier, and a barrier stands in for the release.
"""

from collections import defaultdict
from functools import partial

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import lookahead
from tilery.compiler.analysis.resources import operand_room, staged_bytes
from tilery.compiler.ir.control_flow import ForLoop, loops_around
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import Mapping, before, mapped, replace
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.pipeline_loads.candidates import Candidate, Chooser
from tilery.compiler.target import Target, tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import ops_in

_Ring = list[Candidate]
"""The tiles that take turns with one ring."""
_CARRIERS = {"tma": "TMA", "gather": "the producer's cp.async", "cp_async": "cp.async"}


def pipeline_loads(kernel: Kernel, target: Target) -> None:
    """Gives rings to the loads that can have them, while shared memory lasts."""
    multiplies, asked = Multiply.all_in(kernel.body), Options(kernel).stages
    if asked == 1 or not any(loops_around(each.op) for each in multiplies):
        return
    candidates = Chooser(kernel, target, multiplies).choose()
    rings = _share_rings([each for each in candidates if not each.is_optional])
    has_producer = any(each.has_producer for each in candidates)
    room = operand_room(kernel, target, has_producer) - sum(ring[0].size for ring in rings)
    room -= staged_bytes(multiplies, {each.value for each in candidates}, has_producer)
    stage_bytes = sum(ring[0].size for ring in rings if ring[0].loop)
    is_doubled = stage_bytes <= room
    for each in (each for each in candidates if each.is_optional):
        if each.size + (tuning.SLOTS_WORTH_KEEPING - 1) * stage_bytes <= room:
            rings.append([each])
            room -= each.size
        else:
            why = "it would leave the loop's rings too shallow"
            notes.refuse(each.op, "pipeline", "not fetched ahead", why)
    own: dict[ir.Block, list[tuple[Candidate, ir.Value]]] = defaultdict(list)
    for ring in rings:
        first = ring[0]
        # One slot each still lets a producer fill one ring while another is in use.
        if not is_doubled and (room < 0 or not first.has_producer):
            for each in ring:
                notes.refuse(each.op, "pipeline", "not fetched ahead", "shared memory is full")
            continue
        if first.loop and not is_doubled:
            notes.refuse(first.op, "pipeline", "one stage", "two would not fit in shared memory")
        least, most = 1, 2
        if first.loop and is_doubled:
            least, most = 2, max(2, asked or _useful_slots(first, stage_bytes))
        place = ops_in(kernel.body)[0] if first.has_producer else first.loop
        with ir.InsertionPoint(place), first.op.location:
            buffers = block_ops.ALLOCATE(
                result=first.buffer, ring=first.ring, slots=least, most_slots=most
            )
        for each in ring:
            notes.record(each.op, "pipeline", f"fetched ahead by {_CARRIERS[each.ring]}")
            if each.has_producer:
                _queue(each, buffers)
            else:
                own[each.op.block].append((each, buffers))
    for body, tiles in own.items():
        _fill_trips_ahead(ForLoop(body.owner), tiles)
    if rings:
        remove_dead_code(kernel)


def _useful_slots(candidate: Candidate, stage_bytes: int) -> int:
    if not candidate.has_producer:
        return tuning.USUAL_SLOTS
    return max(tuning.USUAL_SLOTS, min(tuning.MOST_SLOTS, tuning.BYTES_AHEAD // stage_bytes))


def _share_rings(candidates: list[Candidate]) -> list[_Ring]:
    """Loops that follow one another, and load alike, take turns with one ring."""

    def may_share(old: Candidate, new: Candidate) -> bool:
        if not new.has_producer or (old.ring, old.buffer) != (new.ring, new.buffer):
            return False
        if old.loop is None or new.loop is None:
            return False
        return old.loop not in loops_around(new.op) and new.loop not in loops_around(old.op)

    rings: list[_Ring] = []
    for new in candidates:
        ring = next((ring for ring in rings if all(may_share(old, new) for old in ring)), None)
        if ring is None:
            rings.append([new])
        else:
            ring.append(new)
    return rings


def _fill(candidate: Candidate, ring: ir.Value, trip: Mapping) -> None:
    """Starts the tile's loads, with their operands as `trip` maps them."""
    first = candidate.parts[0]
    if first.view is None:
        block_ops.RING_GATHER(ring, *mapped([first.pointers, first.mask], trip))
        return
    operands = mapped([first.view, *(i for part in candidate.parts for i in part.indices)], trip)
    block_ops.RING_FILL(ring, *operands, parts=len(candidate.parts), anchor=candidate.anchor)


def _queue(candidate: Candidate, ring: ir.Value) -> None:
    with before(candidate.op):
        _fill(candidate, ring, {})
        value = block_ops.LOAD_SHARED(block_ops.RING_ACQUIRE(ring))
        block_ops.RING_RELEASE(ring)
    replace(candidate.op, value)


def _fill_trips_ahead(loop: ForLoop, tiles: list[tuple[Candidate, ir.Value]]) -> None:
    _, first_ring = tiles[0]
    address_ops = lookahead.address_ops([part.op for each, _ in tiles for part in each.parts])

    def fill(index: ir.Value) -> None:
        trip = lookahead.trip_at(loop, address_ops, index)
        for candidate, ring in tiles:
            with candidate.op.location:
                _fill(candidate, ring, trip)

    def fill_ahead(origin: ir.Value, trips: ir.Value) -> list[ir.Value]:
        index, exists = lookahead.later_trip(loop, origin, trips)
        builder.if_else(exists, [], partial(fill, index))
        block_ops.RING_COMMIT()
        return []

    with before(loop.op):
        zero, one = builder.i32(0), builder.i32(1)
        ahead = tile.SUBI(block_ops.RING_DEPTH(first_ring), one)
        builder.for_loop(zero, ahead, one, [], lambda trips, _: fill_ahead(loop.start, trips))
    with before(ops_in(loop.body)[0]):
        block_ops.RING_WAIT(first_ring)
        block_ops.BARRIER()
        fill_ahead(loop.index, ahead)
    for candidate, ring in tiles:
        with before(candidate.op):
            value = block_ops.LOAD_SHARED(block_ops.RING_ACQUIRE(ring))
        replace(candidate.op, value)
