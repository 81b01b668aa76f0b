"""Orders the multiplies of one block of code.

Before:  %s = start; wait %s; exp; %d = start; wait %d; use both
After:   %s = start; %d = start; wait %s pending=1; exp; wait %d; use both

Multiplies finish in the order in which they start, so a wait names only how many may be left.
"""

from functools import partial
from itertools import accumulate, pairwise

from mlir import ir

from tilery.compiler.analysis import resources
from tilery.compiler.analysis.multiplies import buffers_used, release_of
from tilery.compiler.analysis.recompute import cheap_values
from tilery.compiler.ir.control_flow import LOOPS, ops_after, ops_before
from tilery.compiler.ir.editing import move_all, replace
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.slicing import backward_slice
from tilery.compiler.ir.views import Multiply, operand
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.definition import OPS, set_attribute
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    effects,
    only_user,
    operands_within,
    ops_in,
    producer,
    users,
    walk_op,
)
from tilery.dialect.types import type_of

_MAY_START_EARLY = (block_ops.RING_ACQUIRE, block_ops.LOAD_SHARED)
_MAY_CALL = (tile.PRINT, tile.DIVF, tile.SQRT, tile.REMF, tile.POW, tile.SIN, tile.COS, tile.TAN)
"""`ptxas` runs each `wgmma` on its own if a function is called while one is in flight."""


def starts_in(block: ir.Block) -> list[Multiply]:
    """The block's own asynchronous multiplies."""
    found = filter(None, map(Multiply.of, ops_in(block)))
    return [each for each in found if each.instruction.is_asynchronous]


def wait_of(start: Multiply) -> ir.Operation:
    """The `mma_wait` for the product, or for the last multiply that adds to it."""
    (user,) = users(start.result)
    following = Multiply.of(user)
    return user if following is None else wait_of(following)


def releases_of(block: ir.Block, start: Multiply) -> list[ir.Operation]:
    """The block's releases of the slots that the multiply reads."""
    releases = filter(None, map(release_of, start.factors))
    return [op for op in releases if op.block == block]


def count_pending(block: ir.Block) -> None:
    """Tells each wait how many later multiplies have started."""
    started: list[ir.Value] = []
    unfinished = 0
    for op in ops_in(block):
        if (start := Multiply.of(op)) and start.instruction.is_asynchronous:
            started.append(start.result)
            unfinished += 1
        elif block_ops.MMA_WAIT.matches(op) and operand(op, "acc") in started:
            unfinished = min(unfinished, started[::-1].index(operand(op, "acc")))
            set_attribute(op, "pending", unfinished)


