"""What a conversion between two layouts has to move."""

from dataclasses import dataclass

from tilery.dialect.types import Layout


@dataclass(frozen=True)
class Movement:
    """A conversion within each warp."""

    selectors: tuple[int, ...]
    """The bits of the thread id that decide which of the source's registers a thread needs."""
    shuffles: bool


def movement(source: Layout, target: Layout) -> Movement | None:
    """None if the data must, or had better, go through shared memory."""
    if any(before not in (0, after) for before, after in zip(source.warps, target.warps)):
        return None
    threads = target.lanes + target.warps
    selectors = tuple(i for i, basis in enumerate(threads) if basis in source.registers)
    shuffles = any(before not in (0, after) for before, after in zip(source.lanes, target.lanes))
    # Every register that some lane might need is shuffled, and all but one are thrown away.
    wasteful = len(selectors) > 1 and len(selectors) + len(target.registers) > 3
    return None if shuffles and wasteful else Movement(selectors, shuffles)
