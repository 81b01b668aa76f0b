"""Exact tests of whether strided arrays share memory.

Whether two arrays meet is whether `sum(step * x) == target` has a solution in bounded integers.
Taking the largest step first leaves one or two candidates for each unknown with any array made
by slicing, so the search is short. The problem is hard in general, so it has a budget.
"""

import math
from collections.abc import Iterable
from functools import lru_cache

from tilery.runtime.arguments import Strided

SEARCH_BUDGET = 200_000
"""Steps of one search. Slices take a few for each axis, and this many take about a second."""

Term = tuple[int, int, int]
"""A step, and the least and greatest count of it."""


class TooIntricate(Exception):
    """The search ran past its budget."""


def share_memory(a: Strided, b: Strided, distance: int) -> bool:
    """Whether a byte belongs to both, when `b`'s address is `distance` past `a`'s."""
    (a_low, a_high), (b_low, b_high) = a.span, b.span
    if not (a_high and b_high) or distance + b_low >= a_high or distance + b_high <= a_low:
        return False
    terms = [(1, 1 - b.element.bytes, a.element.bytes - 1)]
    terms += [(s * a.element.bytes, 0, n - 1) for n, s in zip(a.shape, a.strides)]
    terms += [(s * b.element.bytes, 1 - n, 0) for n, s in zip(b.shape, b.strides)]
    return _is_reachable(tuple(terms), distance)


def overlaps_itself(array: Strided) -> bool:
    """Whether two different indices name the same element."""
    if 0 in array.shape:
        return False
    axes = [(stride, n - 1) for n, stride in zip(array.shape, array.strides) if n > 1]
    # The first axis on which the indices differ may be taken to differ upwards.
    return any(
        _is_reachable(((stride, 1, last), *((s, -n, n) for s, n in axes[axis + 1 :])), 0)
        for axis, (stride, last) in enumerate(axes)
    )


@lru_cache(maxsize=1024)
def _is_reachable(terms: tuple[Term, ...], target: int) -> bool:
    target -= sum(min(step * low, step * high) for step, low, high in terms)
    steps = _merged((abs(step), high - low) for step, low, high in terms)
    # The larger steps keep to a lattice. Interleaved arrays leave more than the smaller can add.
    for split in range(len(steps)):
        lattice = math.gcd(*(step for step, _ in steps[split:]))
        if target % lattice > sum(step * most for step, most in steps[:split]):
            return False
    budget = SEARCH_BUDGET

    def search(count: int, rest: int) -> bool:
        """Whether the smallest `count` steps can sum to `rest`."""
        nonlocal budget
        if count == 0:
            return rest == 0
        if (budget := budget - 1) < 0:
            raise TooIntricate
        (step, most), smaller = steps[count - 1], steps[: count - 1]
        common = math.gcd(*(s for s, _ in smaller)) or step
        shared = math.gcd(step, common)
        if rest % shared:
            return False
        # Only every `period`th count leaves a multiple of what the smaller steps have in common.
        period = common // shared
        residue = rest // shared * pow(step // shared, -1, period)
        least = max(0, -((sum(s * n for s, n in smaller) - rest) // step))
        counts = range(least + (residue - least) % period, min(most, rest // step) + 1, period)
        return any(search(count - 1, rest - step * taken) for taken in counts)

    return search(len(steps), target)


def _merged(steps: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """In rising order, with each step that merely lengthens a smaller one's run folded into it."""
    merged: list[tuple[int, int]] = []
    for step, most in sorted(pair for pair in steps if all(pair)):
        for place, (small, run) in enumerate(merged):
            if step % small == 0 and step // small <= run + 1:
                merged[place] = (small, run + most * (step // small))
                break
        else:
            merged.append((step, most))
    return merged
