"""`overlap-multiplies`: keep the tensor cores busy by waiting for a `wgmma` later.

A loop that only accumulates leaves each trip's multiplies in flight, and frees the previous trip's
slots. A loop in which one product feeds a second multiply is rotated, so that the second runs
under the next trip's arithmetic:

    first(0); arithmetic(0)
    for j in 1..n { start first(j); start second(j - 1); wait first; arithmetic(j); wait second }
    second(n - 1)

The warpgroups then take turns to start their multiplies, so that one's arithmetic also runs under
the other's multiplies. Neither half of that pays alone.
"""

from dataclasses import dataclass
from functools import partial

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis.multiplies import consumer_block, slot_of
from tilery.compiler.analysis.resources import held_words, register_budget, thread_registers
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import Mapping, after, before, clone, replace
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import Multiply
from tilery.compiler.target import GROUP_WARPS
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    constant_value,
    effects,
    find_all,
    is_inside,
    only_user,
    ops_in,
    terminator,
    users,
    walk_op,
)
from tilery.dialect.types import SharedLayout, type_of

_FREE = (tile.CONSTANT, tile.RESHAPE, tile.BROADCAST)


def overlap_multiplies(kernel: Kernel) -> None:
    multiplies = find_all(kernel.body, block_ops.MMA_START)
    takes_turns, rotated = Decisions(kernel).compute_warps > GROUP_WARPS, False
    for loop in dict.fromkeys(loop for op in multiplies for loop in loops_around(op)[:1]):
        starts = find_all(builder.body_of(loop), block_ops.MMA_START)
        if loop.name != "scf.for" or not all(_may_run_on(op, loop) for op in starts):
            continue
        if _only_accumulates(loop, starts):
            notes.record(starts[0], "overlap", "stays in flight into the next trip")
            _defer(_guarded(loop), starts)
        elif (
            len(starts) == 2
            and _has_room(kernel, *starts)
            and (plan := _plan_rotation(loop, *starts))
        ):
            notes.record(starts[1], "overlap", "runs under the next trip's arithmetic")
            _Rotation(plan, takes_turns).apply()
            rotated = True
    if rotated and takes_turns:
        with before(ops_in(consumer_block(kernel))[0]):
            block_ops.PASS_TURN(opening=True)
    if rotated:
        remove_dead_code(kernel)


def _has_room(kernel: Kernel, first: ir.Operation, second: ir.Operation) -> bool:
    """Whether both accumulators and the operand between them fit in registers at once."""
    words = sum(map(held_words, (first.result, second.result, Multiply(second).lhs)))
    needed = thread_registers(words, Decisions(kernel).compute_warps)
    if needed > register_budget(kernel):
        notes.refuse(second, "overlap", "not overlapped", f"that would take {needed} registers")
    return needed <= register_budget(kernel)


def _buffers(start: ir.Operation) -> list[ir.Value]:
    shared = (v for v in start.operands[:2] if isinstance(type_of(v).layout, SharedLayout))
    return list(map(slot_of, shared))


def _may_run_on(start: ir.Operation, loop: ir.Operation) -> bool:
    """Whether nothing will overwrite the multiply's buffers until they are released."""

    def is_stable(buffer: ir.Value) -> bool:
        if not is_inside(buffer, loop):
            return True
        is_slot = block_ops.RING_ACQUIRE.defines(buffer)
        return is_slot and attributes_of(buffer.owner.operands[0].owner)["ring"] == "tma"

    is_async = attributes_of(start)["instruction"] == "wgmma"
    return is_async and start.parent == loop and all(map(is_stable, _buffers(start)))


def _releases(loop: ir.Operation, starts: list[ir.Operation]) -> list[ir.Operation]:
    slots = (buffer for op in starts for buffer in _buffers(op) if is_inside(buffer, loop))
    rings = {slot.owner.operands[0] for slot in slots}
    return [
        op
        for op in find_all(builder.body_of(loop), block_ops.RING_RELEASE)
        if op.operands[0] in rings
    ]


