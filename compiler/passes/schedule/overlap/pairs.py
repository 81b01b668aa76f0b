"""Runs two trips at a time, in a loop that makes one product afresh and then works on it.

Before:  for { start; wait; add }
After:   for { start; start; wait; add; wait; add }
         the odd trip

The second multiply then runs under the first one's arithmetic. Carrying a product in flight into
the next trip would need a copy of its registers, for which `ptxas` waits.
"""

from mlir import ir

from tilery.compiler.analysis.lookahead import trips_from
from tilery.compiler.analysis.resources import tile_registers
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import before, clone_all, in_registers, mapped
from tilery.compiler.ir.views import Multiply
from tilery.compiler.passes.schedule.overlap.deferral import outlasts_trip
from tilery.compiler.passes.schedule.overlap.in_flight import starts_in
from tilery.dialect import builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import Effect
from tilery.dialect.traversal import effects, work_in


def suit(loop: ForLoop, spare_registers: int) -> bool:
    """Whether a second trip's multiply could start at once, and has room for its product."""
    starts = starts_in(loop.body)
    if len(Multiply.all_in(loop.body)) != 1 or not starts or not starts[0].starts_at_zero:
        return False
    if any(op.regions for op in work_in(loop.body)) or Effect.WRITE in effects(loop.op):
        return False
    is_ready = all(not in_registers(each) and outlasts_trip(each, loop) for each in starts[0].factors)
    return is_ready and tile_registers(starts[0].result) <= spare_registers


def pair(loop: ForLoop) -> ir.Block:
    """Returns the body of the new loop. The old one is left with the odd trip."""
    bodies = []

    def index_of(trip: ir.Value) -> ir.Value:
        return tile.ADDI(loop.start, tile.MULI(trip, loop.step))

    def two_trips(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        bodies.append(ir.InsertionPoint.current.block)
        for half in (0, 1):
            index = index_of(tile.ADDI(tile.ADDI(number, number), i32(half)))
            mapping = dict(zip(loop.body.arguments, [index, *carried]))
            clone_all(work_in(loop.body), mapping)
            carried = mapped(loop.yielded, mapping)
        return carried

    with before(loop.op):
        trips = trips_from(loop, loop.start)
        pairs = tile.SHRI(trips, i32(1), unsigned=True)
        for place, value in enumerate(
            builder.for_loop(i32(0), pairs, i32(1), loop.initial, two_trips)
        ):
            loop.set_initial(place, value)
        done = tile.ADDI(pairs, pairs)
        loop.start = tile.SELECT(tile.CMPI(done, trips, predicate="equal"), loop.stop, index_of(done))
    return bodies[0]
