"""Runs the clusters of one launch, one after another. The CTAs of each run side by side.

Threads are numbered through the whole cluster, so one set of clocks orders them all.
"""

import random

import numpy as np

from support.simulator.cta import Cta
from support.simulator.errors import SimulationError, require
from support.simulator.memory import GlobalMemory, LocalMemory, ParameterMemory
from support.simulator.races import Clocks

_TIMEOUTS_BEFORE_DEADLOCK = 3
_RANK_SHIFT = 24
"""An address from `mapa` holds the rank plus one above this many bits."""


class Cluster:
    def __init__(self, program, manifest, count, size, parameters, tensor_maps, regions, options):
        self.program, self.module, self.options = program, program.module, options
        self.size, self.tensor_maps = size, tensor_maps
        self.grid = options.grid or (count, 1, 1)
        self.rng = random.Random(options.seed)
        proxies = any(op in self.module.text for op in ("wgmma", "cp.async.bulk", "cp.reduce"))
        threads = size * manifest.threads
        self.clocks = Clocks(self.module, threads, proxies, options.independent_ctas, size)
        self.globals = GlobalMemory(self.clocks, regions)
        self.local = LocalMemory(threads, self.module.frame_bytes)
        self.parameters = ParameterMemory(parameters)
        self.traffic, self.printed, self.executed, self.timeouts = {}, [], 0, 0
        self.ctas = [Cta(self, manifest, rank) for rank in range(size)]
        self.teams = [team for cta in self.ctas for team in cta.teams]

    def run(self, first_id):
        self.clocks.start_cta()
        self.timeouts, self.phase = 0, 0
        self.clock, self.completed = self.clocks.blank(), self.clocks.blank()
        self.arrived = np.zeros(self.clocks.threads, int)
        """How often each thread has arrived at the cluster's barrier."""
        for cta in self.ctas:
            cta.start(first_id + cta.rank)
        limit = self.executed + self.options.step_limit
        while any(team.alive.any() for team in self.teams):
            ready = [team for team in self.teams if team.groups]
            if ready:
                turns = self.rng.choice((1, 4, 16, 256)) if len(self.teams) > 1 else 256
                self.executed += self.rng.choice(ready).run(turns, self.rng)
            else:
                self._time_out()
            if self.executed > limit:
                raise self._deadlock(f"still running after {self.options.step_limit} steps")
        for cta in self.ctas:
            cta.finish()

    def pass_barrier_if_full(self):
        """Threads that have exited count as arrived."""
        alive = np.concatenate([team.alive for team in self.teams])
        if alive.any() and (self.arrived[alive] > self.phase).all():
            self.phase, self.completed = self.phase + 1, self.clock.copy()
            for cta in self.ctas:
                cta.wake()

    def map_address(self, addresses, ranks):
        return addresses % (1 << _RANK_SHIFT) | (ranks + 1) << _RANK_SHIFT

    def owners(self, cta, addresses):
        """Sorts `shared::cluster` addresses by CTA: (CTA, index, addresses there) for each."""
        marks = addresses >> _RANK_SHIFT
        for mark in set(marks.tolist()):
            part = marks == mark
            owner = self.peer(mark - 1) if mark else cta
            yield owner, part, addresses[part] % (1 << _RANK_SHIFT)

    def peer(self, rank):
        require(rank < self.size, "illegal", f"a cluster of {self.size} has no rank {rank}")
        is_there = any(team.alive.any() for team in self.ctas[rank].teams)
        require(is_there, "illegal", f"the CTA of rank {rank} has exited")
        return self.ctas[rank]

    def _time_out(self):
        """`try_wait` may give up, and the code may then do something else."""
        self.timeouts += 1
        if self.timeouts > _TIMEOUTS_BEFORE_DEADLOCK:
            raise self._deadlock("no thread can run")
        for team in self.teams:
            team.expired = set(team.parked)
            team.retry()

    def _deadlock(self, why):
        lines = [f"{why} in CTA {self.teams[0].cta_id[0]}"]
        for team, site, mask, state in (state for cta in self.ctas for state in cta.states()):
            threads = team.threads[team.lanes(mask)]
            who = f"{len(threads)} threads from {np.min(threads)}"
            lines.append(f"{who} {state} at {self.module.describe(site)}")
        return SimulationError("deadlock", "\n  ".join(lines))
