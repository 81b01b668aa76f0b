"""Runs several trips at a time, in a loop that makes one product afresh and then works on it.

Before:  for { start; wait; add }
After:   for { start; start; wait; add; start; wait; add; ...; wait; add }
         the trips that are left over

Each later multiply then runs under a trip's arithmetic. Carrying a product in flight into
the next trip would need a copy of its registers, for which `ptxas` waits.
"""

from mlir import ir

from tilery.compiler.analysis.lookahead import trips_from
from tilery.compiler.analysis.resources import tile_registers
from tilery.compiler.ir.addressing import less
from tilery.compiler.ir.control_flow import ForLoop
from tilery.compiler.ir.editing import before, in_registers
from tilery.compiler.ir.views import Allocation, Multiply, operand
from tilery.compiler.passes.schedule.overlap.deferral import overwrites_buffers
from tilery.compiler.passes.schedule.overlap.in_flight import Scheduler, count_pending, starts_in
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.definition import Effect
from tilery.dialect.traversal import effects, find_all, work_in


def suits(loop: ForLoop, scheduler: Scheduler) -> bool:
    """Whether a second trip's multiply could start at once, and has room for its product."""
    starts = starts_in(loop.body)
    if len(Multiply.all_in(loop.body)) != 1 or not starts or not starts[0].starts_at_zero:
        return False
    if any(op.regions for op in work_in(loop.body)) or Effect.WRITE in effects(loop.op):
        return False
    if any(map(in_registers, starts[0].factors)) or overwrites_buffers(loop):
        return False
    return bool(loop.results) and tile_registers(starts[0].result) <= scheduler.spare(loop.body)


def unroll(loop: ForLoop, scheduler: Scheduler) -> None:
    """Puts the unrolled loop before this one, which keeps the trips that are left over."""
    # A trip that reduces is long, and more copies of it would spill.
    count = 2 if find_all(loop.body, tile.REDUCE) else tuning.TRIPS_AT_A_TIME

    def index_of(trip: ir.Value) -> ir.Value:
        return tile.ADDI(loop.start, tile.MULI(trip, loop.step))

    def several_trips(number: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
        for place in range(count):
            index = index_of(tile.ADDI(tile.MULI(number, i32(count)), i32(place)))
            carried = loop.copy_trip(index, carried)
        return carried

    with before(loop.op):
        trips = trips_from(loop, loop.start)
        groups = tile.DIVI(trips, i32(count), unsigned=True)
        sums = builder.for_loop(i32(0), groups, i32(1), loop.initial, several_trips)
        done = tile.MULI(groups, i32(count))
        loop.start = tile.SELECT(less(done, trips, unsigned=True), index_of(done), loop.stop)
    for place, value in enumerate(sums):
        loop.set_initial(place, value)
    unrolled = ForLoop(sums[0].owner).body
    scheduler.start_one_ahead(unrolled)
    for body in (unrolled, loop.body):
        scheduler.wait_late(body)
        count_pending(body)
    if scheduler.may_deepen_rings:
        # One more slot is in use, and one more about to be.
        for acquire in find_all(loop.body, block_ops.RING_ACQUIRE):
            Allocation(operand(acquire, "ring").owner).most_slots += 2
