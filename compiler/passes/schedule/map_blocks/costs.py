"""The cost model by which each launch picks the size of its clusters.

Blocks run in *waves*, one block to a multiprocessor. A larger cluster lets more thread blocks
share each block of the last wave, but leaves some multiprocessors idle in every wave. For 144
blocks on 132 multiprocessors:

    size 1    132 + 12 blocks           2 waves
    size 2    132 + 12, in halves       1.5 waves and an exchange
    size 4    120 + 24, in quarters     1.25 waves and an exchange

Everything here is an expression for the host, and times are in nanoseconds.
"""

from dataclasses import dataclass
from functools import reduce

from tilery.compiler.target import tuning
from tilery.dialect.contract.expressions import Expr

_PROCESSORS = ("processors",)
_SIZE_BITS = 5
"""The low bits of a ranked cost, which hold the size that it belongs to."""
_NEVER = 1 << 50


@dataclass(frozen=True)
class Workload:
    """The blocks of a launch, and what each does."""

    blocks: Expr
    resident: int
    """Thread blocks to a multiprocessor."""
    trips: Expr
    trip_time: int
    sum_bytes: int
    """Of the accumulators, which thread blocks that share a block must exchange."""

    @property
    def _exchange_time(self) -> int:
        return tuning.EXCHANGE_NANOSECONDS + self.sum_bytes // tuning.EXCHANGE_BYTES_PER_NANOSECOND

    @property
    def is_worth_sharing(self) -> Expr:
        """Whether even two thread blocks would save more time than their exchange takes."""
        return ("lt", 2 * self._exchange_time // self.trip_time, self.trips)

    def best_size(self, largest: int) -> Expr:
        """The power of two that takes the least time; of equals, the smallest."""
        sizes = (1 << k for k in range(largest.bit_length()))
        ranked: list[Expr] = [("add", ("shl", self._time(n), _SIZE_BITS), n) for n in sizes]
        return ("and", reduce(lambda a, b: ("min", a, b), ranked), (1 << _SIZE_BITS) - 1)

    def _time(self, size: int) -> Expr:
        room = _usable_processors(size)
        whole = ("mul", self.trips, self.trip_time)
        unshared = ("mul", ("ceil_div", self.blocks, room), whole)
        if size == 1:
            return unshared
        last_wave = ("rem", self.blocks, ("mul", room, self.resident))
        fits: Expr = ("and", ("lt", 0, last_wave), ("le", ("mul", last_wave, size), room))
        if size > 2:
            fits = ("and", fits, ("le", tuning.LEAST_PROCESSORS_FOR_LARGE_CLUSTERS, _PROCESSORS))
        shared = ("add", ("div", whole, size), self._exchange_time)
        time = ("add", ("mul", ("div", self.blocks, room), whole), shared)
        return ("select", ("and", fits, self.is_worth_sharing), time, _NEVER)


def ctas_in_clusters(blocks: Expr, resident: int, size: Expr) -> Expr:
    """How many thread blocks to launch: all that run at once, unless fewer have work."""
    room = ("max", size, ("mul", _usable_processors(size), resident))
    return ("min", ("mul", blocks, size), room)


def _usable_processors(size: Expr) -> Expr:
    """A cluster lies within one group of multiprocessors, and its size may not divide the group."""
    if size == 1:
        return _PROCESSORS
    share: Expr = 0
    for largest, percent in reversed(tuning.USABLE_PERCENT.items()):
        if not isinstance(size, int):
            share = ("select", ("le", size, largest), percent, share)
        elif size <= largest:
            share = percent
    return ("mul", ("div", ("mul", _PROCESSORS, share), ("mul", size, 100)), size)
