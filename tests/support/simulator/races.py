"""Finds races by happens-before, so that the order in which threads happen to run hides none.

Every access leaves a stamp: when, by which statement and by which agent. An agent is a thread, or
a piece of hardware that works on its own (an mbarrier's copies, a warpgroup's multiplies).
`Clocks.known[thread, agent]` is the latest time of the agent that barriers have ordered before the
thread. An access races with any conflicting stamp that is later than that.

A cell of memory remembers its last write, and the lowest and highest agents among the reads that
are not ordered with each other. Barriers join ranges of threads, so those two stand for the rest.
"""

import numpy as np

from support.simulator.errors import SimulationError, require

_AGENT_BITS = 13
_AGENT = (1 << _AGENT_BITS) - 1
_SPARE_AGENTS = 96
_IN_FLIGHT = (1 << 31) - 1
_OWN = _IN_FLIGHT - 1
_WRITE, _LOW_READ, _HIGH_READ = range(3)
_VERBS = ("wrote", "read", "read")


def _site(stamps):
    return (stamps & 0xFFFFFFFF) >> _AGENT_BITS


class Clocks:
    """With `proxies`, a second half of each row says what a proxy fence has ordered too."""

    def __init__(self, module, threads, proxies, independent_ctas, ctas):
        self.module, self.threads, self.independent_ctas = module, threads, independent_ctas
        self.agents = threads + _SPARE_AGENTS * ctas
        self.known = np.zeros((threads, self.agents * (1 + proxies)), np.int32)
        self.now = self.cta_start = 0
        self.engines = {}
        # What the decoder has learned about each statement.
        self.strong = np.zeros(len(module.statements), bool)
        self.asynchronous = np.zeros(len(module.statements), bool)

    def start_cta(self):
        self.cta_start = self.now
        self.known[:] = self.now
        np.fill_diagonal(self.known, _OWN)

    def engine(self, name):
        """The agent that stands for a piece of asynchronous hardware."""
        agent = self.engines.setdefault(name, self.threads + len(self.engines))
        require(agent < self.agents, "illegal", "more mbarriers than the simulator can follow")
        return agent

    def blank(self):
        return np.zeros(self.known.shape[1], np.int32)

    def release(self, threads):
        """All that these threads have done or learned so far."""
        clock = self.known[threads].max(axis=0)
        clock[threads] = self.now
        return clock

    def acquire(self, threads, clock):
        if threads[-1] - threads[0] + 1 == len(threads):
            rows = self.known[threads[0] : threads[-1] + 1]
            np.maximum(rows, clock, out=rows)
        else:
            self.known[threads] = np.maximum(self.known[threads], clock)

    def fence_proxies(self, threads):
        if self.known.shape[1] > self.agents:
            self.known[threads, self.agents :] = self.known[threads, : self.agents]
            self.known[threads, self.agents + threads] = self.now

    def stamp(self, agents, site, in_flight=False):
        self.now += 1
        return agents + ((_IN_FLIGHT if in_flight else self.now) << 32 | site << _AGENT_BITS)

    def unordered(self, threads, stamps):
        return stamps >> 32 > self.known.take(threads * self.known.shape[1] + (stamps & _AGENT))

    def conflict(self, thread, verb, stamp, earlier_verb, place):
        agent, earlier = stamp & _AGENT, self.module.describe(_site(stamp))
        if stamp >> 32 == _IN_FLIGHT:
            message = f"thread {thread} {verb} {place} before the copy by {earlier} was waited for"
            return SimulationError("in flight", message)
        who = f"thread {agent}" if agent < self.threads else "asynchronous work"
        who += " of an earlier CTA" * bool(stamp >> 32 <= self.cta_start)
        message = f"thread {thread} {verb} {place}, which {who} {earlier_verb} at {earlier}"
        return SimulationError("race", f"{message}, with no barrier between")


