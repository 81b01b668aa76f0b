"""Splits a matrix loop where a condition on its index flips, so that masks leave the hot loop.

Before:  for j in 0..n { a; if j >= m { b }; c }
After:   for j in 0..mid { a; c }
         for j in mid..n { a; b; c }            with mid = max(0, min(m, n))

A condition may join several comparisons, each of something that follows the index with an
invariant. Where the former could wrap, the `if` stays in the one loop that wrapping would affect.

A loop that `overlap-multiplies` has pinned in order after a reduction stays whole. Its multiplies
hide the branch, and a copy of its body would add a third to the time to compile.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from mlir import ir

from tilery.compiler import notes
from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.integers.induction import Induction, Recurrence, build
from tilery.compiler.analysis.integers.prover import opposite
from tilery.compiler.analysis.integers.ranges import ordering_of
from tilery.compiler.analysis.lookahead import later_trip
from tilery.compiler.analysis.multiplies import matrix_loops
from tilery.compiler.ir.addressing import resized, splat
from tilery.compiler.ir.control_flow import Branch, ForLoop
from tilery.compiler.ir.dead_code import remove_dead_code
from tilery.compiler.ir.editing import before, inline_block, replace
from tilery.compiler.target import tuning
from tilery.dialect import block_ops, tile
from tilery.dialect.builder import body_of
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32, I64
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import constant_value, ops_in, walk_op
from tilery.dialect.types import type_of

_SAFE_IN_64_BITS = (-(1 << 62), 1 << 62)


@dataclass(frozen=True)
class _Flip:
    """A comparison changes at the first index for which `rising` is not negative."""

    rising: Recurrence
    early: bool | None
    late: bool | None
    """Its value before and from there on; None where wrapping leaves it open."""


@dataclass
class _Piece:
    loop: ForLoop
    decided: dict[int, bool | None] = field(default_factory=dict)
    """The values of comparisons, by their place in the body."""

    def known(self) -> dict[ir.Value, bool | None]:
        ops = ops_in(self.loop.body)
        return {ops[place].result: value for place, value in self.decided.items()}

    def branches(self) -> list[Branch]:
        """Not one that only frees a ring's slots, which costs less than a copy of the loop."""
        return [branch for branch in Branch.all_in(self.loop.body) if not _only_releases(branch)]


def _only_releases(branch: Branch) -> bool:
    return {op.name for op in walk_op(branch.op)} == {"scf.if", "scf.yield", "tile.ring_release"}


def split_loops(kernel: Kernel) -> None:
    """Splits each matrix loop at the conditions that follow its index."""
    wanted = {body_of(loop) for loop in matrix_loops(kernel)}
    loops = [loop for loop in ForLoop.all_in(kernel.body) if loop.body in wanted]
    # Innermost first, so that a copy of an outer loop holds the pieces of the inner one.
    if sum(_split_loop(Facts(kernel), loop) for loop in reversed(loops)):
        remove_dead_code(kernel)


def _split_loop(facts: Facts, loop: ForLoop) -> bool:
    if len(list(walk_op(loop.op))) > tuning.LARGEST_SPLIT_LOOP or _is_pinned(loop):
        return False
    finished: list[_Piece] = []
    pending = [_Piece(loop)]
    while pending:
        piece = pending.pop()
        has_room = len(finished) + len(pending) + 2 <= tuning.MOST_LOOP_PIECES
        if has_room and (found := _next_flip(facts, piece)):
            pending += _split_piece(piece, *found)
        else:
            finished.append(piece)
    if len(finished) == 1:
        return False
    notes.record(loop.op, "split", f"split into {len(finished)} loops, where a condition flips")
    for piece in finished:
        known = piece.known()
        decisions = [(branch, _decide(branch.condition, known)) for branch in piece.branches()]
        for branch, taken in reversed(decisions):
            if taken is not None:
                arm = branch.then_block if taken else branch.else_block
                replace(branch.op, *(() if arm is None else inline_block(arm, branch.op)))
    return True


def _is_pinned(loop: ForLoop) -> bool:
    steps = pairwise(ops_in(loop.body))
    return any(tile.REDUCE.matches(a) and block_ops.KEEP_ORDER.matches(b) for a, b in steps)


