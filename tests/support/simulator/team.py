"""A team is a run of warps that execute together, with one NumPy array for each register.

A branch may split the team into groups. The group earliest in the text runs first, and groups
that meet merge. That is only for speed: an instruction that needs a whole warp waits for it.
"""

import numpy as np

from support.simulator.decoding import Decoder
from support.simulator.errors import SimulationError, require
from support.simulator.instructions.copies import CopyGroups
from support.simulator.instructions.wgmma import Multiplies


class Team:
    def __init__(self, cta, first, width):
        self.cta, self.width = cta, width
        self.threads = np.arange(first, first + width)
        self.lane = (self.threads % 32).astype(np.uint32)
        self.steps = [None] * len(cta.module.statements)
        self.registers, self.constants = {}, {}
        self.cta_id = np.zeros(width, np.uint32)
        self.cta_ids, self.cluster_ids = np.zeros((2, 3, width), np.uint32)
        self.carry = np.zeros(width, bool)
        self.return_sites = {}
        self.multiplies = Multiplies(self) if cta.uses("wgmma") else None

    def start(self, site, cta_id):
        self.cta_id[:] = cta_id
        self.cta_ids.T[:] = np.unravel_index(cta_id, self.cta.cluster.grid, order="F")
        self.cluster_ids.T[:] = self.cta_ids.T // (self.cta.cluster.size, 1, 1)
        self.alive = np.ones(self.width, bool)
        self.groups = {site: True}
        self.parked = {}
        """Threads that will try their statement again, and what they wait for, by statement."""
        self.expired = set()
        """Statements whose wait, this once, times out."""
        self.copies, self.bulk_copies = CopyGroups(self.width), CopyGroups(self.width)
        if self.multiplies:
            self.multiplies.start()

    def run(self, turns, rng):
        """Runs until the threads have branched this many times, or all wait."""
        groups, steps, executed = self.groups, self.steps, 0
        try:
            for _ in range(turns):
                if not groups:
                    break
                # Now and then any group runs, or one that spins would starve the others.
                fair = len(groups) > 1 and rng.random() < 0.002
                site = start = rng.choice(list(groups)) if fair else min(groups)
                mask = groups.pop(site)
                while not (steps[site] or self._decode(site))(mask):
                    site += 1
                    if site in groups:
                        self.resume(site, mask)
                        break
                executed += site - start + 1
        except SimulationError as error:
            error.where = f"\n  at {self.cta.module.describe(site)}\n  in CTA {self.cta_id[0]}"
            raise
        return executed

    def _decode(self, site):
        decoder = Decoder(self, site)
        step = decoder.step()
        self.steps[site] = self.multiplies.watch(decoder, step) if self.multiplies else step
        return self.steps[site]

    def resume(self, site, mask):
        if site in self.groups:
            mask = mask | self.groups[site]
        if mask is not True:
            count = np.count_nonzero(mask)
            if count == 0:
                return
            mask = True if count == self.width else mask
        self.groups[site] = mask

    def park(self, site, mask, reason):
        if np.any(mask):
            self.parked[site] = mask | self.parked.get(site, (False,))[0], reason

    def retry(self):
        parked, self.parked = self.parked, {}
        for site, (mask, _) in parked.items():
            self.resume(site, mask)

    def together(self, site, action, members=None, size=32):
        """The step that runs `action` once each thread's warp (or `size` threads) has arrived."""

        def step(mask):
            if mask is True:
                return action(mask)
            mask = mask | self.parked.pop(site, (False,))[0]
            missing = self.alive & ~mask
            if members is None:
                ready = mask & ~missing.reshape(-1, size).any(axis=1).repeat(size)
            else:
                ready = mask & (self.ballot(missing) & members == 0)
            self.park(site, mask & ~ready, f"the rest of {'its warp' if size == 32 else size}")
            if ready.any() and not action(ready):
                self.resume(site + 1, ready)
            return True

        return step

    def lanes(self, mask):
        """An index that selects the mask's threads."""
        return slice(None) if mask is True else np.flatnonzero(mask)

    def spread(self, mask):
        return np.ones(self.width, bool) if mask is True else mask

    def ballot(self, flags):
        """For each thread, its warp's flags as the bits of a word."""
        return np.packbits(flags, bitorder="little").view(np.uint32).repeat(32)

    def uniform(self, values, mask, what):
        values = values[self.lanes(mask)]
        require((values == values[0]).all(), "illegal", f"{what} differs between threads")
        return int(values[0])

    def register(self, register):
        array = self.registers.get(register)
        if array is None:
            array = np.empty(self.width, bool if register.bits == 1 else f"u{register.bits // 8}")
            array.fill((1 << register.bits) - 1)
            self.registers[register] = array
        return array

    def constant(self, bits, dtype):
        key = bits, dtype.itemsize
        if key not in self.constants:
            self.constants[key] = np.full(self.width, bits, f"u{dtype.itemsize}")
        return self.constants[key].view(dtype)

    def special(self, name):
        if name.startswith("%ctaid."):
            return self.cta_ids["xyz".index(name[-1])]
        if name.startswith("%clusterid."):
            return self.cluster_ids["xyz".index(name[-1])]
        if name.startswith("%nclusterid."):
            in_ctas = self.special(name.replace("cluster", "cta"))
            return in_ctas // (self.cta.cluster.size if name.endswith("x") else 1)
        below = (1 << self.lane) - 1
        values = {
            **{f"%tid.{axis}": 0 for axis in "yz"},
            **{f"%ntid.{axis}": 1 for axis in "yz"},
            **{f"%nctaid.{axis}": size for axis, size in zip("xyz", self.cta.cluster.grid)},
            "%tid.x": self.threads % self.cta.threads,
            "%cluster_ctarank": self.cta.rank,
            "%cluster_nctaid.x": self.cta.cluster.size,
            "%smid": 0,
            "%ntid.x": self.cta.threads,
            "%laneid": self.lane,
            "%warpid": self.threads % self.cta.threads // 32,
            "%lanemask_eq": below + 1,
            "%lanemask_lt": below,
            "%lanemask_le": 2 * below + 1,
            "%lanemask_ge": ~below,
            "%lanemask_gt": ~(2 * below + 1),
            "WARP_SZ": 32,
        }
        require(name in values, "unknown instruction", f"the simulator has no `{name}`")
        return np.full(self.width, values[name], np.uint32)
