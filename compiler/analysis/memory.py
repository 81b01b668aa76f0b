"""The one model of global memory: what each access may touch, and when order matters.

Every view and pointer is traced to its *roots*, the parameters and globals that it was derived
from. An output tensor overlaps no other tensor, because the launch refuses that. Two other tensors
may overlap, and a raw pointer may point anywhere, even into an output, unless the launch has shown
one of the two to be `disjoint`.

Other blocks matter only at ops that *synchronize*. Between those, a block may treat memory as its
own: what it does not write stays as it is.
"""

from collections.abc import Iterable
from functools import cached_property
from itertools import permutations
from typing import Literal, NamedTuple, TypeAlias

from mlir import ir

from tilery.compiler.analysis.integers.affine import number
from tilery.compiler.analysis.integers.facts import Facts
from tilery.compiler.analysis.solver import Plan, Solver, given
from tilery.compiler.ir.control_flow import (
    ancestors,
    loops_around,
    nearest_loop,
    ops_before,
    sources,
)
from tilery.compiler.ir.settings import Options
from tilery.compiler.ir.views import ATOMICS, LOADS, MemoryOp
from tilery.dialect import tile
from tilery.dialect.contract.expressions import Expr
from tilery.dialect.definition import OPS, Effect, attributes_of
from tilery.dialect.elements import POINTER, VIEW
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import row_of, view_parts, walk, walk_op
from tilery.dialect.types import type_of


class Root(NamedTuple):
    """Where an address comes from."""

    kind: Literal["output", "input", "pointer", "global", "unknown"]
    name: str = ""
    alias_group: int | None = None
    """Roots of different groups are never ordered by Tile IR's tokens, so cannot overlap without
    a race."""


Roots: TypeAlias = frozenset[Root]
ANYWHERE: Roots = frozenset({Root("unknown")})
_ARGUMENTS = {"output", "input", "pointer"}


def is_weak_load(op: ir.Operation) -> bool:
    """Whether the op is a load that a pass may merge, move or drop."""
    return OPS.get(op.name) in LOADS and not MemoryOp(op).is_ordered


def synchronizes(op: ir.Operation) -> bool:
    """Whether blocks may communicate through the op, so that what others wrote may show after it.

    An atomic update that orders nothing and whose result is unused tells this block nothing.
    """
    access = MemoryOp.of(op)
    if access is None or access.is_mere_update:
        return False
    return access.is_ordered or access.row in ATOMICS


def writes(op: ir.Operation) -> bool:
    """Whether the op itself may write global memory."""
    row = OPS.get(op.name)
    return row is not None and Effect.WRITE in row.effect


def communication(kernel: Kernel) -> tuple[ir.Operation, str] | None:
    """The first op by which a block could tell which others have run, and how it could.

    With none, blocks may be joined, cut up and run in any order.
    """
    for op in walk(kernel.body):
        if synchronizes(op):
            return op, "an access may communicate with other blocks"
        if tile.PRINT.matches(op):
            return op, "the kernel prints"
    return None


def commute(first: MemoryOp, second: MemoryOp) -> bool:
    """Updates of one kind give the same memory in any order, provided that nobody looks."""
    if not (first.is_mere_update and second.is_mere_update):
        return False
    return first.type.element is second.type.element and first.mode == second.mode != "xchg"


def _addresses(op: ir.Operation) -> list[ir.Value]:
    return [value for value in op.operands if type_of(value).element in (POINTER, VIEW)]


