"""Splits a matrix loop where a condition on its index flips, so that masks leave the hot loop.

Before:  for j in 0..n { a; if j >= m { b }; c }
After:   for j in 0..mid { a; c }
         for j in mid..n { a; b; c }            with mid = max(0, min(m, n))

A condition may join several comparisons, each of `factor * j + invariants` with an invariant.
Where that sum could wrap, the `if` stays in the one loop that the wrapping would affect.
"""

from dataclasses import dataclass, field
from functools import reduce

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.integers.ranges import ordering_of
from tilery.compiler.analysis.multiplies import matrix_loops
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.dialect import builder, tile
from tilery.dialect.builder import body_of
from tilery.dialect.definition import OPS, attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import blocks_of, constant_value, is_inside, ops_in, walk, walk_op
from tilery.dialect.types import scalar, type_of

_MOST_PIECES = 3
_LARGEST_BODY = 600
_DEEPEST_EXPRESSION = 6


@dataclass(frozen=True)
class _Linear:
    """`factor * index + sum(weight * invariant) + constant`, where nothing wraps."""

    factor: int = 0
    invariants: tuple[tuple[ir.Value, int], ...] = ()
    constant: int = 0

    def plus(self, other: "_Linear", weight: int = 1) -> "_Linear":
        more = tuple((value, n * weight) for value, n in other.invariants)
        factor, constant = other.factor * weight, other.constant * weight
        return _Linear(self.factor + factor, self.invariants + more, self.constant + constant)

    def interval(self, facts: Facts, index: ir.Value) -> tuple[int, int]:
        terms = [*self.invariants, (index, self.factor)]
        ends = [sorted(end * n for end in facts.range(value)) for value, n in terms]
        return self.constant + sum(e[0] for e in ends), self.constant + sum(e[1] for e in ends)


@dataclass(frozen=True)
class _Flip:
    """A comparison changes at the first index for which `rising` is not negative."""

    rising: _Linear
    early: bool | None
    late: bool | None
    """Its value before and from there on; None where wrapping leaves it open."""


@dataclass
class _Piece:
    loop: ir.Operation
    decided: dict[int, bool | None] = field(default_factory=dict)
    """The values of comparisons, by their place in the body."""

    def known(self) -> dict[ir.Value, bool | None]:
        ops = ops_in(body_of(self.loop))
        return {ops[place].result: value for place, value in self.decided.items()}

    def branches(self) -> list[ir.Operation]:
        """Not one that only frees a ring's slots, which costs less than a copy of the loop."""
        branches = (op for op in walk(body_of(self.loop)) if op.name == "scf.if")
        return [op for op in branches if not _only_releases(op)]


def _only_releases(branch: ir.Operation) -> bool:
    return {op.name for op in walk_op(branch)} == {"scf.if", "scf.yield", "tile.ring_release"}


def split_loops(kernel: Kernel) -> None:
    # Innermost first, so that a copy of an outer loop holds the pieces of the inner one.
    wanted = {body_of(loop) for loop in matrix_loops(kernel)}
    loops = [op for op in walk(kernel.body) if op.name == "scf.for" and body_of(op) in wanted][::-1]
    if sum(_split_loop(Facts(kernel), loop) for loop in loops):
        remove_dead_code(kernel)


def _split_loop(facts: Facts, loop: ir.Operation) -> bool:
    if constant_value(loop.operands[2]) != 1 or len(list(walk_op(loop))) > _LARGEST_BODY:
        return False
    finished: list[_Piece] = []
    pending = [_Piece(loop)]
    while pending:
        piece = pending.pop()
        has_room = len(finished) + len(pending) + 2 <= _MOST_PIECES
        if has_room and (found := _next_flip(facts, piece)):
            pending += _split_piece(facts, piece, *found)
        else:
            finished.append(piece)
    if len(finished) == 1:
        return False
    notes.record(loop, "split", f"split into {len(finished)} loops, where a condition flips")
    for piece in finished:
        known = piece.known()
        decisions = [(op, _decide(op.operands[0], known)) for op in piece.branches()]
        for branch, taken in reversed(decisions):
            if taken is not None:
                _inline_arm(branch, taken)
    return True


def _joined(condition: ir.Value) -> list[ir.Value]:
    joins = any(row.defines(condition) for row in (tile.ANDI, tile.ORI, tile.XORI))
    return list(condition.owner.operands) if joins else []


def _decide(
    condition: ir.Value, known: dict[ir.Value, bool | None], depth: int = _DEEPEST_EXPRESSION
) -> bool | None:
    if (number := constant_value(condition)) is not None:
        return bool(number)
    if not depth or not _joined(condition):
        return known.get(condition)
    a, b = (_decide(operand, known, depth - 1) for operand in _joined(condition))
    if tile.XORI.defines(condition):
        return None if a is None or b is None else a != b
    decisive = tile.ORI.defines(condition)
    return decisive if decisive in (a, b) else None if None in (a, b) else not decisive


def _next_flip(facts: Facts, piece: _Piece) -> tuple[int, _Flip] | None:
    """A comparison whose value would help to decide an `if` that is still open."""
    known, ops = piece.known(), ops_in(body_of(piece.loop))
    for branch in piece.branches():
        leaves = [branch.operands[0]]
        for _ in range(_DEEPEST_EXPRESSION):
            leaves = [x for x in leaves if _decide(x, known) is None]
            leaves = [part for leaf in leaves for part in _joined(leaf) or [leaf]]
        for leaf in leaves:
            compare = leaf.owner.operation if tile.CMPI.defines(leaf) else None
            is_open = leaf not in known and compare is not None and compare in ops
            if is_open and (flip := _flip_of(facts, piece.loop, compare)):
                return ops.index(compare), flip
    return None


