"""`merge-bounds`: a mask that bounds one index twice on the same side compares it once.

Before:  select(column < length & column <= row, x, y)
After:   select(column <= min(length - 1, row), x, y)

The limits are then joined once for each row, and each element takes one comparison. Masks of
memory accesses stay as they are, since later passes read extents and vector widths off them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from mlir import ir

from tilery.compiler.analysis import Facts
from tilery.compiler.analysis.integers.ranges import ordering_of
from tilery.compiler.ir.addressing import both, splat, together
from tilery.compiler.ir.editing import before
from tilery.compiler.layouts.algebra import long_axes
from tilery.dialect import builder, tile
from tilery.dialect.definition import attributes_of
from tilery.dialect.elements import I32
from tilery.dialect.kernel import Kernel
from tilery.dialect.traversal import (
    before_broadcast,
    conjuncts,
    constant_value,
    find_all,
    only_user,
    users,
)
from tilery.dialect.types import type_of


@dataclass(frozen=True)
class _Bound:
    """One comparison, read as a limit on an index that varies along other axes than it does."""

    term: ir.Value
    index: ir.Value
    is_upper: bool
    limit: ir.Value
    is_strict: bool


def merge_bounds(kernel: Kernel) -> None:
    """Rewrites the masks that only choose between values."""
    facts = Facts(kernel)
    for op in find_all(kernel.body, tile.ANDI):
        if type_of(op.result).shape and all(map(tile.SELECT.matches, users(op.result))):
            with before(op):
                _merge_in(op.result, facts)


def _merge_in(mask: ir.Value, facts: Facts) -> None:
    terms = conjuncts(mask, lambda joint: joint == mask or only_user(joint))
    alike = defaultdict(list)
    for bound in (bound for term in terms for bound in _bounds(term, facts)):
        alike[bound.index, bound.is_upper].append(bound)
    merged = []
    for bounds in alike.values():
        if len(bounds := [bound for bound in bounds if bound.term in terms]) > 1:
            merged.append(_tightest(bounds))
            terms = [term for term in terms if all(term != bound.term for bound in bounds)]
    if merged:
        whole = reduce(both, [*terms, *merged])
        mask.replace_all_uses_with(builder.broadcast(whole, type_of(mask).shape))


def _bounds(term: ir.Value, facts: Facts) -> Iterator[_Bound]:
    if not tile.CMPI.defines(term) or not only_user(term):
        return
    how, sides = attributes_of(term.owner), list(map(before_broadcast, term.owner.operands))
    is_ordering = how["predicate"] not in ("equal", "not_equal") and not how["unsigned"]
    if not is_ordering or type_of(sides[0]).element is not I32:
        return
    swap, is_strict = ordering_of(how["predicate"])
    lesser, greater = sides[:: -1 if swap else 1]
    for index, limit, is_upper in ((lesser, greater, True), (greater, lesser, False)):
        # A strict limit may have to move by one.
        extreme = 0 if is_upper else 1
        could_wrap = is_strict and facts.range(limit)[extreme] == I32.limits[extreme]
        if _axes(index) and _axes(index).isdisjoint(_axes(limit)) and not could_wrap:
            yield _Bound(term, index, is_upper, limit, is_strict)


def _axes(value: ir.Value) -> set[int]:
    """Those along which it may vary."""
    return set(long_axes(type_of(value).shape) if constant_value(value) is None else ())


def _tightest(bounds: list[_Bound]) -> ir.Value:
    index, is_upper = bounds[0].index, bounds[0].is_upper
    tighter = tile.MINI if is_upper else tile.MAXI
    limit = reduce(lambda a, b: tighter(*together(a, b)), map(_inclusive_limit, bounds))
    predicate = "less_than_or_equal" if is_upper else "greater_than_or_equal"
    return tile.CMPI(*together(index, limit), predicate=predicate)


def _inclusive_limit(bound: _Bound) -> ir.Value:
    inwards = -bound.is_strict if bound.is_upper else +bound.is_strict
    if (number := constant_value(bound.limit)) is not None:
        return builder.constant(number + inwards, type_of(bound.limit).with_shape(()))
    return tile.ADDI(bound.limit, splat(inwards, bound.limit)) if inwards else bound.limit