def _joined(condition: ir.Value) -> list[ir.Value]:
    joins = any(row.defines(condition) for row in (tile.ANDI, tile.ORI, tile.XORI))
    return list(condition.owner.operands) if joins else []


def _decide(
    condition: ir.Value, known: dict[ir.Value, bool | None], depth: int = tuning.DEEPEST_CONDITION
) -> bool | None:
    if (number := constant_value(condition)) is not None:
        return bool(number)
    if not depth or not _joined(condition):
        return known.get(condition)
    a, b = (_decide(operand, known, depth - 1) for operand in _joined(condition))
    is_open = a is None or b is None
    if tile.XORI.defines(condition):
        return None if is_open else a != b
    decisive = tile.ORI.defines(condition)
    if decisive in (a, b):
        return decisive
    return None if is_open else not decisive


def _next_flip(facts: Facts, piece: _Piece) -> tuple[int, _Flip] | None:
    """A comparison whose value would help to decide an `if` that is still open."""
    known, ops = piece.known(), ops_in(piece.loop.body)
    for branch in piece.branches():
        leaves = [branch.condition]
        for _ in range(tuning.DEEPEST_CONDITION):
            leaves = [leaf for leaf in leaves if _decide(leaf, known) is None]
            leaves = [part for leaf in leaves for part in _joined(leaf) or [leaf]]
        for leaf in leaves:
            compare = leaf.owner.operation if tile.CMPI.defines(leaf) else None
            is_open = leaf not in known and compare is not None and compare in ops
            if is_open and (flip := _flip_of(facts, piece.loop, compare)):
                return ops.index(compare), flip
    return None


def _flip_of(facts: Facts, loop: ForLoop, compare: ir.Operation) -> _Flip | None:
    sides = list(compare.operands)
    if type_of(compare.result).shape or any(type_of(side).element is not I32 for side in sides):
        return None
    if "unsigned" in compare.attributes and any(facts.range(side)[0] < 0 for side in sides):
        return None
    if (predicate := _as_ordering(facts, compare)) is None:
        return None
    swap, strict = ordering_of(predicate)
    induction = Induction(facts.symbols, loop)
    lesser, greater = (induction.unwrapped(induction[side]) for side in sides[:: -1 if swap else 1])
    # The comparison has this value while the side that moves is below the other.
    holds = induction.index in lesser.variables
    moving, bound = (lesser, greater) if holds else (greater, lesser)
    if induction.index in bound.variables or not bound.within(I32.limits):
        return None
    below = holds if moving.low >= I32.limits[0] else None
    above = not holds if moving.high <= I32.limits[1] else None
    is_above = moving - bound - int(strict != holds)
    for constraint, early, late in ((is_above, below, above), (opposite(is_above), above, below)):
        rising = induction.solved(constraint)
        if rising and rising.factor > 0 and rising.invariant.within(_SAFE_IN_64_BITS):
            return None if early is None and late is None else _Flip(rising, early, late)
    return None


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


def _split_piece(piece: _Piece, place: int, flip: _Flip) -> list[_Piece]:
    late = piece.loop
    with before(late.op):
        middle = _first_index(late, flip.rising)
        early = ForLoop(late.op.clone())
    early.stop = late.start = middle
    for position, result in enumerate(early.results):
        late.set_initial(position, result)
    return [
        _Piece(early, piece.decided | {place: flip.early}),
        _Piece(late, piece.decided | {place: flip.late}),
    ]


def _first_index(loop: ForLoop, rising: Recurrence) -> ir.Value:
    """The loop's first index at which the recurrence is not negative, or else its end."""
    needed = -rising.invariant
    # Parts of the sum may wrap as long as the whole fits.
    element = I32 if needed.within(I32.limits) and rising.factor <= I32.limits[1] else I64
    index = build(needed, element)
    if rising.factor > 1:
        index = tile.DIVI(index, splat(rising.factor, index), rounding="positive_inf")
    index = tile.MAXI(tile.MINI(index, resized(loop.stop, element)), resized(loop.start, element))
    index = resized(index, I32)
    if constant_value(loop.step) == 1:
        return index
    distance = tile.SUBI(index, loop.start)
    trips = tile.DIVI(distance, loop.step, unsigned=True, rounding="positive_inf")
    index, exists = later_trip(loop, loop.start, trips)
    return tile.SELECT(exists, index, loop.stop)