def _linear(
    value: ir.Value, loop: ir.Operation, depth: int = _DEEPEST_EXPRESSION
) -> _Linear | None:
    if (number := constant_value(value)) is not None:
        return _Linear(constant=int(number))
    if value == body_of(loop).arguments[0]:
        return _Linear(factor=1)
    if not is_inside(value, loop):
        return _Linear(invariants=((value, 1),))
    row = OPS.get(value.owner.name) if isinstance(value, ir.OpResult) else None
    if not depth or row not in (tile.ADDI, tile.SUBI, tile.MULI):
        return None
    a, b = (_linear(operand, loop, depth - 1) for operand in value.owner.operands)
    if a is None or b is None:
        return None
    if row is not tile.MULI:
        return a.plus(b, 1 if row is tile.ADDI else -1)
    a, b = (b, a) if b.factor or b.invariants else (a, b)
    return None if b.factor or b.invariants else _Linear().plus(a, b.constant)


def _flip_of(facts: Facts, loop: ir.Operation, compare: ir.Operation) -> _Flip | None:
    lhs, rhs = compare.operands
    if type_of(lhs).element is not I32:
        return None
    if "unsigned" in compare.attributes and min(facts.range(lhs)[0], facts.range(rhs)[0]) < 0:
        return None
    predicate = _as_ordering(facts, compare)
    if predicate is None:
        return None
    swap, strict = ordering_of(predicate)
    lhs, rhs = (rhs, lhs) if swap else (lhs, rhs)
    # Restate it as `moving < bound + slack`, whose truth is `holds`.
    holds = is_inside(lhs, loop) and not tile.CONSTANT.defines(lhs)
    moving, bound = (_linear(side, loop) for side in ((lhs, rhs) if holds else (rhs, lhs)))
    if moving is None or bound is None or not moving.factor or bound.factor:
        return None
    index = body_of(loop).arguments[0]
    (low, high), (least, most) = moving.interval(facts, index), bound.interval(facts, index)
    if least < I32.limits[0] or most > I32.limits[1] or max(-low, high) >= 1 << 62:
        return None
    below = holds if low >= I32.limits[0] else None
    above = not holds if high <= I32.limits[1] else None
    if below is None and above is None:
        return None
    excess = moving.plus(bound, -1).plus(_Linear(constant=int(strict != holds)), -1)
    if moving.factor > 0:
        return _Flip(excess, below, above)
    return _Flip(_Linear(constant=-1).plus(excess, -1), above, below)


def _as_ordering(facts: Facts, compare: ir.Operation) -> str | None:
    """`j == last` is `j >= last`, if `j` never passes it."""
    predicate: str = attributes_of(compare)["predicate"]
    if predicate not in ("equal", "not_equal"):
        return predicate
    lhs, rhs = (facts.symbols[operand] for operand in compare.operands)
    if facts.knowledge(compare).proves(rhs - lhs):
        return "greater_than_or_equal" if predicate == "equal" else "less_than"
    if facts.knowledge(compare).proves(lhs - rhs):
        return "less_than_or_equal" if predicate == "equal" else "greater_than"
    return None


def _split_piece(facts: Facts, piece: _Piece, place: int, flip: _Flip) -> list[_Piece]:
    late = piece.loop
    with ir.InsertionPoint(late), late.location:
        middle = _first_index(facts, late, flip.rising)
    early = late.clone(ir.InsertionPoint(late)).operation
    early.operands[1] = late.operands[0] = middle
    for position, result in enumerate(early.results):
        late.operands[3 + position] = result
    return [
        _Piece(early, piece.decided | {place: flip.early}),
        _Piece(late, piece.decided | {place: flip.late}),
    ]


def _first_index(facts: Facts, loop: ir.Operation, rising: _Linear) -> ir.Value:
    """Where the sum stops being negative, held within the loop's bounds."""
    needed = _Linear().plus(_Linear(0, rising.invariants, rising.constant), -1)
    low, high = needed.interval(facts, loop.operands[0])
    # Parts of the sum may wrap as long as the whole fits.
    fits = I32.limits[0] <= low and max(high, rising.factor) <= I32.limits[1]
    kind = scalar(I32 if fits else I64)

    def widened(value: ir.Value) -> ir.Value:
        return value if fits else tile.EXTI(value, result=kind)

    parts = [
        widened(x) if weight == 1 else tile.MULI(widened(x), builder.constant(weight, kind))
        for x, weight in needed.invariants
    ]
    if needed.constant or not parts:
        parts.append(builder.constant(needed.constant, kind))
    index = reduce(tile.ADDI, parts)
    if rising.factor > 1:
        index = tile.DIVI(index, builder.constant(rising.factor, kind), rounding="positive_inf")
    index = tile.MAXI(tile.MINI(index, widened(loop.operands[1])), widened(loop.operands[0]))
    return index if fits else tile.TRUNCI(index, result=scalar(I32))


def _inline_arm(branch: ir.Operation, taken: bool) -> None:
    for arm in blocks_of(branch)[not taken :][:1]:
        *ops, end = ops_in(arm)
        for op in ops:
            op.move_before(branch)
        for result, value in zip(branch.results, end.operands):
            result.replace_all_uses_with(value)
    branch.erase()
