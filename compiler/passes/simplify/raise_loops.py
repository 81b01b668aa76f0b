"""`raise-loops`: put a matrix loop in the form that the scheduler knows, however it was written.

Before:  while %k < %n && !%done { ...; %p = offset %p, %step; %k = %k + 1 }
After:   for %k = .. to %stop { %p = offset %first, %step * trips; ... }

A loop that may leave early finds its `%stop` by running its scalar part alone beforehand. A carried
index becomes a function of the loop's own, so that any trip's addresses can be worked out early.
"""

from dataclasses import dataclass

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Memory
from tilery.compiler.ir.addressing import resized, together
from tilery.compiler.ir.control_flow import Branch, ForLoop, WhileLoop, nearest_loop
from tilery.compiler.ir.editing import before, clone, mapped, replace
from tilery.compiler.ir.slicing import ProgramSlice
from tilery.compiler.ir.views import Multiply, operand, with_constant
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    before_broadcast,
    conjuncts,
    constant_value,
    effects,
    is_inside,
    ops_in,
    producer,
    row_of,
    work_in,
)
from tilery.dialect.types import is_power_of_two, type_of


@dataclass(frozen=True)
class _Count:
    """How a `while` counts."""

    place: int
    bound: ir.Value
    step: int
    may_leave: bool
    """Whether anything but the bound can end it."""
    leaving: ir.Value | None
    """A condition under which a trip does nothing but end the loop, as a leading `break` does."""


def raise_loops(kernel: Kernel) -> bool:
    """Returns whether anything changed."""
    changed = False
    for position in range(len(Multiply.all_in(kernel.body))):
        # Found afresh, since raising a loop copies the multiplies in it.
        loop = nearest_loop(Multiply.all_in(kernel.body)[position].op)
        if loop is not None and (found := WhileLoop.of(loop)):
            loop = _raise(found, Memory(kernel))
            changed |= loop is not None
        if loop is not None:
            changed |= _close_indices(ForLoop(loop))
    return changed


