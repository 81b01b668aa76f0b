"""Which facts about its arguments could make a kernel faster. Other facts need no new variant."""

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
class Demands:
    """For one instantiation of a kernel, on one target."""

    parameters: dict[str, Demand]
    disjointness: bool = False
    """Whether it pays to know that what is written lies apart from the other arguments."""
    max_divisor: int | None = None
    """The source's `max_divisibility`."""
    needs_all: bool = False
    """Whether any fact may matter, as where a check must be proved."""
