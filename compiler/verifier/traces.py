"""Runs the control flow of a kernel, and lists what one warp does with buffers and products.

Only the integers that steer loops and branches are computed. A tile counts as one number, and a
load gives a small number that depends on its address alone, so a producer and the warps that
compute agree on it. That makes no assumption about how loops were rotated, split or peeled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from mlir import ir

from tilery.compiler.ir.control_flow import ancestors, is_structure, receivers
from tilery.compiler.ir.graphs import closure
from tilery.compiler.ir.settings import Decisions
from tilery.compiler.ir.slicing import ProgramSlice
from tilery.compiler.ir.views import Allocation
from tilery.compiler.verifier.launches import SampleLaunch
from tilery.dialect import block_ops, tile
from tilery.dialect.contract.expressions import evaluate, from_json
from tilery.dialect.definition import OPS, Attributes, OpDef, attributes_of
from tilery.dialect.elements import BOOL, I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.rules import is_any_integer
from tilery.dialect.traversal import blocks_of, terminator, values_of, walk, work_in
from tilery.dialect.types import SharedLayout, type_of

_MOST_TRIPS = 300
"""Of all loops together. It bounds the time taken, and is far more than any ring is deep."""
_ALWAYS_EVENTS = (
    *(block_ops.ALLOCATE, block_ops.RING_COMMIT),
    *(block_ops.MMA_START, block_ops.MMA_DRAIN),
)


@dataclass(eq=False)
class Step:
    """An op, with its values as numbers, since MLIR is slow to ask again on every trip."""

    op: ir.Operation
    name: str
    operands: list[int]
    results: list[int]
    row: OpDef | None = None
    attributes: Attributes = field(default_factory=dict)
    is_event: bool = False
    bodies: list["_Body"] = field(default_factory=list)
    compute: Callable[..., float | None] | None = None


@dataclass
class _Body:
    arguments: list[int]
    steps: list[Step]
    yielded: list[int]


@dataclass(eq=False)
class Event:
    """One execution of an op. A buffer, a slot or a product is the event that made it."""

    step: Step
    operands: list[Any]


@dataclass
class Trace:
    events: list[Event]
    is_complete: bool


class _Stop(Exception):
    """The launch has run too long, or has broken an `assume`."""


class Skeleton:
    """The part of a kernel that decides its events."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self._numbers = kernel, dict[ir.Value, int]()
        ops = list(walk(kernel.body))
        self._handles = _handles(ops)
        # A branch may do nothing but pass a handle on.
        events = [op for op in ops if op.name in OPS and self._is_event(op)]
        passing = [op for op in ops if is_structure(op) and self._handles.intersection(op.results)]
        around = [outer for op in events for outer in ancestors(op)]
        self._needed = ProgramSlice([*passing, *around]).values | self._handles
        self.body = self._read(kernel.body)

    def _is_event(self, op: ir.Operation) -> bool:
        return OPS[op.name] in _ALWAYS_EVENTS or not self._handles.isdisjoint(op.operands)

    def _number(self, values: Sequence[ir.Value]) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def _read(self, block: ir.Block) -> _Body:
        steps = []
        for op in work_in(block):
            step = Step(op, op.name, self._number(op.operands), self._number(op.results))
            step.row, step.bodies = OPS.get(op.name), list(map(self._read, blocks_of(op)))
            step.is_event = step.row is not None and self._is_event(op)
            holds_steps = any(body.steps for body in step.bodies)
            if step.is_event or holds_steps or not self._needed.isdisjoint(op.results):
                if step.row is not None:
                    step.attributes, step.compute = attributes_of(op), _integer_function(op)
                steps.append(step)
        return _Body(self._number(block.arguments), steps, self._number(terminator(block).operands))


def _handles(ops: list[ir.Operation]) -> set[ir.Value]:
    """Buffers, and the values that may be products that have not been waited for."""

    def is_handle(value: ir.Value) -> bool:
        return isinstance(type_of(value).layout, SharedLayout) or block_ops.MMA_START.defines(value)

    def passed_on(value: ir.Value) -> list[ir.Value]:
        uses = (use for use in value.uses if use.owner.name not in OPS)
        return [to for use in uses for to in receivers(use.owner.operation)[use.operand_number]]

    return closure(filter(is_handle, (value for op in ops for value in op.results)), passed_on)


def _integer_function(op: ir.Operation) -> Callable[..., float | None] | None:
    kinds = list(map(type_of, values_of(op)))
    if not OPS[op.name].elementwise or not all(map(is_any_integer, (k.element for k in kinds))):
        return None
    from tilery.compiler.interpreter import fold  # Late, as NumPy is slow to import.

    compute = partial(fold, OPS[op.name], attributes_of(op), kinds[:-1], kinds[-1])
    return cache(lambda *numbers: compute(numbers))


