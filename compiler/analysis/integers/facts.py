"""One place to ask about the integers, masks and pointers of a kernel."""

from collections.abc import Iterator
from functools import cached_property

from mlir import ir

from tilery.compiler.analysis.integers import launch
from tilery.compiler.analysis.integers.affine import AffineExpr, are_truths, negation, number
from tilery.compiler.analysis.integers.intervals import Interval
from tilery.compiler.analysis.integers.patterns import (
    Pattern,
    Patterns,
    Steps,
    power_dividing,
)
from tilery.compiler.analysis.integers.premises import Premises
from tilery.compiler.analysis.integers.prover import Knowledge, implied_by
from tilery.compiler.analysis.integers.ranges import Ranges
from tilery.compiler.analysis.integers.symbols import Symbols
from tilery.compiler.ir.control_flow import Branch, ForLoop
from tilery.compiler.layouts.algebra import by_axis, log2
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.kernel import Kernel
from tilery.dialect.types import type_of

_LARGEST_DIVISOR = 1 << 30
"""The largest power of two that an `i32` holds."""


class Facts:
    """Answers hold whenever the value is computed, wrapping included.

    They are worked out on demand and remembered. Ops may be added and moved meanwhile, but once
    one is erased, or the signature or `packed` changes, make a new `Facts`.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._premises = Premises(kernel)
        self._ranges = Ranges(self._premises)
        self._patterns = Patterns(self._premises, self._ranges)
        self.symbols = Symbols(self._premises, self._ranges)
        self._knowledge: dict[ir.Block, Knowledge] = {}

    def range(self, value: ir.Value) -> Interval:
        """The least and greatest that any element can be, read as signed; a mask is 0 or 1."""
        return self._ranges[value]

    def divisor(self, value: ir.Value) -> int:
        """A power of two, up to 2^30, that divides every element; in bytes for pointers."""
        return min(self._patterns[value].common_divisor, _LARGEST_DIVISOR)

    def constancy(self, value: ir.Value) -> tuple[int, ...]:
        """For each axis, the length of the aligned groups whose elements are equal."""
        return _runs(value, self._patterns[value], 0)

    def contiguity(self, pointers: ir.Value, element_bytes: int = 1) -> tuple[int, ...]:
        """For each axis, the length of the aligned groups that ascend by `element_bytes`."""
        return _runs(pointers, self._patterns[pointers], element_bytes)

    def steps(self, value: ir.Value) -> Steps:
        """For each bit of an element's position, what setting it adds; None where that varies."""
        return self._patterns[value].steps

    def likely_contiguity(self, pointers: ir.Value, element_bytes: int = 1) -> tuple[int, ...]:
        """`contiguity` if no offset wraps: good for choosing a layout, never for correctness."""
        return _runs(pointers, self._hopeful_patterns[pointers], element_bytes)

    def vector_widths(
        self, pointers: ir.Value, mask: ir.Value | None, element_bytes: int
    ) -> tuple[int, ...]:
        """For each axis, the most elements in groups that are contiguous in memory, aligned to
        their size in bytes, and masked all alike."""
        pattern = self._patterns[pointers]
        limits = self.contiguity(pointers, element_bytes)
        if mask is not None:
            limits = tuple(map(min, limits, self.constancy(mask)))
        widths = []
        axes = by_axis(type_of(pointers).shape, pattern.steps)
        for axis, width in enumerate(limits):
            beyond = (steps[log2(width) * (k == axis) :] for k, steps in enumerate(axes))
            others = (step for steps in beyond for step in steps if step)
            alignment = power_dividing(pattern.divisor, *others)
            widths.append(max(1, min(width, alignment // element_bytes)))
        return tuple(widths)

    def proves_less(
        self, a: ir.Value | int, b: ir.Value | int, at: ir.Operation | None = None
    ) -> bool:
        """Whether `a < b`, signed and element by element, whenever `at` runs."""
        x, y = (number(v) if isinstance(v, int) else self.symbols[v] for v in (a, b))
        gap = y - x - 1
        return gap.low >= 0 or self.knowledge(at).proves(gap)

    def proves(self, condition: ir.Value, at: ir.Operation | None = None) -> bool:
        """Whether every element of the mask is true whenever `at` runs."""
        if self.range(condition)[0]:
            return True
        return self.knowledge(at).proves_true(self.symbols[condition])

    def launch_expression(self, value: ir.Value) -> Expr | None:
        """How the host can compute a scalar, if it can. Integers come out signed."""
        if type_of(value).element.is_float:
            return self._premises.inputs.get(value)
        expr = self.symbols[value]
        return launch.to_expression(expr) if launch.known_at_launch(expr) else None

    def knowledge(self, at: ir.Operation | None) -> Knowledge:
        """What the launch and the enclosing loops and branches guarantee."""
        if at is None or at.name == "func.func":
            return self._launch_knowledge
        block = at.block
        if block not in self._knowledge:
            found = implied_by(self.entry_condition(block))
            self._knowledge[block] = Knowledge(found, self.knowledge(at.parent))
        return self._knowledge[block]

    def entry_condition(self, block: ir.Block) -> AffineExpr:
        """When a block of an `scf.if` or `scf.for` runs at all; true for any other block."""
        if branch := Branch.of(block.owner):
            condition = self.symbols[branch.condition]
            return condition if block == branch.then_block else negation(condition)
        if loop := ForLoop.of(block.owner):
            start, stop = self.symbols[loop.start], self.symbols[loop.stop]
            return self.symbols.algebra.not_negative(stop - start - 1)
        return number(1)

    @cached_property
    def _hopeful_patterns(self) -> Patterns:
        return Patterns(self._premises, self._ranges, sound=False)

    @cached_property
    def _launch_knowledge(self) -> Knowledge:
        return Knowledge(self._launch_constraints())

    def _launch_constraints(self) -> Iterator[AffineExpr]:
        symbols = self.symbols
        for axis in range(3):
            for extent, tile in self._premises.covered_axes(axis):
                yield symbols.input(extent) - (symbols.input(("grid", axis)) - 1) * tile - 1
        for condition in self._premises.conditions:
            truth = launch.from_expression(symbols, condition)
            if truth is not None and are_truths(truth):
                yield from implied_by(truth)


def _runs(value: ir.Value, pattern: Pattern, step: int) -> tuple[int, ...]:
    lengths = []
    for steps in by_axis(type_of(value).shape, pattern.steps):
        length = 1
        while log2(length) < len(steps) and steps[log2(length)] == step * length:
            length *= 2
        lengths.append(length)
    return tuple(lengths)
