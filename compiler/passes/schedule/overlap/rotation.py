"""Software-pipelines a loop whose first products feed second multiplies, in two stages.

    first(0); arithmetic(0)
    for j in 1..n { start first(j); start second(j - 1); wait first; arithmetic(j); wait second }
    second(n - 1)

The warpgroups then take turns to start their multiplies, so that one's arithmetic also runs under
the other's multiplies. Neither half of that pays alone.

Where the multiplies are too short to cover the arithmetic, as with a head of 64, it is cut in two
at the first op that waits for a reduction. A warpgroup then always has work, and takes no turns:

    for j in 1..n { start first(j); rest(j - 1); start second(j - 1); wait first; reduce(j); .. }
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilery.compiler.analysis.multiplies import slot_of
from tilery.compiler.analysis.resources import tile_registers
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import (
    Mapping,
    before,
    clone,
    clone_all,
    in_registers,
    mapped,
    replace,
)
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.overlap.deferral import overwrites_buffers
from tilery.compiler.passes.schedule.overlap.in_flight import (
    count_pending,
    releases_of,
    starts_in,
    wait_of,
)
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import OPS, Effect
from tilery.dialect.traversal import (
    constant_value,
    effects,
    is_elementwise,
    is_inside,
    operands_within,
    ops_in,
    producer,
    terminator,
    users,
    work_in,
)
from tilery.dialect.types import type_of

_FREE = (tile.CONSTANT, tile.RESHAPE, tile.BROADCAST)
"""Free to repeat, and costly to carry."""


@dataclass
class Plan:
    """A loop's body, in the parts that the rotation keeps together."""

    loop: ForLoop
    seconds: list[Multiply]
    places: list[int]
    """Of the carried values that the second stage updates."""
    prepare: list[ir.Operation]
    start_first: list[ir.Operation]
    arithmetic: list[ir.Operation]
    late: list[ir.Operation]
    """What overwrites the second multiplies' left operands, and so must wait for them."""
    start_second: list[ir.Operation]
    """With what rescales their accumulators or follows a cut, to run under the first ones."""
    finish_second: list[ir.Operation]
    crossing: list[ir.Value]
    """What `start_second` needs from its own trip."""
    takes_turns: bool = False
    barrier: ir.Operation | None = None
    """The reduction that the wait for the second multiplies must stay behind. `ptxas` would move
    that wait to the top of the arithmetic, above all after a mask's branch. Where they are
    shorter than the arithmetic, as with padded heads of 96, it does 2% better left alone."""


def plan(loop: ForLoop, registers: int, has_groups: bool, is_alone: bool) -> Plan | str | None:
    """How to rotate the loop, or why not. None if no product feeds a multiply.

    Only a kernel's one matrix loop is cut. Beside another, its further tile in registers spills.
    """
    starts, end = starts_in(loop.body), terminator(loop.body)
    seconds = [start for start in starts if users(wait_of(start).result) == [end]]
    firsts = [start for start in starts if all(start.op != each.op for each in seconds)]
    fed = backward_slice([each.lhs for each in seconds], lambda op: op.block == loop.body)
    if not any(first.result in fed for first in firsts):
        return None
    if reason := _obstacle(loop, firsts, seconds, registers):
        return reason
    cut = _after_reduction(loop, wait_of(firsts[0]).result)
    may_cut = has_groups and is_alone
    if cut and may_cut and (found := _cut_in_two(loop, firsts, seconds, cut, registers)):
        return found
    if (found := _divide(loop, firsts, seconds, None)) is None:
        return "its accumulators take part in other arithmetic"
    found.takes_turns = has_groups
    if cut and _are_as_long(seconds, firsts):
        found.barrier = next(filter(tile.REDUCE.matches, found.arithmetic), None)
    return found


