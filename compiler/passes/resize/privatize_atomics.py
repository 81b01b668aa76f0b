"""`privatize-atomics`: gather scattered atomic updates in shared memory, as a histogram wants.

Before:  atomic_rmw (offset %counts, %index), %mask, %value add
After:   clear_counters %buffer, %window
         update_counters %buffer, %index, (%mask and %index < %window), %value
         if %window < %bound { atomic_rmw (offset %counts, %index), the rest of %mask, %value }
         flush_counters %buffer, %window, %counts

`map-blocks` then loops each thread block over many logical ones, between the clear and the flush.
Delaying an update is allowed because it is relaxed and its result unused. Only its own block could
tell, by a later access to the same memory; the launch closes the window if one might overlap.
"""

import math
from dataclasses import dataclass
from itertools import product

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts, Memory
from tilery.compiler.analysis.integers.intervals import integer_limits
from tilery.compiler.analysis.integers.launch import known_at_launch, to_expression
from tilery.compiler.analysis.integers.prover import implied_by
from tilery.compiler.analysis.memory import communication, commute
from tilery.compiler.ir.addressing import at_launch, both, less, negated, resized
from tilery.compiler.ir.control_flow import loops_around
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before
from tilery.compiler.ir.settings import Decisions, Options, target_of
from tilery.compiler.ir.views import ACCESSES, MemoryOp, Multiply, origin_through
from tilery.compiler.layouts.shared import row_major
from tilery.compiler.target import SECTOR_BYTES, tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.contract.conditions import least
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, terminator
from tilery.dialect.types import TileType, type_of

_UNBOUNDED = I32.limits[1]


@dataclass(frozen=True)
class _Update:
    op: ir.Operation
    base: ir.Value
    index: ir.Value
    unsigned: bool
    bound: Expr
    """Every unmasked index is below it, unless it is `_UNBOUNDED`."""
    most: int
    """How many counters are worth having."""
    not_negative: Expr
    """True if no unmasked index is below zero."""
    unobserved: Expr
    """True if no later access of the block can touch the counters."""


def plan_counters(kernel: Kernel) -> None:
    """`plan-counters`: ask for tiles that keep a whole multiprocessor busy."""
    updates = _find_updates(kernel, explain=False)
    if any(not loops_around(each.op) for each in updates):
        Decisions(kernel).pack_bytes = tuning.COUNTING_PACK_BYTES


def privatize_atomics(kernel: Kernel) -> None:
    """Moves the updates that can wait into counters in shared memory."""
    updates = []
    for update in _find_updates(kernel, explain=True):
        if type_of(update.index).size >= tuning.FEWEST_UPDATES:
            updates.append(update)
        else:
            why = f"a block makes fewer than {tuning.FEWEST_UPDATES} updates at a time"
            _decline(update.op, why)
    for update in updates[: tuning.MOST_COUNTER_BUFFERS]:
        notes.record(update.op, "atomics", "gathered in shared memory, and applied once at the end")
        _rewrite(kernel, update)
    if updates:
        remove_dead_code(kernel)


def _decline(op: ir.Operation, reason: str) -> None:
    notes.record(op, "atomics", f"not gathered in shared memory: {reason}")


def _find_updates(kernel: Kernel, explain: bool) -> list[_Update]:
    atomics = [each for each in MemoryOp.all_in(kernel.body) if each.is_mere_update]
    is_wanted = atomics and Options(kernel).privatize
    if not is_wanted or find_all(kernel.body, block_ops.CLEAR_COUNTERS):
        return []
    obstacle, finder = _obstacle(kernel), _Finder(kernel)
    updates = []
    for atomic in atomics:
        found = obstacle or finder.describe(atomic)
        if isinstance(found, _Update):
            updates.append(found)
        elif explain:
            _decline(atomic.op, found)
    return updates


def _obstacle(kernel: Kernel) -> str | None:
    if target_of(kernel).is_bare:
        return "the host launches a thread block for each block, so none gathers many updates"
    if Multiply.all_in(kernel.body):
        return "a matrix product needs that memory"
    found = communication(kernel)
    return found and found[1]


