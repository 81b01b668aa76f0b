"""Which loads of a matrix kernel could arrive through a ring, and how."""

import math
from dataclasses import dataclass, replace

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Memory, boxes, lookahead, resources
from tilery.compiler.analysis.accesses import Access, describe
from tilery.compiler.analysis.multiplies import before_relabels
from tilery.compiler.ir.control_flow import nearest_loop
from tilery.compiler.ir.slicing import ProgramSlice, backward_slice
from tilery.compiler.ir.views import LOADS, MemoryOp, Multiply
from tilery.compiler.layouts import shared
from tilery.compiler.target import LEAST_COPY_BYTES, LINE_BYTES, Target, tuning
from tilery.dialect import tile
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import is_zero, only_user, walk
from tilery.dialect.types import TileType, type_of


@dataclass(frozen=True, eq=False)
class Candidate:
    """A tile that one load brings, or that `cat` stacks from several loads of one view."""

    value: ir.Value
    parts: tuple[MemoryOp, ...]
    access: Access
    """Of one part."""
    loop: ir.Operation | None
    """The loop of multiplies that it is in; None for a tile that is loaded before or after one."""
    is_operand: bool
    """Whether a multiply's operand is made from it. Otherwise it holds scales, or an addend."""
    ring: str = ""
    """The kind of ring that it gets."""
    anchor: str = ""
    """For TMA from a view that is made in the kernel, the parameter that it lies in."""

    @property
    def op(self) -> ir.Operation:
        return self.value.owner.operation

    @property
    def buffer(self) -> TileType:
        kind = type_of(self.value)
        return kind.with_layout(
            shared.for_operand(kind.shape, self.access.axis, kind.element.bytes)
        )

    @property
    def size(self) -> int:
        return type_of(self.value).bytes

    @property
    def is_optional(self) -> bool:
        """Whether it would take no shared memory without a ring, and is loaded only once."""
        return self.loop is None and not self.is_operand

    @property
    def has_producer(self) -> bool:
        return self.ring in ("tma", "gather")


class Chooser:
    """Finds the candidates, and the best kind of ring for each."""

    def __init__(self, kernel: Kernel, target: Target, multiplies: list[Multiply]) -> None:
        self._kernel, self._target, self._multiplies = kernel, target, multiplies
        self._memory = Memory(kernel)

    def choose(self) -> list[Candidate]:
        """Those that get a ring, in program order. It records why each other one does not."""
        chosen = [found for each in self._candidates() if (found := self._with_ring(each))]
        # A ring for scales alone would cost a loop more in barriers than it saves.
        fed = {(each.loop, each.has_producer) for each in chosen if each.is_operand}
        has_producer = any(each.loop and each.is_operand and each.has_producer for each in chosen)
        addresses = ProgramSlice(part.op for each in chosen for part in each.parts).values
        kept = []
        for each in chosen:
            if each.value in addresses:
                notes.retract(each.op, "pipeline")
                notes.record(each.op, "pipeline", "read ahead, with the tiles that it selects")
            elif not ((each.loop, each.has_producer) in fed if each.loop else has_producer):
                self._refuse(each, "the operands of its loop are not either")
            else:
                kept.append(each)
        return kept

    def _candidates(self) -> list[Candidate]:
        factors = [value for each in self._multiplies for value in each.factors]
        direct = {before_relabels(value)[0] for value in factors}
        feeding = backward_slice(factors, lambda op: op.name in OPS and not Multiply.of(op))
        loops = {nearest_loop(each.op) for each in self._multiplies}
        found = []
        for value, parts in _loaded_tiles(self._kernel).items():
            nearest = nearest_loop(value.owner.operation)
            loop = nearest if nearest and nearest in loops else None
            is_large = type_of(value).bytes >= tuning.SMALLEST_OPERAND_BYTES
            is_operand = value in direct or (value in feeding and is_large)
            is_addend = is_large and nearest is None
            if loop is not None or value in direct or is_addend:
                access = describe(parts[0], self._memory.facts)
                found.append(Candidate(value, parts, access, loop, is_operand))
        return found

    def _with_ring(self, candidate: Candidate) -> Candidate | None:
        if reason := _any_ring_obstacle(candidate):
            return self._refuse(candidate, reason)
        if no_producer := self._producer_obstacle(candidate):
            if reason := self._own_copy_obstacle(candidate):
                return self._refuse(candidate, f"{no_producer}, and {reason}")
            return self._without_tma(replace(candidate, ring="cp_async"), no_producer)
        route = self._tensor_map_route(candidate)
        if not route.obstacle:
            return replace(candidate, ring="tma", anchor=route.anchor)
        if candidate.is_optional:
            return self._refuse(candidate, route.obstacle)
        return self._without_tma(replace(candidate, ring="gather"), route.obstacle)

    def _without_tma(self, candidate: Candidate, reason: str) -> Candidate:
        if self._target.has_tma and candidate.is_operand:
            notes.refuse(candidate.op, "pipeline", "no TMA", reason)
        return candidate

    @staticmethod
    def _refuse(candidate: Candidate, reason: str) -> None:
        notes.retract(candidate.op, "pipeline")
        notes.refuse(candidate.op, "pipeline", "not fetched ahead", reason)

    def _producer_obstacle(self, candidate: Candidate) -> str | None:
        target = self._target
        if not target.has_tma:
            return f"{target.arch} runs no producer"
        words = (resources.held_words(each.result) for each in self._multiplies)
        if not target.trades_registers and max(words) > tuning.LIGHT_ACCUMULATOR_WORDS:
            return f"on {target.arch} a producer would take registers that the accumulator needs"
        # A write that comes later waits for the tile in any case, by acquiring it first.
        changed = self._memory.changed_before(candidate.op)
        if not all(self._memory.may_move(part.op, changed) for part in candidate.parts):
            return "the block may write the memory first"
        needed = ProgramSlice(part.op for part in candidate.parts)
        if any(OPS[op.name].effect and not self._memory.may_move(op) for op in needed.ops()):
            return "its address, or whether it runs, depends on memory that may change"
        largest = max(type_of(candidate.value).size, tuning.MOST_INDEX_ELEMENTS)
        is_heavy = any(type_of(value).size > largest for value in needed.values)
        if is_heavy or any(map(Multiply.of, needed.ops())):
            return "its address, or whether it runs, depends on what the loop computes"
        return None

    def _own_copy_obstacle(self, candidate: Candidate) -> str | None:
        if candidate.loop is None:
            return "it is not in a loop of multiplies"
        obstacles = (
            lookahead.obstacle(part.op, self._memory, guarded=True) for part in candidate.parts
        )
        return next(filter(None, obstacles), None)

    def _tensor_map_route(self, candidate: Candidate) -> boxes.Route:
        view = candidate.parts[0].view
        if view is None:
            return boxes.Route("it goes through pointers")
        route = boxes.route(self._memory, view, candidate.access)
        if not route.obstacle and boxes.load_boxes(candidate.access) is None:
            return boxes.Route("the tile does not divide into boxes")
        return route