def _accumulated(loop: ir.Operation, position: int) -> list[ir.Operation] | None:
    """The multiplies that a carried value goes through, if nothing else uses it on the way."""
    body = builder.body_of(loop)
    value, chain = body.arguments[1 + position], []
    while (user := only_user(value)) and OPS.get(user.name) is block_ops.MMA_START:
        chain.append(user)
        value = users(user.result)[0].result
    is_carried = users(value) == [terminator(body)] and terminator(body).operands[position] == value
    return chain if is_carried else None


def _only_accumulates(loop: ir.Operation, starts: list[ir.Operation]) -> bool:
    chains = (_accumulated(loop, position) or [] for position in range(len(loop.results)))
    in_shared = all(len(_buffers(op)) == 2 for op in starts)
    # Holding one slot while waiting for the next takes two.
    rings = (op.operands[0].owner for op in _releases(loop, starts))
    has_slots = all(attributes_of(ring)["slots"] > 1 for ring in rings)
    return in_shared and has_slots and {op for chain in chains for op in chain} == set(starts)


def _guarded(loop: ir.Operation) -> ir.Operation:
    """Keeps a loop of no trips from reaching the wait that `_defer` puts after it.

    `ptxas` would see the moves that set up a loaded accumulator as part of the multiplies' stage,
    and run every `wgmma` on its own. It allows constants.
    """
    results, initial = list(loop.results), list(loop.operands)[3:]
    sums = (value for i, value in enumerate(initial) if _accumulated(loop, i))
    if all(constant_value(value) is not None for value in sums):
        return loop
    with after(loop):
        types = [result.type for result in results]
        guarded = builder.if_else(less(*loop.operands[:2]), types, lambda: results, lambda: initial)
    end = terminator(builder.body_of(guarded[0].owner.operation))
    for result, replacement in zip(results, guarded):
        result.replace_all_uses_except(replacement, end)
    loop.move_before(end)
    return loop


def _defer(loop: ir.Operation, starts: list[ir.Operation]) -> None:
    body, releases = builder.body_of(loop), _releases(loop, starts)
    carried = [result for i, result in enumerate(loop.results) if _accumulated(loop, i)]
    rings = [op.operands[0] for op in releases]

    def release() -> None:
        for ring in rings:
            block_ops.RING_RELEASE(ring)

    for op in starts:
        replace(users(op.result)[0], op.result)
    for op in releases:
        op.erase()
    with before(terminator(body)), starts[0].location:
        block_ops.MMA_DRAIN(pending=len(starts))
        builder.if_else(less(loop.operands[0], body.arguments[0]), [], release)
    with after(loop):
        for result in carried:
            product = block_ops.MMA_WAIT(result)
            result.replace_all_uses_except(product, product.owner.operation)
        builder.if_else(less(*loop.operands[:2]), [], release)


@dataclass(frozen=True)
class _Plan:
    """A loop's body, in the parts that the rotation keeps together."""

    loop: ir.Operation
    position: int
    """Of the carried value that the second multiply accumulates."""
    prepare: list[ir.Operation]
    first: ir.Operation
    arithmetic: list[ir.Operation]
    late: list[ir.Operation]
    """What overwrites the second multiply's left operand, and so must wait for it."""
    start_second: list[ir.Operation]
    """With whatever rescales its accumulator, which so runs under the first multiply."""
    finish_second: list[ir.Operation]
    crossing: list[ir.Value]
    """What `start_second` needs from its own trip."""


def _operands_within(op: ir.Operation) -> list[ir.Value]:
    return [value for inner in walk_op(op) for value in inner.operands]