class Shadow:
    """The stamps of one region. Cells start at 16 bytes and split when a smaller access comes."""

    def __init__(self, region, clocks):
        self.region, self.clocks = region, clocks
        self.cell = 16
        self.stamps = np.zeros((3, len(region.data) // 16), np.int64)

    def read(self, offsets, size, threads, site, coherent=True):
        cells, threads = self._cells(offsets, size, threads)
        stamps = self.stamps.take(cells, axis=1)
        unordered = self._unordered(threads, stamps)
        if unordered[_WRITE].any():
            racing = unordered[_WRITE] & ~self._both_strong(stamps[_WRITE], site)
            self._refuse(racing, cells, threads, "reads", stamps[_WRITE], "wrote")
        if not coherent and stamps[_WRITE].max() >> 32 > self.clocks.cta_start:
            earlier = self.clocks.module.describe(_site(stamps[_WRITE].max()))
            raise SimulationError("race", f"a non-coherent load reads what {earlier} wrote")
        self._note_read(cells, threads, stamps, unordered, site)

    def write(self, offsets, rows, threads, site, in_flight=False, scatter_since=None):
        """`scatter_since` is when this statement last ran. Later writes by the same source
        operation belong to the same scatter, of which any one may win."""
        cells, threads = self._cells(offsets, rows.shape[1], threads)
        stamps = self.stamps.take(cells, axis=1)
        racing = self._unordered(threads, stamps)
        if racing.any():
            racing &= ~self._both_strong(stamps, site)
            old = self.region.rows(self.cell)[cells]
            changed = (old != rows.reshape(old.shape)).any(axis=1)
            landed = stamps[_WRITE] >> 32 != _IN_FLIGHT
            racing[_WRITE] &= changed | ~landed
            if scatter_since is not None and racing[_WRITE].any():
                recent = landed & (stamps[_WRITE] >> 32 > scatter_since)
                racing[_WRITE] &= ~(recent & self._same_source(stamps[_WRITE], site))
            for row, verb in enumerate(_VERBS):
                self._refuse(racing[row], cells, threads, "writes", stamps[row], verb)
        self.stamps[_WRITE][cells] = self.clocks.stamp(threads, site, in_flight)

    def check_async(self, offsets, size, threads, verb):
        """Conflicting accesses must be ordered before all of `threads`, by a proxy fence too.

        That goes for reads as well: an mbarrier alone lets a copy overtake an `ld.shared`.
        """
        clocks = self.clocks
        cells, _ = self._cells(offsets, size, offsets)
        known, first = clocks.known[threads].min(axis=0), np.broadcast_to(threads[0], cells.shape)
        for row, earlier_verb in enumerate(_VERBS if verb == "writes" else _VERBS[:1]):
            stamps = self.stamps[row][cells]
            times, agents = stamps >> 32, stamps & _AGENT
            self._refuse(times > known[agents], cells, first, verb, stamps, earlier_verb)
            unfenced = (times > known[agents + clocks.agents]) & ~clocks.asynchronous[_site(stamps)]
            if unfenced.any():
                at = unfenced.argmax()
                earlier = f"{clocks.module.describe(_site(stamps[at]))} {earlier_verb}"
                message = f"the async proxy {verb} {self._place(cells[at])}, which {earlier}"
                raise SimulationError("proxy fence", f"{message}, with no proxy fence between")

    def finish_write(self, offsets, size, agents, site):
        cells, agents = self._cells(offsets, size, np.broadcast_to(agents, offsets.shape))
        self.stamps[_WRITE][cells] = self.clocks.stamp(agents, site)

    def finish_read(self, offsets, size, thread, agent, site):
        cells, agents = self._cells(offsets, size, np.full(offsets.shape, agent))
        stamps = self.stamps.take(cells, axis=1)
        self._note_read(cells, agents, stamps, self.clocks.unordered(thread, stamps), site)

    def _unordered(self, threads, stamps):
        unordered = self.clocks.unordered(threads, stamps)
        if self.clocks.independent_ctas and self.region.space == "global":
            unordered |= (stamps > 0) & (stamps >> 32 <= self.clocks.cta_start)
        return unordered

    def _note_read(self, cells, agents, stamps, unordered, site):
        low = high = self.clocks.stamp(agents, site)
        if unordered.any():
            keep_low = unordered[_LOW_READ] & (stamps[_LOW_READ] & _AGENT < agents)
            keep_high = unordered[_HIGH_READ] & (stamps[_HIGH_READ] & _AGENT > agents)
            low = np.where(keep_low, stamps[_LOW_READ], low)
            high = np.where(keep_high, stamps[_HIGH_READ], high)
        # Threads ascend, and of several assignments to one cell the last stays.
        self.stamps[_LOW_READ][cells[::-1].copy()] = low[::-1].copy()
        self.stamps[_HIGH_READ][cells] = high

    def _cells(self, offsets, size, threads):
        if size < self.cell:
            split = np.zeros((3, len(self.region.data) // size), np.int64)
            # Untouched pages of a large region stay unallocated.
            used = np.flatnonzero(self.stamps.any(axis=0))
            split.reshape(3, -1, self.cell // size)[:, used] = self.stamps[:, used, None]
            self.stamps, self.cell = split, size
        cells, count = offsets // self.cell, size // self.cell
        if count == 1:
            return cells, threads
        return (cells[:, None] + np.arange(count)).ravel(), threads.repeat(count)

    def _both_strong(self, stamps, site):
        return self.clocks.strong[_site(stamps)] & self.clocks.strong[site]

    def _same_source(self, stamps, site):
        statements, sites = self.clocks.module.statements, _site(stamps)
        loc = statements[site].loc
        return np.isin(sites, [s for s in np.unique(sites) if loc and statements[s].loc == loc])

    def _place(self, cell):
        return self.region.describe(cell * self.cell)

    def _refuse(self, racing, cells, threads, verb, stamps, earlier_verb):
        if racing.any():
            at = racing.argmax()
            place = self._place(cells[at])
            raise self.clocks.conflict(threads[at], verb, stamps[at], earlier_verb, place)