def _cut_in_two(
    loop: ForLoop, firsts: list[Multiply], seconds: list[Multiply], cut: ir.Operation, room: int
) -> Plan | None:
    """None unless the second multiplies are short, and what crosses the cut fits in `room`."""
    scores, sums = ([wait_of(each).result for each in group] for group in (firsts, seconds))
    is_light = 2 * _registers(sums) <= _registers(scores)
    if not (is_light and (found := _divide(loop, firsts, seconds, cut))):
        return None
    kept = [each for each in found.crossing if type_of(each).size >= type_of(cut.result).size]
    # The next first multiply overwrites its product, so only a value made from that can cross.
    are_copies = all((op := producer(value)) and is_elementwise(op) for value in kept)
    lefts = {each.lhs for each in seconds}
    return found if are_copies and _registers([*scores, *sums, *lefts, *kept]) <= room else None


def _registers(tiles: Iterable[ir.Value]) -> int:
    return sum(map(tile_registers, tiles))


def _are_as_long(seconds: list[Multiply], firsts: list[Multiply]) -> bool:
    """By their columns. A product in parts takes as long as if each part were the widest."""

    def widest(multiplies: list[Multiply]) -> int:
        return max(each.columns or type_of(each.result).shape[-1] for each in multiplies)

    return len(seconds) * widest(seconds) >= widest(firsts)


def _after_reduction(loop: ForLoop, product: ir.Value) -> ir.Operation | None:
    """The first op on tiles like the product that waits for a reduction."""
    reduced: set[ir.Value] = set()
    for op in ops_in(loop.body):
        if tile.REDUCE.matches(op) or not reduced.isdisjoint(op.operands):
            if is_elementwise(op) and type_of(op.result).shape == type_of(product).shape:
                return op
            reduced.update(op.results)
    return None


def _obstacle(
    loop: ForLoop, firsts: list[Multiply], seconds: list[Multiply], registers: int
) -> str | None:
    starts = [*firsts, *seconds]
    if len(starts) < len(Multiply.all_in(loop.body)) or Effect.WRITE in effects(loop.op):
        return "the loop writes memory, or has multiplies that do not run on every trip"
    if any(wait_of(first).is_before_in_block(firsts[-1].op) for first in firsts):
        return "its first multiplies cannot all be in flight at once"
    if overwrites_buffers(loop):
        return "the next trip overwrites its operands' buffers"
    if not all(in_registers(each.lhs) for each in seconds):
        return "a second multiply takes its left operand from shared memory"
    held = {wait_of(each).result for each in starts} | {each.lhs for each in seconds}
    needed = _registers(held)
    return f"that would take {needed} registers for tiles" if needed > registers else None


def _divide(
    loop: ForLoop, firsts: list[Multiply], seconds: list[Multiply], cut: ir.Operation | None
) -> Plan | None:
    """The second stage takes all that follows from the accumulators, and from `cut`."""
    body, multiplies = loop.body, [each.op for each in seconds]
    buffers = (value for each in seconds for value in (slot_of(each.rhs), each.rhs))
    fetched = [value for value in dict.fromkeys(buffers) if is_inside(value, loop.op)]
    fetch = [value.owner.operation for value in fetched]
    waits = list(dict.fromkeys(map(wait_of, seconds)))
    finish = [*waits, *dict.fromkeys(op for each in seconds for op in releases_of(body, each))]
    places = [loop.yielded.index(wait.result) for wait in waits]

    if cut:
        for place, value in enumerate(loop.yielded):
            sources = backward_slice([value], lambda op: op.block == body)
            if cut.result in sources and place not in places:
                places.append(place)

    delayed = {loop.carried[place] for place in places}
    tail: list[ir.Operation] = []
    head: list[ir.Operation] = []
    for op in (op for op in work_in(body) if op not in fetch + multiplies + finish):
        is_delayed = (cut is not None and op == cut) or not delayed.isdisjoint(operands_within(op))
        delayed.update(op.results if is_delayed else ())
        (tail if is_delayed else head).append(op)
    on_time = [value for place, value in enumerate(loop.yielded) if place not in places]
    is_sound = (
        all(each.op in head for each in firsts)
        and delayed.isdisjoint(on_time if cut else [*on_time, *(each.lhs for each in seconds)])
        and all(user in fetch + multiplies for value in fetched for user in users(value))
        and all(is_elementwise(op) or (cut and not (op.regions or effects(op))) for op in tail)
    )
    if not is_sound:
        return None

    inputs = [value for op in (*tail, *multiplies) for value in op.operands]
    needed = backward_slice(inputs, lambda op: op in head and OPS.get(op.name) in _FREE)
    repeated = [op for op in head if OPS.get(op.name) in _FREE and op.result in needed]
    # Waiting for the operands first keeps `ptxas` from putting the rescaling ahead of `first`.
    start = [*fetch, *repeated, *tail, *multiplies]
    made = {result for op in start for result in op.results} | delayed
    used = dict.fromkeys(value for op in start for value in op.operands)
    crossing = [value for value in used if value not in made and is_inside(value, loop.op)]
    lefts = [each.lhs for each in seconds if all(user in multiplies for user in users(each.lhs))]
    late = [op for op in head if not effects(op) and not set(lefts).isdisjoint(op.results)]
    head = [op for op in head if op not in late]
    begin, end = head.index(firsts[0].op), head.index(firsts[-1].op) + 1
    parts = head[:begin], head[begin:end], head[end:]
    return Plan(loop, seconds, places, *parts, late, start, finish, crossing)