class Memory(Solver[Roots]):
    """`memory[value]` gives the roots of a view or of a tile of pointers."""

    def __init__(self, kernel: Kernel, facts: Facts | None = None) -> None:
        super().__init__()
        self.kernel, self._given_facts = kernel, facts
        self._inputs = kernel.inputs()
        self._disjoint = {each.name for each in kernel.signature.parameters if each.disjoint}
        names = (parameter.name for parameter in kernel.signature.parameters)
        self._alias_groups = dict(zip(names, Options(kernel).alias_groups))

    @cached_property
    def facts(self) -> Facts:
        return self._given_facts or Facts(self.kernel)

    # Roots

    def join(self, first: Roots, second: Roots) -> Roots:
        return first | second

    def plan(self, value: ir.Value) -> Plan[Roots]:
        if name := self._inputs.get(value):
            parameter = self.kernel.signature.parameter(name[1])
            if parameter.kind != "tensor":
                group = self._alias_groups.get(parameter.name)
                return given(frozenset({Root("pointer", parameter.name, group)}))
            root = Root("output" if parameter.is_output else "input", parameter.name)
            return given(frozenset({root}))
        if tile.GET_GLOBAL.defines(value):
            return given(frozenset({Root("global", value.owner.attributes["symbol"].value)}))
        if tile.INT_TO_PTR.defines(value):
            group = attributes_of(value.owner)["alias_group"]
            return given(frozenset({Root("unknown", "", group)}))
        is_tile_op = row_of(value) is not None
        origins = _addresses(value.owner) if is_tile_op else sources(value)
        return (origins, None) if origins else given(ANYWHERE)

    def touched_by(self, op: ir.Operation) -> Roots:
        """For an op that reads or writes memory. One with no address, a fence, touches all."""
        if access := MemoryOp.of(op):
            return self[access.address]
        return frozenset().union(*(self[value] for value in _addresses(op))) or ANYWHERE

    def overlap(self, first: Roots, second: Roots) -> bool:
        """Whether memory reached from the two may share a byte."""
        return any(self._roots_overlap(a, b) for a in first for b in second)

    def _roots_overlap(self, a: Root, b: Root) -> bool:
        kinds, groups = {a.kind, b.kind}, {a.alias_group, b.alias_group}
        if len(groups - {None}) == 2:
            return False
        if a != b and kinds <= _ARGUMENTS and not self._disjoint.isdisjoint((a.name, b.name)):
            return False
        return a == b or kinds == {"input"} or not kinds.isdisjoint(("pointer", "unknown"))

    def may_alias(self, a: ir.Value, b: ir.Value) -> bool:
        return self.overlap(self[a], self[b])

    def written_parameters(self) -> tuple[str, ...] | None:
        """Those through which the kernel may write; None if some address cannot be traced."""
        addressed = (op for op in walk(self.kernel.body) if writes(op) and _addresses(op))
        roots = frozenset[Root]().union(*map(self.touched_by, addressed))
        if any(root.kind == "unknown" for root in roots):
            return None
        return tuple(sorted(root.name for root in roots if root.kind != "global"))

    # Order

    def changed_by(self, ops: Iterable[ir.Operation]) -> Roots:
        """What may read differently after these ops, and all that is nested in them."""
        changed: set[Root] = set()
        for op in (inner for outer in ops for inner in walk_op(outer)):
            if synchronizes(op):
                return ANYWHERE
            if writes(op):
                changed |= self.touched_by(op)
        return frozenset(changed)

    def changed_before(self, op: ir.Operation) -> Roots:
        """What the block may have changed by the time that the op runs, on any trip."""
        loops = loops_around(op)
        changed = self.changed_by(loops[-1:])
        last = loops[-1] if loops else op
        for outer in (last, *ancestors(last)):
            changed |= self.changed_by(ops_before(outer))
        return changed

    def may_move(self, load: ir.Operation, changed: Roots | None = None) -> bool:
        """Whether the load reads the same on either side of ops that have `changed` these roots;
        by default, anywhere in the kernel."""
        if changed is None:
            changed = self._changed_anywhere
        return is_weak_load(load) and not self.overlap(self.touched_by(load), changed)

    @cached_property
    def _changed_anywhere(self) -> Roots:
        return self.changed_by([self.kernel.op])

    def conflict(self, a: ir.Operation, b: ir.Operation) -> bool:
        """Whether the order of two ops of one block can show in memory."""
        first, second = MemoryOp.of(a), MemoryOp.of(b)
        if first is None or second is None:
            return False
        if any(each.ordering not in ("weak", "relaxed") for each in (first, second)):
            return True
        if not (first.writes or second.writes) or commute(first, second):
            return False
        return self.may_alias(first.address, second.address)

    # Views

    def overlaps_itself(self, view: ir.Value) -> bool:
        """Whether two of the view's elements may share an address."""
        if attributes_of(view.owner)["one_to_one"]:
            return False
        _, extents, strides = view_parts(view)
        axes = [axis for axis in zip(extents, strides) if self.facts.range(axis[0])[1] > 1]
        return not (self._is_nested(axes) or self._lies_in_an_output(view, axes))

    def has_fixed_places(self, view: ir.Value) -> bool:
        """Whether an address is always at one and the same index of the view, even on different
        trips of the loops around it."""
        moves = nearest_loop(view.owner.operation) is not None and any(
            self.facts.launch_expression(part) is None for part in view.owner.operands
        )
        return not moves and not self.overlaps_itself(view)

    def _is_nested(self, axes: list[tuple[ir.Value, ir.Value]]) -> bool:
        """Whether, in some order, each axis steps over all of the one before."""
        symbols, known = self.facts.symbols, self.facts.knowledge(None)
        left, reach = list(axes), number(1)
        while left:
            fitting = [axis for axis in left if known.proves(symbols[axis[1]] - reach)]
            if not fitting:
                return False
            extent, stride = min(fitting, key=lambda axis: self.facts.range(axis[1])[::-1])
            left.remove((extent, stride))
            reach = symbols.algebra.mul(symbols[extent], symbols[stride])
        return True

    def _lies_in_an_output(self, view: ir.Value, axes: list[tuple[ir.Value, ir.Value]]) -> bool:
        """Whether it has an output's strides and at most its extents. The launch refuses an output
        that overlaps itself, and a `disjoint` tensor counts as one."""
        symbols, known = self.facts.symbols, self.facts.knowledge(None)

        def fits(name: str, axis: int, extent: ir.Value, stride: ir.Value) -> bool:
            if symbols[stride] != symbols.input(("stride", name, axis)):
                return False
            return known.proves(symbols.input(("extent", name, axis)) - symbols[extent])

        for root in self[view]:
            is_disjoint = root.kind == "input" and root.name in self._disjoint
            if root.kind != "output" and not is_disjoint:
                continue
            rank = len(self.kernel.signature.parameter(root.name).shape)
            homes = [[k for k in range(rank) if fits(root.name, k, *axis)] for axis in axes]
            orders = permutations({k for home in homes for k in home}, len(axes))
            if any(all(map(list.__contains__, homes, order)) for order in orders):
                return True
        return False

    def span(self, access: MemoryOp) -> tuple[Expr, Expr] | None:
        """The lowest address of a view and the one past its highest, if the host can tell."""
        if access.view is None:
            return None
        parts = [self.facts.launch_expression(part) for part in access.view.owner.operands]
        known = [part for part in parts if part is not None]
        if len(known) < len(parts):
            return None
        base, *sizes = known
        rank, element_bytes = len(sizes) // 2, access.type.element.bytes
        first: Expr = base
        end: Expr = ("add", base, element_bytes)
        for extent, stride in zip(sizes[:rank], sizes[rank:]):
            reach = ("mul", ("max", ("sub", extent, 1), 0), ("mul", stride, element_bytes))
            first, end = ("add", first, ("min", reach, 0)), ("add", end, ("max", reach, 0))
        return first, end