def trace(skeleton: Skeleton, launch: SampleLaunch, warp: int | None) -> Trace:
    """What this warp of the producer does; for None, one that computes."""
    run = _Run(skeleton.kernel, launch, warp)
    inputs = [
        element.signless.fit(launch.read(name)) if is_any_integer(element) else position
        for position, (name, element) in enumerate(skeleton.kernel.signature.inputs())
    ]
    try:
        run.body(skeleton.body, inputs)
    except _Stop:
        return Trace(run.events, is_complete=False)
    return Trace(run.events, is_complete=True)


class _Run:
    def __init__(self, kernel: Kernel, launch: SampleLaunch, warp: int | None) -> None:
        self._decisions, self._launch, self._warp = Decisions(kernel), launch, warp
        self._values: dict[int, Any] = {}
        self._trips = 0
        self.events: list[Event] = []

    def body(self, body: _Body, arguments: Sequence[Any]) -> list[Any]:
        values = self._values
        values.update(zip(body.arguments, arguments))
        for step in body.steps:
            operands = [values.get(number, 0) for number in step.operands]
            results = [self._op(step, operands)] if step.row else self._structure(step, operands)
            values.update(zip(step.results, results))
        return [values.get(number, 0) for number in body.yielded]

    def _structure(self, step: Step, operands: list[Any]) -> list[Any]:
        if step.name == "scf.if":
            arms = step.bodies[:1] if operands[0] else step.bodies[1:]
            return self.body(arms[0], []) if arms else []
        if step.name == "scf.for":
            start, stop, stride, *carried = operands
            for index in range(start, stop, stride) if stride > 0 else ():
                carried = self._trip(step.bodies[0], [index, *carried])
            return carried
        before, after = step.bodies
        goes_on, *passed = self.body(before, operands)
        while goes_on:
            goes_on, *passed = self.body(before, self._trip(after, passed))
        return passed

    def _trip(self, body: _Body, arguments: list[Any]) -> list[Any]:
        self._trips += 1
        if self._trips > _MOST_TRIPS:
            raise _Stop
        return self.body(body, arguments)

    def _op(self, step: Step, operands: list[Any]) -> Any:
        if step.is_event:
            self.events.append(event := Event(step, operands))
            if step.row is block_ops.VIEW_SHARED:
                return operands[0]
            if step.row is block_ops.RING_DEPTH:
                return ring.slots if (ring := Allocation.behind(*step.op.operands)) else 0
            if step.row in (block_ops.ALLOCATE, block_ops.RING_ACQUIRE, block_ops.MMA_START):
                return event
            operands = [0 if isinstance(each, Event) else each for each in operands]
        if step.row is tile.ASSUME:
            return self._assumed(step, operands[0])
        if step.compute:
            return step.compute(*operands)
        return self._other(step, operands) if step.results else None

    def _assumed(self, step: Step, number: int) -> int:
        low, high = step.attributes["lower"], step.attributes["upper"]
        in_range = (low is None or low <= number) and (high is None or number <= high)
        if step.compute and (not in_range or number % (step.attributes["divisible_by"] or 1)):
            raise _Stop
        return number

    def _other(self, step: Step, operands: list[int]) -> int:
        launch, decisions, element = self._launch, self._decisions, type_of(step.op.result).element
        match step.row:
            case tile.CONSTANT:
                return 0 if element.is_float else int(step.attributes["value"])
            case block_ops.IS_PRODUCER:
                return int(self._warp is not None)
            case block_ops.ELECT:
                return int(self._warp == step.attributes["warp"])
            case block_ops.LAUNCH_VALUE:
                expression = from_json(step.attributes["expression"])
                return int(I32.fit(evaluate(expression, launch.read)))
            case block_ops.CTA_ID:
                return launch.below(evaluate(decisions.ctas or 1, launch.read))
            case block_ops.CTA_COUNT:
                return int(evaluate(decisions.ctas or 1, launch.read))
            case block_ops.CLUSTER_SIZE:
                return 2 if evaluate(decisions.ctas or 1, launch.read) == 2 else 1
            case tile.GET_PART:
                return launch.below(decisions.split)
            case tile.GET_NUM_TILE_BLOCKS:
                return launch.read(("grid", step.attributes["axis"]))
            case tile.GET_TILE_BLOCK_ID:
                axis = step.attributes["axis"]
                share = decisions.blocks_per_id[axis]
                return launch.below(-(-launch.read(("grid", axis)) // share))
            case tile.MAPPED_INDEX:
                return operands[0]
        if operands and element is type_of(step.op.operands[0]).element and len(operands) == 1:
            return operands[0]
        mixed = hash((launch.seed, *operands)) >> 8
        if not is_any_integer(element):
            return mixed
        return mixed % 2 if element is BOOL else int(element.fit(mixed % 4 * launch.scale))
