"""`pipeline-loads`: fetch the tiles that feed a loop of multiplies ahead of time, into rings.

Before:  %a = load_view %view, %i, %k
After:   ring_fill %ring, %view, %i, %k
         %slot = ring_acquire %ring
         %a = load_shared %slot
         ring_release %ring

With TMA, `specialize-warps` later moves the fills to a thread that runs ahead. With `cp.async`
every thread copies a share, so here the fills move `slots - 1` trips earlier, and a barrier
stands in for the release. Any other load stays as it is.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory, boxes, lookahead
from tilery.compiler.analysis.accesses import Access, describe
from tilery.compiler.analysis.multiplies import is_multiply
from tilery.compiler.analysis.resources import operand_room, staged_bytes
from tilery.compiler.ir.control_flow import ForLoop, loops_around
from tilery.compiler.ir.editing import before, replace
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.slicing import ProgramSlice, backward_slice
from tilery.compiler.ir.views import RELABELS, MemoryOp, Multiply
from tilery.compiler.layouts import shared
from tilery.compiler.target import Target, tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import ops_in, walk
from tilery.dialect.types import TileType, type_of


@dataclass(frozen=True, eq=False)
class Candidate:
    op: ir.Operation
    access: Access
    loop: ir.Operation | None
    """The loop of multiplies that it is in; None for a tile that is loaded once, before one."""

    @property
    def buffer(self) -> TileType:
        access = self.access
        layout = shared.for_operand(access.shape, access.axis, access.element.bytes)
        return TileType(access.shape, access.element, layout)

    @property
    def size(self) -> int:
        return self.buffer.bytes


def pipeline_loads(kernel: Kernel, target: Target) -> None:
    multiplies = [op for op in walk(kernel.body) if is_multiply(op)]
    if Options(kernel).stages == 1 or not any(map(loops_around, multiplies)):
        return
    facts = Facts(kernel)
    memory = Memory(kernel, facts)
    candidates = _find_candidates(kernel, multiplies, facts)
    methods = {c: _choose_method(kernel, target, c, facts, memory) for c in candidates}
    if not any(method == "tma" and c.loop for c, method in methods.items()):
        methods = {c: method for c, method in methods.items() if c.loop}
    rings = _share_rings({c: method for c, method in methods.items() if method})
    has_producer = "tma" in methods.values()
    in_rings = {candidate.op.result for candidate, method in methods.items() if method}
    room = operand_room(kernel, target, has_producer) - sum(group[0].size for group in rings)
    room -= staged_bytes(list(map(Multiply, multiplies)), in_rings, has_producer)
    stage_bytes = sum(group[0].size for group in rings if group[0].loop)
    is_doubled = stage_bytes <= room
    if not is_doubled:
        notes.record(multiplies[0], "pipeline", "one stage: two would not fit in shared memory")
        # One slot each still lets the copy engine fill one ring while another is in use.
        rings = [group for group in rings if methods[group[0]] == "tma" and room >= 0]
    by_threads: dict[ir.Block, list[tuple[ir.Operation, ir.Value]]] = defaultdict(list)
    for group in rings:
        method = methods[group[0]]
        least, most = 1, 2
        if group[0].loop and is_doubled:
            useful = min(tuning.MOST_SLOTS, tuning.BYTES_AHEAD // stage_bytes)
            enough = max(tuning.USUAL_SLOTS, useful if method == "tma" else 0)
            least, most = 2, max(2, Options(kernel).stages or enough)
        with (
            before(ops_in(kernel.body)[0] if method == "tma" else group[0].loop),
            group[0].op.location,
        ):
            ring = block_ops.ALLOCATE(
                result=group[0].buffer, ring=method, slots=least, most_slots=most
            )
        for candidate in group:
            if method == "tma":
                _queue(candidate.op, ring)
            else:
                by_threads[candidate.op.block].append((candidate.op, ring))
    for loads in by_threads.values():
        _prefetch(loads[0][0].parent, loads)


def _find_candidates(
    kernel: Kernel, multiplies: list[ir.Operation], facts: Facts
) -> list[Candidate]:
    operands = [value for op in multiplies for value in op.operands[:2]]
    direct = backward_slice(operands, lambda op: OPS.get(op.name) in RELABELS)
    feeding = backward_slice(operands, lambda op: op.name in OPS)
    loops = {loop for op in multiplies for loop in loops_around(op)[:1]}
    candidates = []
    for op in walk(kernel.body):
        if OPS.get(op.name) is tile.LOAD_VIEW and op.result in feeding:
            loop = next((loop for loop in loops_around(op)[:1] if loop in loops), None)
            candidate = Candidate(op, describe(MemoryOp(op), facts), loop)
            if op.result in direct or (loop and candidate.size >= tuning.SMALLEST_INDIRECT_BYTES):
                candidates.append(candidate)
    return candidates


def _choose_method(
    kernel: Kernel, target: Target, candidate: Candidate, facts: Facts, memory: Memory
) -> str:
    """`tma`, `cp_async`, or nothing."""
    op, attributes = candidate.op, attributes_of(candidate.op)
    if attributes["padding"] != "zero" or attributes["ordering"] != "weak":
        notes.record(op, "pipeline", "not fetched ahead: that needs a weak load, padded with zero")
        return ""
    no_tma = _tma_obstacle(kernel, candidate, facts, memory) if target.has_wgmma else target.arch
    if no_tma is None:
        notes.record(op, "pipeline", "fetched ahead by TMA")
        return "tma"
    no_copy = _copy_obstacle(candidate, memory)
    text = f"not fetched ahead: {no_copy}" if no_copy else "fetched ahead by cp.async"
    notes.record(op, "pipeline", f"{text} (no TMA: {no_tma})")
    return "" if no_copy else "cp_async"


def _tma_obstacle(kernel: Kernel, candidate: Candidate, facts: Facts, memory: Memory) -> str | None:
    view = candidate.op.operands[0]
    if reason := boxes.obstacle(kernel, facts, view, candidate.access):
        return reason
    if boxes.load_boxes(candidate.access) is None:
        return "the tile does not divide into boxes"
    if not memory.may_move(candidate.op):
        return "the memory may change while the kernel runs"
    if not _suits_one_thread(candidate.op, memory):
        return "its indices or its loop depend on tiles"
    return None


def _suits_one_thread(load: ir.Operation, memory: Memory) -> bool:
    """Whether a thread can work out the load's operands by itself, ahead of the others."""
    needed = ProgramSlice([load])
    if any(type_of(value).size > 1 for value in needed.values):
        return False
    return all(not OPS[op.name].effect or memory.may_move(op) for op in needed.ops())


