"""Barriers in shared memory, which count arrivals and bytes.

A copy that reports to one completes as late as it can: when a thread waits and nothing else is
missing from the phase.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from support.simulator.decoding import ORDERS, SPACES, instruction
from support.simulator.errors import require

_LIMIT = 1 << 20
_MODIFIERS = f"{SPACES} {ORDERS}"


class Copy(NamedTuple):
    site: int
    land: Callable
    """Marks the data as written by the given agent."""
    bytes: int = 0
    arrivals: int = 0
    readers: tuple = ([], 0)
    """The threads that started it, and when. Once it lands, their reads of its source are over."""


class Mbarrier:
    def __init__(self, cta, address, expected):
        require(0 < expected < _LIMIT, "barrier", f"an mbarrier cannot count to {expected}")
        self.cta, self.address = cta, address
        self.expected = self.pending = expected
        self.phase = self.bytes = 0
        self.copies = []
        self.clock, self.completed = cta.clocks.blank(), cta.clocks.blank()

    def __str__(self):
        landing = sum(copy.bytes for copy in self.copies)
        return (
            f"the mbarrier at {self.address:#x} (phase {self.phase} lacks {self.pending} of "
            f"{self.expected} arrivals and {self.bytes} bytes; {landing} bytes are on their way)"
        )

    def expect(self, count):
        self.bytes += count
        require(abs(self.bytes) < _LIMIT, "barrier", f"too many bytes for {self}")

    def arrive(self, count, threads=None):
        require(count <= self.pending, "barrier", f"{count} arrivals are too many for {self}")
        if threads is not None:
            np.maximum(self.clock, self.cta.clocks.release(threads), out=self.clock)
        self.pending -= count
        if self.pending == 0 and self.bytes == 0:
            self.phase, self.pending = self.phase + 1, self.expected
            self.completed = self.clock.copy()
        self.cta.wake()

    def attach(self, copy):
        self.copies.append(copy)
        self.cta.wake()

    def has_completed(self, parity):
        clocks = self.cta.clocks
        agent = clocks.engine((self.cta.rank, self.address))
        while self.phase % 2 == parity and self.copies:
            if self.pending > sum(copy.arrivals for copy in self.copies):
                break
            copy = self.copies.pop(0)
            copy.land(agent)
            self.clock[agent] = clocks.now
            threads, started = copy.readers
            self.clock[threads] = np.maximum(self.clock[threads], started)
            self.expect(-copy.bytes)
            self.arrive(copy.arrivals)
        return self.phase % 2 != parity


def mbarriers_at(at, operand):
    """A function from a mask to each mbarrier that its threads name, with the lanes that do."""
    team, cta, address = at.team, at.cta, at.shared_address(operand)

    def named(mask):
        lanes = np.flatnonzero(team.spread(mask))
        for owner, part, addresses in cta.cluster.owners(cta, address(lanes)):
            is_allowed = owner is cta or at.has("shared::cluster")
            require(is_allowed, "illegal", "the mbarrier is another CTA's")
            for place in sorted(set(addresses.tolist())):
                asking = lanes[part][addresses == place]
                yield mbarrier_of(owner, place, team.threads[asking], at.site), asking

    return named


def mbarrier_of(cta, place, threads, site):
    # As a read, so that a use which may precede the initialisation is a race.
    contents = cta.shared.load(np.full(len(threads), place), 8, threads, site)
    require(place in cta.mbarriers, "barrier", f"there is no mbarrier at {place:#x}")
    require((contents == _MARK).all(), "barrier", "the mbarrier has been overwritten")
    return cta.mbarriers[place]


_MARK = np.frombuffer(b"mbarrier", np.uint8)


@instruction("mbarrier.init", SPACES)
def initialise(at):
    team, cta, address, count = at.team, at.cta, at.shared_address(0), at.source(1, "u32")

    def step(mask):
        lanes = team.lanes(mask)
        addresses = address(lanes)
        cta.shared.store(
            addresses, np.tile(_MARK, (len(addresses), 1)), team.threads[lanes], at.site
        )
        for place, expected in zip(addresses.tolist(), count[lanes].tolist()):
            busy = place in cta.mbarriers and cta.mbarriers[place].copies
            require(not busy, "in flight", "a copy still reports to this mbarrier")
            cta.mbarriers[place] = Mbarrier(cta, place, expected)

    return step


@instruction("mbarrier.inval", SPACES)
def invalidate(at):
    named = mbarriers_at(at, 0)

    def step(mask):
        for mbarrier, _ in named(mask):
            require(not mbarrier.copies, "in flight", f"a copy still reports to {mbarrier}")
            del at.cta.mbarriers[mbarrier.address]

    return step


@instruction("mbarrier.expect_tx", _MODIFIERS)
def expect_bytes(at):
    named, count = mbarriers_at(at, 0), at.source(1, "u32")

    def step(mask):
        for mbarrier, lanes in named(mask):
            mbarrier.expect(int(count[lanes].sum()))

    return step


@instruction("mbarrier.arrive", f"{_MODIFIERS} expect_tx noComplete")
def arrive(at):
    state, named = at.target(0, "b64"), mbarriers_at(at, 1)
    amount = at.source(at.operands[2] if len(at.operands) > 2 else "1", "u32")

    def step(mask):
        for mbarrier, lanes in named(mask):
            total = int(amount[lanes].sum())
            state[lanes] = mbarrier.phase
            if at.has("expect_tx"):
                mbarrier.expect(total)
            threads = None if at.has("relaxed") else at.team.threads[lanes]
            mbarrier.arrive(len(lanes) if at.has("expect_tx") else total, threads)

    return step


@instruction("mbarrier.try_wait mbarrier.test_wait", f"{_MODIFIERS} parity")
def wait(at):
    team, site = at.team, at.site
    done, named, phase = at.target(0, "pred"), mbarriers_at(at, 1), at.source(2, "u32")

    def step(mask):
        patient = site not in team.expired
        team.expired.discard(site)
        blocked = np.zeros(team.width, bool)
        for mbarrier, lanes in named(mask):
            valid = not at.has("parity") or phase[lanes].max() < 2
            require(valid, "barrier", "a parity is 0 or 1")
            for parity in set((phase[lanes] % 2).tolist()):
                asking = lanes[phase[lanes] % 2 == parity]
                done[asking] = completed = mbarrier.has_completed(parity)
                if completed and not at.has("relaxed"):
                    at.cta.clocks.acquire(team.threads[asking], mbarrier.completed)
                elif not completed and patient:
                    blocked[asking] = True
                    team.park(site, blocked, mbarrier)
        if blocked.any():
            team.resume(site + 1, mask & ~blocked)
        return blocked.any()

    return step