def _plan_rotation(loop: ir.Operation, first: ir.Operation, second: ir.Operation) -> _Plan | None:
    body = builder.body_of(loop)
    *ops, end = ops_in(body)
    wait = users(second.result)[0]
    lhs, rhs, _ = second.operands
    if users(wait.result) != [end] or _buffers(second) != [slot_of(rhs)]:
        return None
    position = list(end.operands).index(wait.result)
    fetched = [value for value in dict.fromkeys((slot_of(rhs), rhs)) if is_inside(value, loop)]
    start = [*(value.owner.operation for value in fetched), second]
    finish = [wait, *_releases(loop, [second])]
    tainted = {body.arguments[1 + position]}
    rescale: list[ir.Operation] = []
    head: list[ir.Operation] = []
    for op in (op for op in ops if op not in start + finish):
        uses_acc = any(value in tainted for value in _operands_within(op))
        tainted.update(op.results if uses_acc else ())
        (rescale if uses_acc else head).append(op)
    is_sound = (
        first in head
        and lhs not in tainted
        and first.result in backward_slice([lhs], lambda op: op.block == body)
        and all(user in start for value in fetched for user in users(value))
        and all(OPS.get(op.name) and OPS[op.name].elementwise for op in rescale)
        and not tainted & set(end.operands)
        and Effect.WRITE not in effects(loop)
    )
    if not is_sound:
        return None
    # A broadcast is free to repeat, and would be costly to carry.
    inputs = [value for op in (*rescale, second) for value in op.operands if value not in tainted]
    needed = backward_slice(inputs, lambda op: op.block == body and OPS.get(op.name) in _FREE)
    repeated = [op for op in head if OPS.get(op.name) in _FREE and op.result in needed]
    # Waiting for the operand first keeps `ptxas` from putting the rescaling ahead of `first`.
    start = [*start[:-1], *repeated, *rescale, second]
    made = {result for op in start for result in op.results} | tainted
    used = dict.fromkeys(value for op in start for value in op.operands)
    crossing = [value for value in used if value not in made and is_inside(value, loop)]
    late = [op for op in head if lhs in op.results and users(lhs) == [second] and not effects(op)]
    head = [op for op in head if op not in late]
    at = head.index(first)
    return _Plan(loop, position, head[:at], first, head[at + 1 :], late, start, finish, crossing)


class _Rotation:
    """The new loop carries the old one's values, and then the plan's crossing ones."""

    def __init__(self, plan: _Plan, takes_turns: bool) -> None:
        self._plan, self._takes_turns = plan, takes_turns
        self._body = builder.body_of(plan.loop)

    def apply(self) -> None:
        loop = self._plan.loop
        start, stop, step, *initial = loop.operands

        def run() -> list[ir.Value]:
            state = self._trip(start, initial, overlapped=False)
            following = tile.ADDI(start, step)
            if constant_value(step) != 1:
                # The sum could overflow, but only if there is no second trip.
                has_more = less(step, tile.SUBI(stop, start), unsigned=True)
                following = tile.SELECT(has_more, following, stop)
            later = partial(self._trip, overlapped=True)
            state = builder.for_loop(following, stop, step, state, later)
            state[self._plan.position] = self._finish_second(self._start_second(state))
            return state[: len(initial)]

        with before(loop):
            types = [result.type for result in loop.results]
            results = builder.if_else(less(start, stop), types, run, lambda: initial)
        replace(loop, *results)

    def _trip(self, index: ir.Value, state: list[ir.Value], overlapped: bool) -> list[ir.Value]:
        plan = self._plan
        mapping = dict(zip(self._body.arguments, [index, *state]))
        _copy(plan.prepare, mapping)
        if self._takes_turns:
            block_ops.TAKE_TURN()
        clone(plan.first, mapping)
        pending = self._start_second(state) if overlapped else None
        if self._takes_turns:
            block_ops.PASS_TURN()
        wait, *arithmetic = plan.arithmetic
        with wait.location:
            mapping[wait.result] = block_ops.MMA_WAIT(
                mapping[plan.first.result], pending=int(overlapped)
            )
        _copy(arithmetic, mapping)
        acc = state[plan.position] if pending is None else self._finish_second(pending)
        _copy(plan.late, mapping)
        carried = [mapping.get(v, v) for v in (*terminator(self._body).operands, *plan.crossing)]
        carried[plan.position] = acc
        return carried

    def _start_second(self, state: list[ir.Value]) -> Mapping:
        plan = self._plan
        mapping = dict(zip(plan.crossing, state[len(plan.loop.results) :]))
        mapping[self._body.arguments[1 + plan.position]] = state[plan.position]
        _copy(plan.start_second, mapping)
        return mapping

    def _finish_second(self, mapping: Mapping) -> ir.Value:
        _copy(self._plan.finish_second, mapping)
        return mapping[self._plan.finish_second[0].result]


def _copy(ops: list[ir.Operation], mapping: Mapping) -> None:
    for op in ops:
        clone(op, mapping)
