"""Which views and pointers may touch the same memory.

Each one is traced to its roots: the parameters and globals that it was derived from. An output
tensor overlaps no other tensor, because the launch refuses that. Two other tensors may overlap,
and a raw pointer may point anywhere, even into an output.
"""

from functools import cached_property
from typing import NamedTuple, TypeAlias

from mlir import ir

from tilery.compiler.analysis.solver import Plan, Solver, given, sources
from tilery.dialect import tile
from tilery.dialect.definition import OPS, Effect, definition
from tilery.dialect.elements import POINTER, VIEW
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import walk
from tilery.dialect.types import type_of


class Root(NamedTuple):
    kind: str
    """`output`, `input`, `global` or `anywhere`."""
    name: str = ""


Roots: TypeAlias = frozenset[Root]

ANYWHERE: Roots = frozenset({Root("anywhere")})


def overlap(first: Roots, second: Roots) -> bool:
    return any(
        a == b or a.kind == b.kind == "input" or "anywhere" in (a.kind, b.kind)
        for a in first
        for b in second
    )


def _addresses(op: ir.Operation) -> list[ir.Value]:
    return [value for value in op.operands if type_of(value).element in (POINTER, VIEW)]


class Aliases(Solver[Roots]):
    """`aliases[value]` gives the roots of a view or of a tile of pointers."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self._kernel = kernel
        self._inputs = kernel.inputs()

    def may_alias(self, a: ir.Value, b: ir.Value) -> bool:
        return overlap(self[a], self[b])

    def may_be_written(self, a: ir.Value) -> bool:
        """By any op of the kernel."""
        return overlap(self[a], self._written)

    def touched_by(self, op: ir.Operation) -> Roots:
        """For an op that reads or writes memory."""
        return frozenset().union(*(self[value] for value in _addresses(op))) or ANYWHERE

    def join(self, first: Roots, second: Roots) -> Roots:
        return first | second

    def plan(self, value: ir.Value) -> Plan[Roots]:
        if name := self._inputs.get(value):
            parameter = self._kernel.signature.parameter(name[1])
            root = Root("output" if parameter.is_output else "input", parameter.name)
            return given(frozenset({root}) if parameter.kind == "tensor" else ANYWHERE)
        if tile.GET_GLOBAL.defines(value):
            return given(frozenset({Root("global", value.owner.attributes["symbol"].value)}))
        is_tile_op = isinstance(value, ir.OpResult) and value.owner.name in OPS
        origins = _addresses(value.owner) if is_tile_op else sources(value)
        return (origins, None) if origins else given(ANYWHERE)

    @cached_property
    def _written(self) -> Roots:
        ops = walk(self._kernel.body)
        writes = [op for op in ops if (row := definition(op)) and Effect.WRITE in row.effect]
        return frozenset().union(*map(self.touched_by, writes))


def may_alias(kernel: Kernel, a: ir.Value, b: ir.Value) -> bool:
    return Aliases(kernel).may_alias(a, b)


def may_be_written(kernel: Kernel, a: ir.Value) -> bool:
    return Aliases(kernel).may_be_written(a)
