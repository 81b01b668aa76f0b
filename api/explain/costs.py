"""A rough estimate of what each access and multiply of block IR costs, to rank the slow paths.

The unit is a cycle of one multiprocessor. An op has the cycles of the path that it takes, and those
of the fastest path that the target has for the same bytes or products. The figures are round ones,
of the right size for `sm_80` to `sm_120`. They order a list, and are never shown as a time.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from mlir import ir

from tilery.compiler.ir.control_flow import ForLoop, loops_around
from tilery.compiler.ir.views import LOADS, Allocation, MemoryOp, Multiply, operand
from tilery.compiler.target import LINE_BYTES, WARP_THREADS, Target
from tilery.compiler.target.matrix import MMA_SYNC, WGMMA
from tilery.dialect import block_ops
from tilery.dialect.builder import Site, site_of
from tilery.dialect.definition import definition
from tilery.dialect.elements import F64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, users, walk
from tilery.dialect.types import type_of

_UNKNOWN_TRIPS = 32
"""For a loop whose bounds come at launch: a K of 2,048 in steps of 64."""
_GLOBAL_BYTES_A_CYCLE = 64
"""What L2 gives one multiprocessor."""
_ISSUE_CYCLES = 4
"""For one warp's load or store, with its address and its predicate."""
_LATENCY_CYCLES = 500
"""Of a load from global memory. A loop that multiplies has too few warps to hide it."""
_BARRIER_CYCLES = 40
_PRODUCTS_A_CYCLE = {"wgmma": 4096, "mma_sync": 2560, "fma": 128}
"""Of 16-bit operands on an H100. The tensor cores' rates go down as the element widens."""


class Cause(NamedTuple):
    """Why an op is slower than it could be."""

    topic: str
    phrase: str
    """What a pass's own note of it says, among other things."""
    text: str
    """In case there is no such note."""


_CONVERSION = Cause("conversion", "through shared memory", "goes through shared memory")
_WAITING = Cause(
    "pipeline", "not fetched ahead", "not fetched ahead, so each trip waits for memory"
)


@dataclass(frozen=True)
class Cost:
    """Of all the trips that one logical block makes."""

    cycles: float = 0
    excess: dict[Cause, float] = field(default_factory=dict)
    """What the fastest path would save. An op's own path is listed even if it is the fastest."""

    def __add__(self, other: "Cost") -> "Cost":
        excess = Counter[Cause]()
        excess.update(self.excess)
        excess.update(other.excess)
        return Cost(self.cycles + other.cycles, dict(excess))

    def times(self, trips: float) -> "Cost":
        return Cost(self.cycles * trips, {k: each * trips for k, each in self.excess.items()})


def costs_by_site(kernel: Kernel, target: Target) -> dict[Site, Cost]:
    """Ops of one site add up within a block. Copies in other blocks are peeled or split trips."""
    multiplying = [_source_loops(each.op, kernel)[:1] for each in Multiply.all_in(kernel.body)]
    by_block: dict[Site, dict[ir.Block, Cost]] = defaultdict(dict)
    for op in walk(kernel.body):
        if cost := _cost(op, target, has_few_warps=bool(multiplying)):
            around = _source_loops(op, kernel)
            if around and around[:1] in multiplying:
                cost += _wait(op)
            blocks, trips = by_block[site_of(op)], math.prod(map(_trips, around))
            blocks[op.block] = blocks.get(op.block, Cost()) + cost.times(trips)
    return {site: max(found.values(), key=lambda c: c.cycles) for site, found in by_block.items()}


def cost_of_spills(spill_bytes: int, threads: int, has_loop: bool) -> Cost:
    """`ptxas` does not say where they are, so they are taken to be in a loop if there is one."""
    cycles = 2 * spill_bytes * threads / LINE_BYTES * (_UNKNOWN_TRIPS if has_loop else 1)
    text = f"{spill_bytes} bytes a thread spill; smaller tiles, or fewer at once, would fit"
    return Cost(cycles, {Cause("registers", text, text): cycles})


def _source_loops(op: ir.Operation, kernel: Kernel) -> list[ir.Operation]:
    """Innermost first, and without the loop over logical blocks, which has the kernel's place."""
    own = site_of(kernel.op)
    return [loop for loop in loops_around(op) if not own or site_of(loop) != own]


def _trips(loop: ir.Operation) -> float:
    if counted := ForLoop.of(loop):
        start, stop, step = map(constant_value, (counted.start, counted.stop, counted.step))
        if start is not None and stop is not None and step:
            return max(0, math.ceil((stop - start) / step))
    return _UNKNOWN_TRIPS


def _cost(op: ir.Operation, target: Target, has_few_warps: bool) -> Cost | None:
    """With many warps, others hide a trip through shared memory."""
    row = definition(op)
    if row is block_ops.MMA_START:
        return _multiply(Multiply(op), target)
    if row is block_ops.STORE_SHARED and has_few_warps:
        cycles = 2 * type_of(operand(op, "value")).bytes / LINE_BYTES + 2 * _BARRIER_CYCLES
        return Cost(cycles, {_CONVERSION: cycles})
    if (access := MemoryOp.of(op)) and row is not block_ops.PREFETCH:
        return _access(access)
    return None


def _multiply(multiply: Multiply, target: Target) -> Cost:
    lhs, instruction = type_of(multiply.lhs), multiply.instruction
    products = type_of(multiply.result).size * lhs.shape[-1]

    def cycles(name: str) -> float:
        width = 1 if name == "fma" else lhs.element.bytes / 2
        return products * width / _PRODUCTS_A_CYCLE[name]

    best = WGMMA if target.has_wgmma and lhs.element is not F64 else MMA_SYNC
    taken, cause = cycles(instruction.name), Cause("multiply", str(instruction), str(instruction))
    return Cost(taken, {cause: max(0, taken - cycles(best.name))})


def _access(access: MemoryOp) -> Cost:
    kind = access.type
    least = kind.bytes / _GLOBAL_BYTES_A_CYCLE
    ring = None if access.ring is None else Allocation.behind(access.ring)
    if ring is not None and ring.ring in ("tma", "store"):
        return Cost(least, {Cause("access", "TMA", "by TMA"): 0})
    issuing = kind.size / access.vector_width / WARP_THREADS * _ISSUE_CYCLES
    width = f"{8 * kind.element.bytes * access.vector_width}-bit"
    cause = Cause("access", width, f"{width} {access.row.name}")
    return Cost(max(least, issuing), {cause: max(0, issuing - least)})


def _wait(op: ir.Operation) -> Cost:
    """In a loop that multiplies. A load that only a later trip uses has had its time."""
    if definition(op) not in LOADS or all(user.name == "scf.yield" for user in users(op.result)):
        return Cost()
    return Cost(_LATENCY_CYCLES, {_WAITING: _LATENCY_CYCLES})
