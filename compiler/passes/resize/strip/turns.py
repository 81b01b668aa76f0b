"""Runs the parts of a product that is too large one after another, within one trip of a loop.

A block that loops over its tiles cannot be split among thread blocks if one trip's stores might
meet another's. Within a trip the parts may still be independent, and the trips keep their order.

    Before:  for %t { %c = 256x256 product; store %c }
    After:   for %t { for %part = 0 to 2 { %c = 128x256 product; store %c } }
"""

from mlir import ir

from tilery.compiler.analysis.bit_classes import Bit, BitClasses
from tilery.compiler.analysis.memory import synchronizes
from tilery.compiler.analysis.resources import working_words
from tilery.compiler.ir.control_flow import anchor, blocks_around, nearest_loop, owner_of
from tilery.compiler.ir.views import MemoryOp
from tilery.compiler.passes.resize.strip.order import Hazards
from tilery.compiler.passes.resize.strip.parts import PartBuilder, choose_split
from tilery.compiler.target.tuning import TILE_WORDS
from tilery.dialect import builder, tile
from tilery.dialect.builder import i32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import find_all, ops_in, users, walk, work_in


def take_turns(kernel: Kernel) -> int:
    """Returns the number of parts, which is 1 if the kernel is as it was."""
    classes, hazards = BitClasses(kernel), Hazards(kernel, may_check=False)
    tiles = (holder for holder in classes.tied if isinstance(holder, ir.Value))
    large = [owner_of(value) for value in tiles if working_words(value) > TILE_WORDS]
    trip = _innermost_around(large) if large else kernel.body
    if trip == kernel.body:
        return 1
    fixed = choose_split(classes, hazards, TILE_WORDS, _local_to(trip, classes, hazards))
    repeated = _affected(trip, classes, fixed)
    if not fixed or ops_in(trip)[-1] in repeated:
        return 1
    _TurnBuilder(hazards, classes, fixed, repeated).rebuild()
    return 1 << len(fixed)


def _innermost_around(ops: list[ir.Operation]) -> ir.Block:
    candidates = blocks_around(ops[0])
    return next(block for block in candidates if all(block in blocks_around(op) for op in ops))


def _place_of(holder: ir.Value | ir.Operation) -> ir.Operation:
    return owner_of(holder) if isinstance(holder, ir.Value) else holder


def _local_to(trip: ir.Block, classes: BitClasses, hazards: Hazards) -> set[Bit]:
    """The classes that divide the trip's work, and that nothing outside it has."""
    accesses = [access.op for access in MemoryOp.all_in(trip)]
    writes = [op for op in accesses if op in hazards.writes]
    if not writes or any(map(synchronizes, walk(trip))) or find_all(trip, tile.PRINT):
        return set()
    for write in writes:
        is_repeated = nearest_loop(write) != nearest_loop(anchor(write, trip))
        others = (other for other in accesses if other != write or is_repeated)
        if any(hazards.conflict(write, other) for other in others):
            return set()
    outside = (each for each in classes.tied if trip not in blocks_around(_place_of(each)))
    shared = {bit for holder in outside for bit in classes.of(holder)}
    spanned = set.intersection(*(set(classes.of(write)) for write in writes))
    return spanned - shared - classes.dependent


def _affected(trip: ir.Block, classes: BitClasses, fixed: list[Bit]) -> list[ir.Operation]:
    """The trip's own ops that hold a tile with one of these classes, or use what such ops give."""
    holders = (each for each in classes.tied if not set(classes.of(each)).isdisjoint(fixed))
    found = {anchor(_place_of(holder), trip) for holder in holders}
    for op in ops_in(trip):
        if op in found:
            found.update(anchor(user, trip) for result in op.results for user in users(result))
    return [op for op in ops_in(trip) if op in found]


class _TurnBuilder(PartBuilder):
    """Puts the `repeated` ops of one block in a loop over the parts, after its other ops."""

    def __init__(
        self, hazards: Hazards, classes: BitClasses, fixed: list[Bit], repeated: list[ir.Operation]
    ) -> None:
        super().__init__(hazards.kernel, hazards.facts, classes, fixed)
        self._repeated = repeated

    def emit_block(self, block: ir.Block) -> None:
        if block != self._repeated[0].block:
            return super().emit_block(block)

        def run_part(part: ir.Value, _: list[ir.Value]) -> list[ir.Value]:
            self.part = part
            with self.scope():
                self.emit_ops(self._repeated)
            return []

        self.emit_ops([op for op in work_in(block) if op not in self._repeated])
        builder.for_loop(i32(0), i32(1 << len(self.fixed)), i32(1), [], run_part)
