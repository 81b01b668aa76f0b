"""Runs the thread blocks of one launch, one after another, on the same simulated processor."""

import random

import numpy as np

from support.simulator.errors import SimulationError, require
from support.simulator.memory import (
    POISON,
    WINDOWS,
    GlobalMemory,
    LocalMemory,
    ParameterMemory,
    SharedMemory,
)
from support.simulator.parsing import round_up
from support.simulator.races import Clocks
from support.simulator.team import Team
from support.simulator.traffic import Traffic

_RESERVED_SHARED_BYTES = 1024
_TIMEOUTS_BEFORE_DEADLOCK = 3


class Cta:
    def __init__(self, program, manifest, count, parameters, tensor_maps, regions, options):
        self.program, self.module, self.options = program, program.module, options
        self.entry = self.module.scope.find(manifest.symbol)
        self.threads, self.count, self.tensor_maps = manifest.threads, count, tensor_maps
        self.grid = options.grid or (count, 1, 1)
        self.rng = random.Random(options.seed)
        proxies = self.uses("wgmma") or self.uses("cp.async.bulk") or self.uses("cp.reduce")
        self.clocks = Clocks(self.module, self.threads, proxies, options.independent_ctas)
        self.globals = GlobalMemory(self.clocks, regions)
        self.shared = self._lay_out_shared(manifest.shared_bytes)
        self.local = LocalMemory(self.threads, self.module.frame_bytes)
        self.parameters = ParameterMemory(parameters)
        self.traffic, self.printed, self.executed = {}, [], 0

        width = 32 * (options.warps_together or self.threads)
        if self.uses("wgmma") or self.uses("setmaxnreg"):
            require(self.threads % 128 == 0, "launch", "the threads are not whole warpgroups")
            width = 128
        elif self.uses("mbarrier") and not options.warps_together:
            width = 128
        firsts = range(0, self.threads, width)
        self.teams = [Team(self, first, min(width, self.threads - first)) for first in firsts]

    def uses(self, opcode):
        return opcode in self.module.text

    def run(self, cta_id):
        self.clocks.start_cta()
        self.shared.data[:] = POISON
        self.barriers, self.mbarriers, self.register_counts = {}, {}, {}
        self.timeouts = 0
        for team in self.teams:
            team.start(self.entry.start, cta_id)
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
        self._finish()

    def wake(self):
        """Something has changed that threads may be waiting for."""
        self.timeouts = 0
        for team in self.teams:
            team.retry()

    def address_of(self, variable):
        if variable.space in ("local", "param"):
            return WINDOWS[variable.space] + variable.offset
        return variable.offset if variable.space == "shared" else self.program.addresses[variable]

    def count_traffic(self, at, memory, addresses, size, threads):
        if self.options.profile and memory in (self.shared, self.globals):
            space = "shared" if memory is self.shared else "global"
            if (at.site, space) not in self.traffic:
                place = self.module.line_of(at.site), self.module.source_of(at.site)
                self.traffic[at.site, space] = Traffic(at.opcode, space, *place, size)
            self.traffic[at.site, space].add(addresses, threads)

    def _lay_out_shared(self, dynamic_bytes):
        variables = [v for v in self.module.variables if v.space == "shared"]
        # No more alignment than was asked for, so that code which assumes more fails here.
        alignment = max([16, *(variable.alignment for variable in variables)])
        start = end = round_up(_RESERVED_SHARED_BYTES, 2 * alignment) + alignment
        for variable in sorted(variables, key=lambda variable: variable.size == 0):
            variable.offset = round_up(end, variable.alignment)
            end = variable.offset + variable.size
        return SharedMemory(self.clocks, start, end + dynamic_bytes)

    def _time_out(self):
        """`try_wait` may give up, and the code may then do something else."""
        self.timeouts += 1
        if self.timeouts > _TIMEOUTS_BEFORE_DEADLOCK:
            raise self._deadlock("no thread can run")
        for team in self.teams:
            team.expired = set(team.parked)
            team.retry()

    def _deadlock(self, why):
        states = [
            (team, site, mask, f"wait for {reason}")
            for team in self.teams
            for site, (mask, reason) in team.parked.items()
        ]
        states += [(t, site, mask, "run") for t in self.teams for site, mask in t.groups.items()]
        states += [
            (team, site, mask, f"wait at {barrier}")
            for barrier in self.barriers.values()
            for team, site, mask, _ in barrier.waiting
        ]
        lines = [f"{why} in CTA {self.teams[0].cta_id[0]}"]
        for team, site, mask, state in states:
            threads = team.threads[team.lanes(mask)]
            who = f"{len(threads)} threads from {np.min(threads)}"
            lines.append(f"{who} {state} at {self.module.describe(site)}")
        return SimulationError("deadlock", "\n  ".join(lines))

    def _finish(self):
        sites = [site for _, site in self.shared.pins.values()]
        sites += [copy.site for mbarrier in self.mbarriers.values() for copy in mbarrier.copies]
        sites += [copy.site for team in self.teams for copy in team.copies.pending]
        if sites:
            message = f"the CTA exits without waiting for {self.module.describe(sites[0])}"
            raise SimulationError("in flight", message)
        # A bulk store that has read its source may finish writing after the CTA has gone.
        for team in self.teams:
            team.bulk_copies.commit(True)
            team.bulk_copies.wait(True, 0)
