"""A kernel as plain data, read from MLIR once so that running it needs no session."""

from dataclasses import dataclass, field
from typing import Any

from mlir import ir

from tilery.compiler.interpreter.arrays import Array, array_of
from tilery.compiler.interpreter.elementwise import Instance
from tilery.dialect import builder, tile
from tilery.dialect.contract.errors import Span
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, ops_in
from tilery.dialect.types import TileType, type_of


@dataclass
class Step:
    """An op. Values are numbers, which index a frame."""

    name: str
    operands: list[int]
    results: list[int]
    operand_types: list[TileType]
    result_types: list[TileType]
    span: Span | None
    may_write: bool
    attributes: dict[str, Any] = field(default_factory=dict)
    bodies: list["Body"] = field(default_factory=list)
    """Its regions, or the function that a `reduce` or `scan` combines with."""
    instance: Instance | None = None
    """Set on elementwise ops."""
    constant: Array | None = None
    last_uses: list[int] = field(default_factory=list)
    """The values to let go of after this step."""

    @property
    def result_type(self) -> TileType:
        return self.result_types[0]


@dataclass
class Body:
    arguments: list[int]
    steps: list[Step]
    yielded: list[int]
    captured: set[int]
    """The values that it uses from outside."""


class Reader:
    """Turns IR into the steps that the interpreter runs."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._numbers: dict[ir.Value, int] = {}
        self.steps: list[Step] = []
        """Every step read so far, nested ones included."""

    def body(self, block: ir.Block) -> Body:
        *ops, terminator = ops_in(block)
        arguments, yielded = self._number(block.arguments), self._number(terminator.operands)
        steps = [self._step(op) for op in ops]
        own = {*arguments, *(result for step in steps for result in step.results)}
        used = set(yielded)
        for step in reversed(steps):
            touched = {*step.operands, *step.results}.union(*(b.captured for b in step.bodies))
            step.last_uses = [value for value in touched if value in own and value not in used]
            used |= touched
        return Body(arguments, steps, yielded, used - own)

    def _number(self, values: Any) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def _step(self, op: ir.Operation) -> Step:
        operands, results, row = list(op.operands), list(op.results), OPS.get(op.name)
        step = Step(
            row.name if row else op.name,
            self._number(operands),
            self._number(results),
            [type_of(operand) for operand in operands],
            [type_of(result) for result in results],
            builder.span_of(op),
            may_write=row is not None and Effect.WRITE in row.effect,
        )
        self.steps.append(step)
        if row is None:
            step.bodies = [self.body(block) for block in blocks_of(op)]
            step.may_write = any(inner.may_write for body in step.bodies for inner in body.steps)
            return step
        step.attributes = attributes_of(op)
        if row.elementwise:
            source = step.operand_types[-1].element
            step.instance = Instance(step.attributes, source, step.result_type.element)
        elif row is tile.CONSTANT:
            rank = 1 + len(step.result_type.shape)
            step.constant = array_of(step.attributes["value"], step.result_type.element, rank)
        elif symbol := step.attributes.get("function"):
            step.bodies = [self.body(self._kernel.function(symbol))]
        return step