def _copy_obstacle(candidate: Candidate, memory: Memory) -> str | None:
    op, access, loop = candidate.op, candidate.access, candidate.loop
    if access.width * access.element.bytes < 4 or (access.limit and not access.contiguous):
        return access.limit
    return "it is not in a loop of multiplies" if loop is None else lookahead.obstacle(op, memory)


def _share_rings(methods: dict[Candidate, str]) -> list[list[Candidate]]:
    """Loops that follow one another, and load alike, take turns with one ring."""
    rings: list[list[Candidate]] = []
    for candidate, method in methods.items():

        def suits(group: list[Candidate], new: Candidate) -> bool:
            return all(
                methods[old] == "tma"
                and old.buffer == new.buffer
                and old.loop is not None
                and new.loop is not None
                and old.loop not in loops_around(new.op)
                and new.loop not in loops_around(old.op)
                for old in group
            )

        group = next((g for g in rings if method == "tma" and suits(g, candidate)), None)
        if group is None:
            rings.append([candidate])
        else:
            group.append(candidate)
    return rings


def _queue(load: ir.Operation, ring: ir.Value) -> None:
    with before(load):
        block_ops.RING_FILL(ring, *load.operands)
        value = block_ops.LOAD_SHARED(block_ops.RING_ACQUIRE(ring))
        block_ops.RING_RELEASE(ring)
    replace(load, value)


def _prefetch(loop: ir.Operation, loads: list[tuple[ir.Operation, ir.Value]]) -> None:
    start, body, first_ring = loop.operands[0], builder.body_of(loop), loads[0][1]
    index = body.arguments[0]

    def fill(at: ir.Value) -> None:
        for load, ring in loads:
            with load.location:
                block_ops.RING_FILL(ring, *lookahead.operands_at(load, at))

    def fill_ahead(origin: ir.Value, trips: ir.Value) -> list[ir.Value]:
        at, exists = lookahead.later_trip(ForLoop(loop), origin, trips)
        builder.if_else(exists, [], partial(fill, at))
        block_ops.RING_COMMIT()
        return []

    with before(loop):
        ahead = tile.SUBI(block_ops.RING_DEPTH(first_ring), builder.i32(1))
        builder.for_loop(
            builder.i32(0), ahead, builder.i32(1), [], lambda i, _: fill_ahead(start, i)
        )
    with before(ops_in(body)[0]):
        block_ops.RING_WAIT(first_ring)
        block_ops.BARRIER()
        fill_ahead(index, ahead)
    for load, ring in loads:
        with before(load):
            value = block_ops.LOAD_SHARED(block_ops.RING_ACQUIRE(ring))
        replace(load, value)
