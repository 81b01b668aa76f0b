"""Whether a load in a loop can run some trips early, and what its operands are for that trip."""

from mlir import ir

from tilery.compiler.analysis import Aliases
from tilery.compiler.analysis.memory import overlap
from tilery.compiler.ir.addressing import is_ordered, less
from tilery.compiler.ir.editing import backward_slice, clone
from tilery.dialect import builder, tile
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.traversal import effects, is_inside, ops_in, producer, walk


def obstacle(load: ir.Operation, aliases: Aliases) -> str | None:
    loop = load.parent
    if loop.name == "scf.while":
        return "its loop is not a `for` over `i32` with no `break` or `return`"
    if loop.name != "scf.for":
        return "it does not run on every trip of a `for` loop"
    if _address_ops(load) is None:
        return "its indices do not follow from the loop's index alone"
    body = walk(builder.body_of(loop))
    writes = (op for op in body if op.name in OPS and Effect.WRITE in OPS[op.name].effect)
    memory = aliases[load.operands[0]]
    is_written = any(overlap(memory, aliases.touched_by(write)) for write in writes)
    if is_written or is_ordered(load) or acquires(loop):
        return "the memory may change during the loop"
    return None


def acquires(outer: ir.Operation) -> bool:
    ops = (op for op in walk(builder.body_of(outer)) if "ordering" in op.attributes)
    return any(attributes_of(op)["ordering"] in ("acquire", "acq_rel") for op in ops)


def _address_ops(load: ir.Operation) -> list[ir.Operation] | None:
    """The loop's ops that compute the load's operands, if they need nothing but the index."""
    body = load.block
    values = backward_slice(load.operands, lambda op: op.block == body)
    inside = {value for value in values if is_inside(value, load.parent)}
    ops = {producer(value) for value in inside}
    is_pure = all(op is None or effects(op) is Effect.NONE for op in ops)
    if not is_pure or inside & set(body.arguments[1:]):
        return None
    return [op for op in ops_in(body) if op in ops]


def operands_at(load: ir.Operation, index: ir.Value) -> list[ir.Value]:
    """Computes the load's operands for the trip with this index."""
    mapping = {load.block.arguments[0]: index}
    for op in _address_ops(load) or ():
        clone(op, mapping)
    return [mapping.get(value, value) for value in load.operands]


def later_trip(loop: ir.Operation, origin: ir.Value, trips: ir.Value) -> tuple[ir.Value, ir.Value]:
    """The index so many trips after `origin`, and whether the loop gets that far."""
    _, stop, step = loop.operands[:3]
    # Counted in trips, because an index past the end could overflow.
    remaining = tile.SUBI(tile.MAXI(stop, origin), origin)
    count = tile.DIVI(remaining, step, unsigned=True, rounding="positive_inf")
    return tile.ADDI(origin, tile.MULI(trips, step)), less(trips, count, unsigned=True)
