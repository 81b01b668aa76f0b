"""The cost model by which each launch picks the size of its clusters.

Blocks run in *waves*, one block to a multiprocessor. A larger cluster lets more thread blocks
share each block of the last wave, but leaves some multiprocessors idle in every wave. For 144
blocks on 132 multiprocessors:

    size 1    132 + 12 blocks           2 waves
    size 2    132 + 12, in halves       1.5 waves and an exchange
    size 4    120 + 24, in quarters     1.25 waves and an exchange

Any size but 1 also lets neighbours multicast, which pays where loading is what takes the time.
Everything here is an expression for the host, and times are in nanoseconds.
"""

from dataclasses import dataclass

from tilery.compiler.target import tuning
from tilery.dialect.contract.conditions import all_of, least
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
    busy_time: int
    """Of one trip, if its loads arrive in time."""
    loaded_bytes: int
    computes: bool = False
    """Whether a trip has arithmetic too, during which a second thread block could multiply."""
    is_misaligned: Expr = 0
    """Whether rows of a loaded tile start within a sector or a line."""
    multicasts: bool = False
    sum_bytes: int = 0
    """Of the accumulators that thread blocks exchange to share a block; 0 if they cannot."""

    @property
    def sharers_per_processor(self) -> int:
        """How many thread blocks of one multiprocessor make a shared block faster."""
        return self.resident if self.computes else 1

    @property
    def may_gain_from_multicast(self) -> bool:
        """If not, the code for it would only slow the loop."""
        if self.computes:
            return not 0 < self.sum_bytes <= tuning.THIN_SUM_BYTES
        return self.is_misaligned != 0

    @property
    def is_worth_sharing(self) -> Expr:
        """Whether even two thread blocks would save more time than their exchange takes."""
        return ("lt", 2 * self._exchange_time // self._trip_time, self.trips)

    @property
    def drifts(self) -> Expr:
        """Whether pairs that stayed would drift so far apart that they shared little through L2.

        Under the power limit, the clocks of the groups of multiprocessors differ by over 1%. With
        a new pair for every two blocks, those that are neighbours in the order start together.
        """
        if self.computes or not self.multicasts or self.resident > 1:
            return 0
        rounded_up = ("mul", ("ceil_div", self.blocks, _PROCESSORS), _PROCESSORS)
        idle = ("sub", rounded_up, self.blocks)
        tests = [
            self.is_misaligned,
            ("le", tuning.LEAST_TRIPS_TO_RESTART, self.trips),
            ("le", tuning.DRIFTING_TRIPS, ("div", ("mul", self.blocks, self.trips), _PROCESSORS)),
            ("le", ("mul", idle, tuning.BLOCKS_PER_IDLE_PROCESSOR), self.blocks),
        ]
        return all_of(tests)

    @property
    def _exchange_time(self) -> int:
        return tuning.EXCHANGE_NANOSECONDS + self.sum_bytes // tuning.EXCHANGE_BYTES_PER_NANOSECOND

    @property
    def _trip_time(self) -> int:
        is_alone = self.resident == 1
        rate = (
            tuning.LOADED_BYTES_PER_NANOSECOND if is_alone else tuning.SHALLOW_BYTES_PER_NANOSECOND
        )
        return max(1, self.busy_time, self.loaded_bytes // rate)

    @property
    def _unpaired_trip_time(self) -> Expr:
        usual = self._trip_time
        if not self.multicasts:
            return usual
        if self.computes:
            usual += usual * tuning.MULTICAST_GAIN_PERCENT // 100
        slow = max(usual, self.loaded_bytes // tuning.MISALIGNED_BYTES_PER_NANOSECOND)
        return ("select", self.is_misaligned, slow, usual) if slow > usual else usual

    def best_size(self, largest: int) -> Expr:
        """The power of two that takes the least time; of equals, the smallest."""
        sizes = (1 << k for k in range(largest.bit_length())) if self.sum_bytes else (1, 2)
        ranked: list[Expr] = [("add", ("shl", self._time(n), _SIZE_BITS), n) for n in sizes]
        return ("and", least(ranked), (1 << _SIZE_BITS) - 1)

    def _time(self, size: int) -> Expr:
        if size == 1:
            waves: Expr = ("ceil_div", self.blocks, _PROCESSORS)
            return ("mul", waves, ("mul", self.trips, self._unpaired_trip_time))
        room = _usable_processors(size)
        whole = ("mul", self.trips, self._trip_time)
        unshared: Expr = _NEVER
        if size == 2:
            waves = ("ceil_div", self.blocks, room)
            unshared = ("add", ("mul", waves, whole), tuning.CLUSTER_NANOSECONDS)
        if not self.sum_bytes:
            return unshared
        left = ("rem", self.blocks, ("mul", room, self.resident))
        most_left = ("div", ("mul", room, self.sharers_per_processor), size)
        tests = [("lt", 0, left), ("le", left, most_left), self.is_worth_sharing]
        if size > 2:
            tests.append(("le", tuning.LEAST_PROCESSORS_FOR_LARGE_CLUSTERS, _PROCESSORS))
        # Thread blocks that share a block load different tiles, which all come from L2.
        by_cache = ("div", ("mul", left, self.loaded_bytes), tuning.L2_BYTES_PER_NANOSECOND)
        shared = ("mul", self.trips, ("max", self._trip_time // size, by_cache))
        earlier = ("mul", ("div", self.blocks, room), whole)
        time = ("add", earlier, ("add", shared, self._exchange_time))
        return ("select", all_of(tests), time, unshared)


def ctas_in_clusters(blocks: Expr, resident: int, size: Expr) -> Expr:
    """How many thread blocks to launch: all that run at once, unless fewer have work."""
    room = ("max", size, ("mul", _usable_processors(size), resident))
    return ("min", ("mul", blocks, size), room)


def ctas_that_stay(blocks: Expr, resident: int, size: int) -> Expr:
    """How many to launch of `blocks` that come in clusters. Where it is not known how many run at
    once, all are launched, since those that had to wait would do their whole share afterwards."""
    is_known = ("le", tuning.LEAST_PROCESSORS_FOR_LARGE_CLUSTERS if size > 2 else 2, _PROCESSORS)
    return (
        "select",
        is_known,
        ("min", blocks, ("mul", _usable_processors(size), resident)),
        blocks,
    )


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