def rotate(plan: Plan) -> None:
    """The new loop carries the old one's values, and then the plan's crossing ones."""
    loop = plan.loop
    start, stop, step, initial = loop.start, loop.stop, loop.step, loop.initial

    def run() -> list[ir.Value]:
        state = _trip(plan, start, initial, overlapped=False)
        following = tile.ADDI(start, step)
        if constant_value(step) != 1:
            # The sum could overflow, but only if there is no second trip.
            has_more = less(step, tile.SUBI(stop, start), unsigned=True)
            following = tile.SELECT(has_more, following, stop)
        later = partial(_trip, plan, overlapped=True)
        state = builder.for_loop(following, stop, step, state, later)
        _finish_second(plan, _start_second(plan, state), state)
        count_pending(ir.InsertionPoint.current.block)
        return state[: len(initial)]

    with before(loop.op):
        types = [result.type for result in loop.results]
        results = builder.if_else(less(start, stop), types, run, lambda: initial)
    replace(loop.op, *results)


def _trip(plan: Plan, index: ir.Value, state: list[ir.Value], overlapped: bool) -> list[ir.Value]:
    mapping = dict(zip(plan.loop.body.arguments, [index, *state]))
    clone_all(plan.prepare, mapping)
    if plan.takes_turns:
        block_ops.TAKE_TURN()
    clone_all(plan.start_first, mapping)
    second = _start_second(plan, state) if overlapped else None
    if plan.takes_turns:
        block_ops.PASS_TURN()
    for op in plan.arithmetic:
        clone(op, mapping)
        if overlapped and op is plan.barrier:
            block_ops.KEEP_ORDER()
    sums = list(state)
    if second is not None:
        _finish_second(plan, second, sums)
    clone_all(plan.late, mapping)
    count_pending(ir.InsertionPoint.current.block)
    carried = mapped([*plan.loop.yielded, *plan.crossing], mapping)
    for place in plan.places:
        carried[place] = sums[place]
    return carried


def _start_second(plan: Plan, state: list[ir.Value]) -> Mapping:
    mapping = dict(zip(plan.crossing, state[len(plan.loop.results) :]))
    mapping.update((plan.loop.carried[place], state[place]) for place in plan.places)
    clone_all(plan.start_second, mapping)
    return mapping


def _finish_second(plan: Plan, mapping: Mapping, state: list[ir.Value]) -> None:
    """Puts the sums in their places in `state`."""
    clone_all(plan.finish_second, mapping)
    for place in plan.places:
        state[place] = mapping[plan.loop.yielded[place]]
