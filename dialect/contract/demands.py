"""Which facts about its arguments could make a kernel faster. Other facts need no new variant."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Demand:
    """For one parameter. Each divisor is the greatest that is worth knowing."""

    divisor: int = 1
    extent_divisors: tuple[int, ...] = ()
    row_divisors: tuple[int, ...] = ()
    """Of each extent, if its axis has stride 1."""
    stride_divisors: tuple[int, ...] = ()
    unit_axes: bool = False
    is_one: bool = False
    is_positive: bool = False
    is_written: bool = False


@dataclass(frozen=True)
class Joining:
    """From which grids on it pays to join blocks in pairs."""

    least_blocks: int
    least_odd_extent: int

    def pack_for(self, grid: tuple[int, ...]) -> tuple[int, ...] | None:
        """The `pack` option that allows the axes along which it pays; None if there are none."""
        pack = tuple(1 if n % 2 and n < self.least_odd_extent else 2 for n in grid)
        return pack if math.prod(grid) >= self.least_blocks and 2 in pack else None


@dataclass(frozen=True)
class Demands:
    """For one instantiation of a kernel, on one target."""

    parameters: dict[str, Demand]
    disjointness: bool = False
    """Whether it pays to know that what is written lies apart from the other arguments."""
    max_divisor: int | None = None
    """The source's `max_divisibility`."""
    needs_all: bool = False
    """Whether any fact may matter, as where a check must be proved."""
    joining: Joining | None = None
    """Set if its blocks would run faster in pairs, on a grid that is large enough."""
