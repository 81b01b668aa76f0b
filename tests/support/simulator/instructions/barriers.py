"""The sixteen named barriers, warp barriers, proxy fences and register reallocation."""

import re
from dataclasses import dataclass, field

import numpy as np

from support.simulator.decoding import instruction
from support.simulator.errors import require
from support.simulator.instructions.warps import among_members

_REGISTER_FILE = 65536


@dataclass
class Barrier:
    """One use of a barrier, from the first arrival to the last."""

    number: int
    expected: int | None
    """In threads. `None` stands for every warp that has not exited."""
    clock: np.ndarray
    warps: set = field(default_factory=set)
    waiting: list = field(default_factory=list)
    votes: list = field(default_factory=list)

    def __str__(self):
        return f"barrier {self.number} ({32 * len(self.warps)} of {self.expected or 'all'} arrived)"


def release_if_full(cta, barrier):
    alive = sum(int(team.alive.reshape(-1, 32).any(axis=1).sum()) for team in cta.teams)
    if 32 * len(barrier.warps) < (barrier.expected or 32 * alive):
        return
    del cta.barriers[barrier.number]
    cta.cluster.timeouts = 0
    for team, site, mask, deliver in barrier.waiting:
        cta.clocks.acquire(team.threads[team.lanes(mask)], barrier.clock)
        if deliver:
            deliver(mask, np.concatenate(barrier.votes))
        team.resume(site + 1, mask)


@instruction("bar barrier", "cta sync arrive red aligned popc and or")
def named_barrier(at):
    team, cta, operands, deliver = at.team, at.cta, at.operands, None
    if at.has("red"):
        target, vote, operands = at.target(0, at.type), at.condition(operands[-1]), operands[1:-1]
        tallies = {"popc": np.count_nonzero, "and": np.all, "or": np.any}

        def deliver(mask, votes):
            np.copyto(target, tallies[at.choice(tallies)](votes), "unsafe", mask)

    numbers, *counts = (at.source(text, "u32") for text in operands)

    def arrive(mask, number):
        expected = team.uniform(counts[0], mask, "the thread count") if counts else None
        valid = number < 16 and expected in (None, *range(32, cta.threads + 1, 32))
        require(valid, "barrier", f"there is no barrier {number} of {expected} threads")
        barrier = cta.barriers.setdefault(number, Barrier(number, expected, cta.clocks.blank()))
        threads = team.threads[team.lanes(mask)]
        warps = set((threads // 32).tolist())
        total = expected or cta.threads
        problems = {
            f"is also used with {total} threads": total != (barrier.expected or cta.threads),
            "gets a warp twice": warps & barrier.warps,
            f"gets {32 * len(warps)} more threads": 32 * len(warps | barrier.warps) > total,
        }
        for problem, found in problems.items():
            require(not found, "barrier", f"{barrier} {problem}")
        barrier.warps |= warps
        np.maximum(barrier.clock, cta.clocks.release(threads), out=barrier.clock)
        if deliver:
            barrier.votes.append(vote()[team.lanes(mask)])
        if not at.has("arrive"):
            barrier.waiting.append((team, at.site, mask, deliver))
        release_if_full(cta, barrier)

    def action(mask):
        for number in set(numbers[team.lanes(mask)].tolist()):
            arrive(mask & (numbers == number), number)
        return not at.has("arrive")

    return team.together(at.site, action)


@instruction("bar.warp.sync")
def warp_barrier(at):
    team, clocks = at.team, at.cta.clocks

    def action(mask, members):
        parties = team.threads // 32 << 32 | members
        for party in np.unique(parties[team.lanes(mask)]):
            threads = team.threads[mask & (parties == party)]
            clocks.acquire(threads, clocks.release(threads))

    return among_members(at, action)


@instruction("fence.proxy.async", "global shared::cta shared::cluster")
def proxy_fence(at):
    return lambda mask: at.cta.clocks.fence_proxies(at.team.threads[at.team.lanes(mask)])


def _registers_at_launch(cta):
    """What ptxas gives each thread of a kernel that reallocates registers."""
    settings = cta.entry.settings
    if "maxnreg" in settings:
        return settings["maxnreg"][0]
    bounded = "reqntid" in settings or "maxntid" in settings
    require(bounded, "illegal", "setmaxnreg needs .reqntid, .maxntid or .maxnreg")
    share = _REGISTER_FILE // (cta.threads * settings.get("minnctapersm", [1])[0]) & -8
    return min(share, max(map(int, re.findall(r"setmaxnreg\S+\s+(\d+)", cta.module.text))))


@instruction("setmaxnreg", "inc dec sync aligned")
def set_register_count(at):
    team, cta, wanted = at.team, at.cta, int(at.operands[0], 0)
    initial = _registers_at_launch(cta)
    require(wanted in range(24, 257, 8), "illegal", "the count is a multiple of 8 from 24 to 256")

    def action(mask):
        counts = cta.register_counts
        change = wanted - counts.get(team, initial)
        right_way = change >= 0 if at.has("inc") else change <= 0
        require(right_way, "illegal", f"the warpgroup has {wanted - change} registers a thread")
        spare = sum(initial - count for count in counts.values())
        if change > spare:
            team.park(at.site, mask, f"{change} more registers a thread, with {spare} spare")
            return True
        counts[team] = wanted
        cta.wake()
        return False

    return team.together(at.site, action, size=128)
