"""Whether a load in a loop can run some trips early, and what its operands are for that trip."""

from mlir import ir

from tilery.compiler.analysis.memory import Memory
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import ForLoop, WhileLoop
from tilery.compiler.ir.editing import Mapping, clone_all, mapped
from tilery.compiler.ir.slicing import backward_slice
from tilery.dialect import tile
from tilery.dialect.traversal import effects, operands_within, ops_in, producer


def obstacle(load: ir.Operation, memory: Memory, guarded: bool = False) -> str | None:
    """Why the load cannot run on an earlier trip of the loop that it is in.

    Only if it is `guarded`, and so runs for no trip past the last, may its address be loaded too.
    """
    loop = load.parent
    if WhileLoop.of(loop):
        return "its loop is not a `for` over `i32` with no `break` or `return`"
    if not ForLoop.of(loop):
        return "it does not run on every trip of a `for` loop"
    changed, steps = memory.changed_by([loop]), address_ops([load])
    used = {value for op in (*steps, load) for value in operands_within(op)}
    if not used.isdisjoint(ForLoop(loop).carried) or (not guarded and any(map(effects, steps))):
        return "its indices do not follow from the loop's index alone"
    if not all(memory.may_move(op, changed) for op in (*steps, load) if effects(op)):
        return "the memory may change during the loop"
    return None


def address_ops(loads: list[ir.Operation]) -> list[ir.Operation]:
    """The ops of the loads' block that compute their operands, in order."""
    block = loads[0].block
    operands = (value for load in loads for value in load.operands)
    needed = set(map(producer, backward_slice(operands, lambda op: op.block == block)))
    return [op for op in ops_in(block) if op in needed]


def trip_at(loop: ForLoop, steps: list[ir.Operation], index: ir.Value) -> Mapping:
    """Repeats these ops of the loop for the trip with this index."""
    trip = {loop.index: index}
    clone_all(steps, trip)
    return trip


def operands_at(load: ir.Operation, index: ir.Value) -> list[ir.Value]:
    """Computes the load's operands for the trip with this index."""
    return mapped(load.operands, trip_at(ForLoop(load.parent), address_ops([load]), index))


def later_trip(loop: ForLoop, origin: ir.Value, trips: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The index so many trips after `origin`, and whether the loop gets that far."""
    # Counted in trips, because an index past the end could overflow.
    count = trips_from(loop, origin)
    return tile.ADDI(origin, tile.MULI(trips, loop.step)), less(trips, count, unsigned=True)


def trips_from(loop: ForLoop, origin: ir.Value) -> ir.Value:
    """How many trips the loop makes from this index on, as an unsigned number."""
    remaining = tile.SUBI(tile.MAXI(loop.stop, origin), origin)
    return tile.DIVI(remaining, loop.step, unsigned=True, rounding="positive_inf")