def _raise(loop: WhileLoop, memory: Memory) -> ir.Operation | None:
    count = _find_count(loop, memory)
    if isinstance(count, str):
        notes.refuse(loop.op, "loop", "stays a `while`", count)
        return None
    notes.record(loop.op, "loop", "runs as a `for`")
    with before(loop.op):
        stop, exits = _run_scalars(loop, count) if count.may_leave else (count.bound, {})

        def trip(index: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            carried[count.place] = index
            mapping = dict(zip([*loop.before.arguments, *loop.after.arguments], carried * 2))
            for op in (*work_in(loop.before), *work_in(loop.after)):
                clone(op, mapping)
                if count.leaving is not None and count.leaving in list(op.results):
                    mapping[count.leaving] = builder.boolean(False)
            return mapped(loop.yielded, mapping)

        start, step = loop.initial[count.place], builder.i32(count.step)
        results = builder.for_loop(start, stop, step, loop.initial, trip)
    raised = results[0].owner.operation
    replace(loop.op, *(exits.get(place, result) for place, result in enumerate(results)))
    return raised


def _find_count(loop: WhileLoop, memory: Memory) -> _Count | str:
    """How the loop counts, or why it cannot become a `for`."""
    if loop.passed != list(loop.before.arguments) or any(map(effects, ops_in(loop.before))):
        return "its condition does more than test values"
    terms = _tests_in(loop.condition)
    leaving = _leaving(loop, terms)
    for term in terms:
        if (test := _bound_test(term, loop)) is None:
            continue
        place, bound = test
        counter = loop.after.arguments[place]
        on_leaving, following = _choices(loop.yielded[place], leaving)
        moved, step = with_constant(following, tile.ADDI) or (following, 0)
        # The number of trips is read off the counter, so leaving must not move it otherwise.
        if moved != counter or step <= 0 or on_leaving not in (counter, following):
            continue
        may_leave = len(terms) > 1
        may_wrap = memory.facts.range(bound)[1] + step - 1 > I32.limits[1]
        # With such a step and no other way out, a loop whose counter wrapped would never end.
        if may_wrap and (may_leave or not is_power_of_two(step)):
            return "its counter may overflow"
        if may_leave and not _has_scalar_control(loop, memory):
            return "whether it goes on depends on tiles, or on memory that it writes"
        return _Count(place, bound, step, may_leave, leaving)
    return "it has no `i32` that rises by a constant to a fixed bound"


def _tests_in(condition: ir.Value) -> list[ir.Value]:
    """Conditions that must all be as the loop wants. The front end tests a flag by `select`."""
    terms = conjuncts(condition)
    for term in terms:
        if tile.SELECT.defines(term) and constant_value(operand(term.owner, "if_true")) == 0:
            terms += conjuncts(operand(term.owner, "if_false"))
    return terms


def _bound_test(term: ir.Value, loop: WhileLoop) -> tuple[int, ir.Value] | None:
    """The place of `k` and the bound, for `k < bound`."""
    if not tile.CMPI.defines(term) or attributes_of(term.owner)["unsigned"]:
        return None
    low, high = term.owner.operands
    predicate, arguments = attributes_of(term.owner)["predicate"], list(loop.before.arguments)
    low, high = (high, low) if predicate == "greater_than" else (low, high)
    if predicate not in ("less_than", "greater_than") or low not in arguments:
        return None
    is_fixed = type_of(low).element is I32 and not is_inside(high, loop.op)
    return (arguments.index(low), high) if is_fixed else None


def _leaving(loop: WhileLoop, terms: list[ir.Value]) -> ir.Value | None:
    """The condition of a `break` that comes before all of a trip's work."""
    arguments, work = list(loop.before.arguments), work_in(loop.after)
    flags = (operand(term.owner, "condition") for term in terms if tile.SELECT.defines(term))
    for flag in (flag for flag in flags if flag in arguments):
        leaving = loop.yielded[arguments.index(flag)]
        branches = [each for each in map(Branch.of, work) if each and each.condition == leaving]
        idle = [op for each in branches for op in ops_in(each.then_block)]
        others = [op for op in work if all(op != each.op for each in branches)]
        kept = (
            _choices(following, leaving)[0] == value
            for following, value in zip(loop.yielded, loop.after.arguments)
            if type_of(value).shape
        )
        starts_false = constant_value(loop.initial[arguments.index(flag)]) == 0
        is_own = isinstance(leaving, ir.OpResult) and leaving.owner.operation in work
        if starts_false and is_own and not any(map(effects, idle + others)) and all(kept):
            return leaving
    return None


def _choices(value: ir.Value, condition: ir.Value | None) -> list[ir.Value]:
    """What the value is when the condition holds, and when it does not."""
    op = producer(value)
    if condition is not None and op is not None:
        if (branch := Branch.of(op)) and branch.condition == condition:
            return branch.choices(value.result_number)
        if tile.SELECT.defines(value) and operand(op, "condition") == condition:
            return [operand(op, "if_true"), operand(op, "if_false")]
    return [value, value]


def _scalar_results(loop: WhileLoop) -> list[ir.Value]:
    return [result for result in loop.results if not type_of(result).shape]


def _has_scalar_control(loop: WhileLoop, memory: Memory) -> bool:
    """Whether the loop's scalars can be worked out with nothing else."""
    needed, changed = ProgramSlice([], _scalar_results(loop)), memory.changed_by([loop.op])
    ops = [op for op in needed.ops() if is_inside(op.result, loop.op)]
    is_scalar = all(type_of(op.result).size == 1 for op in ops)
    return is_scalar and all(memory.may_move(op, changed) for op in ops if OPS[op.name].effect)


def _run_scalars(loop: WhileLoop, count: _Count) -> tuple[ir.Value, dict[int, ir.Value]]:
    """Builds a copy of the loop for its scalars alone. Gives the `for`'s stop, and them."""
    copy = WhileLoop(clone(loop.op, {}))
    results = copy.results
    stop = results[count.place]
    on_leaving, following = _choices(loop.yielded[count.place], count.leaving)
    if count.leaving is not None and on_leaving == following:
        has_left = results[loop.yielded.index(count.leaving)]
        stop = tile.SELECT(has_left, tile.SUBI(stop, builder.i32(count.step)), stop)
    # Trimming replaces the copy, so these stand for its results meanwhile.
    exits = {
        place: tile.SELECT(builder.boolean(True), result, result)
        for place, result in enumerate(results)
        if not type_of(result).shape
    }
    stop = tile.ASSUME(stop)
    ProgramSlice([], _scalar_results(copy)).trim(copy.op)
    return stop, exits


def _close_indices(loop: ForLoop) -> bool:
    """Replaces each carried integer or pointer that moves by a fixed amount on every trip."""
    changed = False
    for first, value, following in zip(loop.initial, loop.carried, loop.yielded):
        if row_of(following) not in (tile.ADDI, tile.OFFSET):
            continue
        op = following.owner
        moved, amount = op.operands
        step = before_broadcast(amount)
        if moved != value or (is_inside(step, loop.op) and constant_value(step) is None):
            continue
        with before(ops_in(loop.body)[0]), op.location:
            value.replace_all_uses_with(_after_trips(loop, op, first, step))
        changed = True
    return changed


def _after_trips(loop: ForLoop, move: ir.Operation, first: ir.Value, step: ir.Value) -> ir.Value:
    how = attributes_of(move)
    if (number := constant_value(step)) is not None:
        step = builder.constant(number, type_of(step).with_shape(()))
    if tile.OFFSET.matches(move):
        step = resized(step, I64, how["unsigned"])
    trips = tile.DIVI(tile.SUBI(loop.index, loop.start), loop.step, unsigned=True)
    trips = resized(trips, type_of(step).element, unsigned=True)
    total = builder.broadcast(tile.MULI(*together(step, trips)), type_of(first).shape)
    return OPS[move.name](first, total, **how)