class Scheduler:
    """Moves starts and waits within a block, as far as the registers allow."""

    def __init__(self, kernel: Kernel) -> None:
        self.registers = resources.register_budget(kernel) - tuning.LOOP_SCALAR_REGISTERS
        """How many of a thread's may hold tiles."""
        self.may_deepen_rings = Options(kernel).stages is None
        self._cheap = cheap_values(kernel)

    def spare(self, block: ir.Block) -> int:
        """How many registers the block leaves free throughout."""
        return self.registers - self._pressure(block)

    def start_early(self, block: ir.Block) -> None:
        """Starts each multiply straight after the earliest other one that it can follow."""
        for start in starts_in(block):
            self._chain(block, start)
        for start in starts_in(block):
            earlier = [each.op for each in starts_in(block) if each.op.is_before_in_block(start.op)]
            for place in earlier:
                needed = self._needed_after(place, start)
                if needed is not None and self._try(block, needed, first_staying(place, needed)):
                    break
        for start in starts_in(block)[:1]:
            self._read_under(block, start)
        self._hold_slots(block)

    def start_one_ahead(self, block: ir.Block) -> None:
        """Starts each multiply before the wait for the one before it."""
        starts = starts_in(block)
        for earlier, start in reversed(list(pairwise(starts))):
            if needed := self._needed_after(earlier.op, start):
                self._try(block, needed, first_staying(earlier.op, needed))
        self._read_under(block, starts[0])
        self._hold_slots(block)

    def _read_under(self, block: ir.Block, start: Multiply) -> None:
        """Starts the multiply before waiting for rings that it does not need, such as scales'."""
        wanted = backward_slice(start.op.operands, lambda op: op.block == block)
        acquires = list(filter(block_ops.RING_ACQUIRE.matches, ops_before(start.op)))
        own = [op for op in acquires if op.result in wanted]
        if own and own[-1] != acquires[-1] and (needed := self._needed_after(own[-1], start)):
            self._try(block, needed, first_staying(own[-1], needed))

    def wait_late(self, block: ir.Block) -> None:
        """Moves each wait to just before the first op that needs it."""
        for start in reversed(starts_in(block)):
            (wait,) = users(start.result)
            if Multiply.of(wait) is None:
                later = ops_after(wait)
                stop = next(op for op in later if op == later[-1] or _needs(op, wait))
                self._try(block, [wait], stop)
        for start, done in _completions(block):
            # A product is ready once a later one is, and `ptxas` may serialize over a second wait.
            if done != wait_of(start) and only_user(start.result) == wait_of(start):
                wait_of(start).move_after(done)
        self._hold_slots(block)

    @staticmethod
    def _chain(block: ir.Block, start: Multiply) -> None:
        """A multiply can add to a product that is still in flight."""
        wait = producer(start.acc)
        if not block_ops.MMA_WAIT.defines(start.acc) or only_user(start.acc) is None:
            return
        earlier = Multiply.defining(operand(wait, "acc"))
        if earlier is None or earlier.op.block != block or earlier.instruction != start.instruction:
            return
        between = ops_after(earlier.op, until=start.op)
        if type_of(earlier.result) == type_of(start.result) and not any(map(_is_obstacle, between)):
            replace(wait, earlier.result)

    @staticmethod
    def _needed_after(place: ir.Operation, start: Multiply) -> list[ir.Operation] | None:
        """The ops that must move for the multiply to start after `place`; None if some cannot."""
        between = ops_after(place, until=start.op)
        wanted = backward_slice(start.op.operands, between.__contains__)
        needed = [op for op in between if not wanted.isdisjoint(op.results)]
        others = (op for op in needed if OPS.get(op.name) not in _MAY_START_EARLY)
        if any(op.regions or effects(op) for op in others):
            return None
        read = {each.result for op in (*needed, start.op) for each in buffers_used(op)}
        for op in between:
            writes = block_ops.STORE_SHARED.matches(op) and operand(op, "buffer") in read
            if writes or _is_obstacle(op):
                return None
        return [*needed, start.op]

    def _try(self, block: ir.Block, ops: list[ir.Operation], place: ir.Operation) -> bool:
        """Moves the ops to before `place`, unless that would take more registers than there are."""
        order, limit = ops_in(block), max(self.registers, self._pressure(block))
        move_all(ops, place)
        if self._pressure(block) <= limit:
            return True
        for op in reversed(ops):
            op.move_before(order[order.index(op) + 1])
        return False

    def _pressure(self, block: ir.Block) -> int:
        # A left operand in registers is read for as long as its multiply is in flight.
        held = {start.lhs: done for start, done in _completions(block)}
        return resources.peak_registers(block, self._cheap, held)

    @staticmethod
    def _hold_slots(block: ir.Block) -> None:
        """Keeps each release behind the first wait that shows the slot's readers to be done."""
        for start, done in _completions(block):
            for release in releases_of(block, start):
                if release.is_before_in_block(done):
                    release.move_after(done)


def _completions(block: ir.Block) -> list[tuple[Multiply, ir.Operation]]:
    """Each multiply with the first wait that shows it done: its own, or a later multiply's."""
    starts, position = starts_in(block), {op: place for place, op in enumerate(ops_in(block))}
    waits = [wait_of(start) for start in reversed(starts)]
    earliest = accumulate(waits, partial(min, key=position.__getitem__))
    return list(zip(reversed(starts), earliest))[::-1]


def first_staying(place: ir.Operation, moving: list[ir.Operation]) -> ir.Operation:
    """The first op after `place` that stays."""
    return next(op for op in ops_after(place) if op not in moving)


def _needs(op: ir.Operation, wait: ir.Operation) -> bool:
    return wait.result in operands_within(op) or _is_obstacle(op)


def _is_obstacle(op: ir.Operation) -> bool:
    """Whether no multiply may be in flight across the op."""
    if not op.regions:
        return OPS.get(op.name) in (*_MAY_CALL, block_ops.KEEP_ORDER, block_ops.MMA_DRAIN)
    rows = (*_MAY_CALL, *Multiply.ROWS)
    return any(each.name in LOOPS or OPS.get(each.name) in rows for each in walk_op(op))
