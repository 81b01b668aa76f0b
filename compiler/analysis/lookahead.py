"""Whether a load in a loop can run some trips early, and what its operands are for that trip."""

from mlir import ir

from tilery.compiler.analysis.memory import Memory
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import ForLoop, WhileLoop
from tilery.compiler.ir.editing import clone_all, mapped
from tilery.compiler.ir.slicing import backward_slice
from tilery.dialect import tile
from tilery.dialect.definition import Effect
from tilery.dialect.traversal import effects, is_inside, ops_in, producer


def obstacle(load: ir.Operation, memory: Memory) -> str | None:
    """Why the load cannot run on an earlier trip of the loop that it is in."""
    loop = load.parent
    if WhileLoop.of(loop):
        return "its loop is not a `for` over `i32` with no `break` or `return`"
    if not ForLoop.of(loop):
        return "it does not run on every trip of a `for` loop"
    if _address_ops(load) is None:
        return "its indices do not follow from the loop's index alone"
    if not memory.may_move(load, memory.changed_by([loop])):
        return "the memory may change during the loop"
    return None


def _address_ops(load: ir.Operation) -> list[ir.Operation] | None:
    """The loop's ops that compute the load's operands, if they need nothing but the index."""
    loop = ForLoop(load.parent)
    values = backward_slice(load.operands, lambda op: op.block == loop.body)
    inside = {value for value in values if is_inside(value, loop.op)}
    ops = {producer(value) for value in inside}
    is_pure = all(op is None or effects(op) is Effect.NONE for op in ops)
    if not is_pure or not inside.isdisjoint(loop.carried):
        return None
    return [op for op in ops_in(loop.body) if op in ops]


def operands_at(load: ir.Operation, index: ir.Value) -> list[ir.Value]:
    """Computes the load's operands for the trip with this index."""
    mapping = {ForLoop(load.parent).index: index}
    clone_all(_address_ops(load) or (), mapping)
    return mapped(load.operands, mapping)


def later_trip(loop: ForLoop, origin: ir.Value, trips: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The index so many trips after `origin`, and whether the loop gets that far."""
    # Counted in trips, because an index past the end could overflow.
    remaining = tile.SUBI(tile.MAXI(loop.stop, origin), origin)
    count = tile.DIVI(remaining, loop.step, unsigned=True, rounding="positive_inf")
    return tile.ADDI(origin, tile.MULI(trips, loop.step)), less(trips, count, unsigned=True)