def _any_ring_obstacle(candidate: Candidate) -> str | None:
    load, access = candidate.parts[0], candidate.access
    pads_with_zero = load.padding == "zero" if load.fill is None else is_zero(load.fill)
    if load.is_ordered or not pads_with_zero:
        return "that needs a weak load, padded with zero"
    is_scattered = candidate.is_operand and access.limit and not access.contiguous
    return access.limit if is_scattered or access.width_bytes < LEAST_COPY_BYTES else None


def _loaded_tiles(kernel: Kernel) -> dict[ir.Value, tuple[MemoryOp, ...]]:
    """Each tile that loads bring with no arithmetic, and those loads, in the tile's order."""
    tiles: dict[ir.Value, tuple[MemoryOp, ...]] = {}
    for op in walk(kernel.body):
        row = OPS.get(op.name)
        if row in LOADS and type_of(op.result).shape and type_of(op.result).element.bits >= 8:
            tiles[op.result] = (MemoryOp(op),)
        elif row is tile.CAT:
            halves = op.operands
            if all(half in tiles and only_user(half) for half in halves):
                first, second = (tiles[half] for half in halves)
                if len(first) == len(second) and _stacks(op, first + second):
                    tiles[op.result] = tiles.pop(halves[0]) + tiles.pop(halves[1])
    return tiles


def _stacks(join: ir.Operation, loads: tuple[MemoryOp, ...]) -> bool:
    """Whether the loads are alike, and each is a whole stretch of the joined tile's rows."""
    axis, first = attributes_of(join)["axis"], loads[0]
    if first.unit_axis is None or first.unit_axis == axis or math.prod(first.type.shape[:axis]) > 1:
        return False
    if math.prod(type_of(join.result).shape[axis + 1 :]) != math.prod(first.type.shape[axis + 1 :]):
        return False
    # Each must start a period of the swizzle.
    row_bytes = first.type.shape[first.unit_axis] * first.type.element.bytes
    if first.type.bytes < max(8 * row_bytes, LINE_BYTES):
        return False
    kinds = {(each.view, each.type, each.padding, each.ordering, each.op.block) for each in loads}
    return len(kinds) == 1 and first.op.block == join.block
