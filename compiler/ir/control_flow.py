"""Typed views of the `scf` ops, and the one account of how values flow through them."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Self

from mlir import ir

from tilery.compiler.ir.editing import clone_all, mapped, replace
from tilery.dialect.builder import body_of
from tilery.dialect.traversal import blocks_of, ops_in, terminator, walk, work_in

LOOPS = ("scf.for", "scf.while")
_CONTROL_OPERANDS = {"scf.for": 3, "scf.if": 1, "scf.while": 0}
"""How many leading operands steer the op, rather than flow into it."""


class _Structure:
    NAME: str

    def __init__(self, op: ir.Operation) -> None:
        self.op = op.operation

    @classmethod
    def of(cls, op: ir.Operation) -> Self | None:
        """The view, if the op is of this kind."""
        return cls(op) if op.name == cls.NAME else None

    @classmethod
    def all_in(cls, block: ir.Block) -> list[Self]:
        """At any depth, outermost first."""
        return [cls(op) for op in walk(block) if op.name == cls.NAME]

    @property
    def results(self) -> list[ir.Value]:
        return list(self.op.results)


class _Bound:
    def __init__(self, position: int) -> None:
        self._position = position

    def __get__(self, structure: _Structure, _: type) -> ir.Value:
        return structure.op.operands[self._position]

    def __set__(self, structure: _Structure, value: ir.Value) -> None:
        structure.op.operands[self._position] = value


class _Region:
    def __init__(self, position: int) -> None:
        self._position = position

    def __get__(self, structure: _Structure, _: type) -> ir.Block:
        return body_of(structure.op, self._position)


class ForLoop(_Structure):
    """An `scf.for`. `initial`, `carried`, `yielded` and `results` match place for place."""

    NAME = "scf.for"
    start, stop, step = _Bound(0), _Bound(1), _Bound(2)
    body = _Region(0)

    @classmethod
    def of_index(cls, value: ir.Value) -> Self | None:
        """The loop whose index this is."""
        is_first = isinstance(value, ir.BlockArgument) and value.arg_number == 0
        return cls.of(value.owner.owner) if is_first else None

    @property
    def index(self) -> ir.Value:
        return self.body.arguments[0]

    @property
    def initial(self) -> list[ir.Value]:
        return list(self.op.operands)[_CONTROL_OPERANDS[self.NAME] :]

    @property
    def carried(self) -> list[ir.Value]:
        return list(self.body.arguments)[1:]

    @property
    def yielded(self) -> list[ir.Value]:
        return list(terminator(self.body).operands)

    def set_initial(self, place: int, value: ir.Value) -> None:
        self.op.operands[_CONTROL_OPERANDS[self.NAME] + place] = value

    def set_yielded(self, place: int, value: ir.Value) -> None:
        terminator(self.body).operands[place] = value

    def copy_trip(self, index: ir.Value, carried: Sequence[ir.Value]) -> list[ir.Value]:
        """Builds one trip at the insertion point, and returns what it yields."""
        mapping = dict(zip(self.body.arguments, [index, *carried]))
        clone_all(work_in(self.body), mapping)
        return mapped(self.yielded, mapping)


class WhileLoop(_Structure):
    """An `scf.while`: `before` decides whether to go on, and passes values to `after` or out."""

    NAME = "scf.while"
    before, after = _Region(0), _Region(1)

    @property
    def initial(self) -> list[ir.Value]:
        return list(self.op.operands)

    @property
    def condition(self) -> ir.Value:
        return terminator(self.before).operands[0]

    @property
    def passed(self) -> list[ir.Value]:
        return list(terminator(self.before).operands)[1:]

    @property
    def yielded(self) -> list[ir.Value]:
        return list(terminator(self.after).operands)


class Branch(_Structure):
    """An `scf.if`."""

    NAME = "scf.if"
    condition, then_block = _Bound(0), _Region(0)

    @property
    def else_block(self) -> ir.Block | None:
        """None only in IR written by hand, for a branch with no results."""
        return next(iter(self.op.regions[1].blocks), None)

    def choices(self, place: int) -> list[ir.Value]:
        """What each arm yields as this result."""
        return [terminator(arm).operands[place] for arm in blocks_of(self.op)]


def is_structure(op: ir.Operation) -> bool:
    """Whether the op is a loop or a branch."""
    return op.name in _CONTROL_OPERANDS


def ancestors(op: ir.Operation) -> Iterator[ir.Operation]:
    """The loops and branches around the op, innermost first."""
    while (op := op.parent).name != "func.func":
        yield op


def blocks_around(op: ir.Operation) -> list[ir.Block]:
    """The op's own first, and the kernel's body last."""
    return [outer.block for outer in (op, *ancestors(op))]


def loops_around(op: ir.Operation) -> list[ir.Operation]:
    """Innermost first."""
    return [outer for outer in ancestors(op) if outer.name in LOOPS]


def nearest_loop(op: ir.Operation) -> ir.Operation | None:
    """The innermost loop around the op."""
    return next((outer for outer in ancestors(op) if outer.name in LOOPS), None)


def anchor(op: ir.Operation, block: ir.Block) -> ir.Operation:
    """The op of the block that is, or holds, this op."""
    return next(outer for outer in (op, *ancestors(op)) if outer.block == block)


def ops_before(op: ir.Operation) -> list[ir.Operation]:
    """Those of its own block, in order."""
    ops = ops_in(op.block)
    return ops[: ops.index(op)]


def ops_after(op: ir.Operation, until: ir.Operation | None = None) -> list[ir.Operation]:
    """Those of its own block, in order, to the end or to just before `until`."""
    ops = ops_before(until) if until else ops_in(op.block)
    return ops[ops.index(op) + 1 :]


def owner_of(value: ir.Value) -> ir.Operation:
    """The op that defines the value, as a result or as an argument of one of its blocks."""
    return (value.owner.owner if isinstance(value, ir.BlockArgument) else value.owner).operation


def controls(op: ir.Operation) -> list[ir.Value]:
    """What decides whether, and how often, the blocks of a loop or branch run."""
    if loop := WhileLoop.of(op):
        return [loop.condition]
    return list(op.operands)[: _CONTROL_OPERANDS[op.name]]


def sources(value: ir.Value) -> list[ir.Value]:
    """The values that `scf` may pass on as this one; none if it does not come from `scf`."""
    op, is_argument = owner_of(value), isinstance(value, ir.BlockArgument)
    place = value.arg_number if is_argument else value.result_number
    if branch := Branch.of(op):
        return branch.choices(place)
    if counted := ForLoop.of(op):
        if not is_argument:
            return [counted.carried[place]]
        return [counted.initial[place - 1], counted.yielded[place - 1]] if place else []
    if loop := WhileLoop.of(op):
        if is_argument and value.owner == loop.before:
            return [loop.initial[place], loop.yielded[place]]
        return [loop.passed[place]]
    return []


def receivers(op: ir.Operation) -> list[list[ir.Value]]:
    """For each operand of an `scf` op or a terminator, the values that it becomes.

    A loop's bounds and a condition become none.
    """
    is_terminator = not op.regions
    owner = op.parent if is_terminator else op
    flows: list[Sequence[ir.Value]]
    if counted := ForLoop.of(owner):
        flows = list(zip(counted.carried, counted.results))
    elif op.name == "scf.condition":
        flows = list(zip(WhileLoop(owner).after.arguments, owner.results))
    elif loop := WhileLoop.of(owner):
        flows = [[argument] for argument in loop.before.arguments]
    else:
        flows = [[result] for result in owner.results] if is_terminator else []
    return [[] for _ in range(len(op.operands) - len(flows))] + [list(flow) for flow in flows]


def with_operands(
    op: ir.Operation, operands: Sequence[ir.Value], types: Sequence[ir.Type] = ()
) -> ir.Operation:
    """A twin, just before the `scf` op or terminator, that takes over its blocks.

    MLIR cannot change how many operands or results an op has. The caller erases the old one.
    """
    place = ir.InsertionPoint(op)
    new = ir.Operation.create(
        op.name, list(types), list(operands), regions=len(op.regions), loc=op.location, ip=place
    )
    for old_region, new_region in zip(op.regions, new.regions):
        for block in list(old_region.blocks):
            block.append_to(new_region)
    return new


def keep_operands(op: ir.Operation, kept: Sequence[bool], results: Sequence[ir.Value] = ()) -> None:
    """Drops the last operands for which `kept` is false, and all results but these."""
    leading = [True] * (len(op.operands) - len(kept))
    operands = list(compress(op.operands, [*leading, *kept]))
    new = with_operands(op, operands, [result.type for result in results])
    for result, replacement in zip(results, new.results):
        result.replace_all_uses_with(replacement)
    op.erase()


def carry_more(
    loop: ForLoop, initial: Sequence[ir.Value], yielded: Sequence[ir.Value]
) -> tuple[ForLoop, list[ir.Value]]:
    """The loop, replaced by one that also carries these; and what its body sees of them."""
    end = terminator(loop.body)
    added = [loop.body.add_argument(value.type, loop.op.location) for value in initial]
    with_operands(end, [*end.operands, *yielded])
    end.erase()
    types = [value.type for value in (*loop.initial, *initial)]
    new = with_operands(loop.op, [*loop.op.operands, *initial], types)
    replace(loop.op, *new.results)
    return ForLoop(new), added