class _Finder:
    def __init__(self, kernel: Kernel) -> None:
        self.inputs, self.facts = kernel.inputs(), Facts(kernel)
        self.memory = Memory(kernel, self.facts)
        self.accesses = MemoryOp.all_in(kernel.body, *ACCESSES)

    def describe(self, atomic: MemoryOp) -> _Update | str:
        """The update, or why it has to go straight to global memory."""
        pointers, size = atomic.pointers, atomic.type.element.bytes
        if atomic.mode not in block_ops.COUNTER_MODES:
            return "the order of the updates matters"
        if not tile.OFFSET.defines(pointers) or attributes_of(pointers.owner)["scale"] != size:
            return "the addresses are not a parameter plus an index"
        bases, index = pointers.owner.operands
        base = origin_through(bases, tile.BROADCAST, tile.RESHAPE, tile.ASSUME)
        if base not in self.inputs or not type_of(index).shape:
            return "the addresses are not a parameter plus an index"
        if max(self.facts.likely_contiguity(pointers, size)) > 1:
            return "the addresses are already contiguous"
        unsigned = attributes_of(pointers.owner)["unsigned"]
        bounds, most, not_negative = self._bounds(index, unsigned, atomic.mask)
        if not bounds:
            return "neither the mask nor the index's type bounds the index"
        bound = least(bounds)
        unobserved = self._unobserved(atomic, base, ("mul", bound, size))
        if unobserved is None:
            return "a later access may touch the same memory"
        return _Update(atomic.op, base, index, unsigned, bound, most, not_negative, unobserved)

    def _bounds(
        self, index: ir.Value, unsigned: bool, mask: ir.Value
    ) -> tuple[list[Expr], int, Expr]:
        """Candidates for an update's `bound`, then its `most` and `not_negative`."""
        element, (least, greatest) = type_of(index).element, self.facts.range(index)
        if unsigned and least < 0:
            least, greatest = integer_limits(element.bits, unsigned)
        most = max(0, greatest + 1) if greatest < tuning.USEFUL_COUNTER_RANGE else _UNBOUNDED
        bounds: list[Expr] = [] if most == _UNBOUNDED else [most]
        not_negative: Expr = int(least >= 0)
        symbols = self.facts.symbols
        signed, limits = symbols[index], implied_by(symbols[mask])
        if any((limit - signed).high <= 0 for limit in limits):
            not_negative = 1
        as_unsigned = symbols.algebra.as_integer(signed, element.bits, True)
        # An index that is read as unsigned is not bounded by its signed value, if that is negative.
        readings = [as_unsigned, signed] if not unsigned or not_negative == 1 else [as_unsigned]
        for limit, reading in product(limits, readings):
            if known_at_launch(end := limit + reading + 1):
                bounds.append(("max", 0, ("min", to_expression(end), _UNBOUNDED)))
                most = min(most, max(0, end.high))
                if reading is as_unsigned and not_negative != 1:
                    is_low = ("le", to_expression(end), element.limits[1])
                    not_negative = ("or", not_negative, is_low)
        return bounds, most, not_negative

    def _unobserved(self, update: MemoryOp, base: ir.Value, length: Expr) -> Expr | None:
        start, loops = self.inputs[base], set(loops_around(update.op))
        has_passed = False
        condition: Expr = 1
        for other in self.accesses:
            is_later = has_passed or loops.intersection(loops_around(other.op))
            has_passed |= other.op == update.op
            could_tell = is_later and not commute(other, update)
            if could_tell and self.memory.may_alias(base, other.address):
                if (span := self.memory.span(other)) is None:
                    return None
                apart = ("or", ("le", span[1], start), ("le", ("add", start, length), span[0]))
                condition = ("and", condition, apart)
        return condition


def _pays(kernel: Kernel, update: _Update) -> Expr:
    """Whether a thread block makes as many updates as its flush would write sectors."""
    if loops_around(update.op):
        return 1
    decided = Decisions(kernel)
    blocks = ("mul", ("mul", ("grid", 0), ("grid", 1)), ("mul", ("grid", 2), decided.split))
    trips = ("ceil_div", blocks, ("mul", ("processors",), math.prod(decided.packed)))
    counters_per_trip = type_of(update.index).size * SECTOR_BYTES // I32.bytes
    return ("le", update.bound, ("mul", trips, counters_per_trip))


def _rewrite(kernel: Kernel, update: _Update) -> None:
    op, index = update.op, update.index
    pointers, mask, value = op.operands
    mode, scope = attributes_of(op)["mode"], attributes_of(op)["scope"]
    with ir.InsertionPoint(ops_in(kernel.body)[0]), op.location:
        slots = min(max(1, -(-update.most // tuning.COUNTER_SLOT)), tuning.MOST_COUNTER_SLOTS)
        layout = row_major(tuning.COUNTER_SLOT)
        kind = TileType((tuning.COUNTER_SLOT,), type_of(value).element, layout)
        buffer = block_ops.ALLOCATE(result=kind, slots=1, most_slots=slots)
        is_open = ("and", _pays(kernel, update), update.unobserved)
        room = tile.MULI(block_ops.RING_DEPTH(buffer), builder.i32(tuning.COUNTER_SLOT))
        window = tile.MINI(at_launch(("select", is_open, update.bound, 0)), room)
        block_ops.CLEAR_COUNTERS(buffer, window, mode=mode)
    with ir.InsertionPoint(terminator(kernel.body)), op.location:
        block_ops.FLUSH_COUNTERS(buffer, window, update.base, mode=mode, scope=scope)

    with before(op):
        place = resized(index, I32, update.unsigned)
        wide = index if type_of(index).element is I64 else place
        inside = less(wide, resized(window, type_of(wide).element), unsigned=True)
        block_ops.UPDATE_COUNTERS(buffer, place, both(mask, inside), value, mode=mode)

        def update_the_rest() -> None:
            outside = both(mask, negated(inside))
            addresses = pointers.owner.clone().result
            tile.ATOMIC_RMW(addresses, outside, value, **attributes_of(op))
            block_ops.BARRIER()  # here, or every trip would need one before its first access

        end = at_launch(("select", update.not_negative, update.bound, _UNBOUNDED))
        builder.if_else(less(window, end), [], update_the_rest)
    op.erase()
