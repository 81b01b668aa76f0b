"""One thread block of a cluster: its shared memory, its barriers and its teams."""

from support.simulator.errors import SimulationError, require
from support.simulator.memory import (
    POISON,
    WINDOWS,
    SharedMemory,
)
from support.simulator.parsing import round_up
from support.simulator.team import Team
from support.simulator.traffic import Traffic

_RESERVED_SHARED_BYTES = 1024


class Cta:
    def __init__(self, cluster, manifest, rank):
        self.cluster, self.rank, self.threads = cluster, rank, manifest.threads
        self.program, self.module, self.options = cluster.program, cluster.module, cluster.options
        self.rng, self.clocks, self.tensor_maps = cluster.rng, cluster.clocks, cluster.tensor_maps
        self.drafts, self.published = {}, {}
        """Tensor maps of its own, by address: as fields in shared memory, and before the fence."""
        self.globals, self.local = cluster.globals, cluster.local
        self.parameters, self.traffic = cluster.parameters, cluster.traffic
        self.entry, options = self.module.scope.find(manifest.symbol), cluster.options
        self.shared = self._lay_out_shared(manifest.shared_bytes)

        width = 32 * (options.warps_together or self.threads)
        if self.uses("wgmma") or self.uses("setmaxnreg"):
            require(self.threads % 128 == 0, "launch", "the threads are not whole warpgroups")
            width = 128
        elif self.uses("mbarrier") and not options.warps_together:
            width = 128
        firsts = range(0, self.threads, width)
        self.teams = [
            Team(self, rank * self.threads + first, min(width, self.threads - first))
            for first in firsts
        ]

    def uses(self, opcode):
        return opcode in self.module.text

    def start(self, cta_id):
        self.shared.data[:] = POISON
        self.barriers, self.mbarriers, self.register_counts = {}, {}, {}
        self.fenced = self.clocks.blank()
        for team in self.teams:
            team.start(self.entry.start, cta_id)

    def wake(self):
        """Something has changed that threads may be waiting for."""
        self.cluster.timeouts = 0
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

    def states(self):
        """Where each group of threads is, and what it does there."""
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
        return states

    def finish(self):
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
