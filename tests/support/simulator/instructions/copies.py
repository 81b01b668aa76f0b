"""Asynchronous copies: `cp.async`, bulk copies and TMA.

The bytes move at once, but stay marked as in flight until the wait that covers them, so that any
earlier use is an error whatever the timing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.simulator.decoding import DTYPES, SPACES, instruction, items
from support.simulator.errors import require
from support.simulator.floats import narrow
from support.simulator.instructions.accesses import CACHE_HINTS, atomic_float_add
from support.simulator.instructions.mbarriers import Copy, mbarrier_of, mbarriers_at
from support.simulator.memory import check_alignment
from tilery.dialect.contract.manifest import FLOAT_MAP_TYPES


@dataclass
class Pending:
    site: int
    lanes: np.ndarray
    groups: np.ndarray
    finish: Callable
    """Takes the lanes that have waited."""
    reads: bool


class CopyGroups:
    """The copies that each thread of a team has started, numbered by commit group."""

    def __init__(self, width):
        self.committed = np.zeros(width, int)
        self.pending = []

    def add(self, site, lanes, finish, reads=False):
        self.pending.append(Pending(site, lanes, self.committed[lanes], finish, reads))

    def commit(self, mask):
        self.committed += mask

    def take(self, limits, only_reads=False):
        """Removes the copies in groups below each thread's limit, and yields them with lanes."""
        taken = []
        for copy in self.pending:
            due = copy.groups < limits[copy.lanes]
            if due.any() and (copy.reads or not only_reads):
                taken.append((copy, copy.lanes[due]))
                copy.lanes, copy.groups = copy.lanes[~due], copy.groups[~due]
        self.pending = [copy for copy in self.pending if len(copy.lanes)]
        return taken

    def wait(self, mask, newest, only_reads=False):
        for copy, lanes in self.take((self.committed - newest) * mask, only_reads):
            copy.finish(lanes)


def _groups(at):
    return at.team.bulk_copies if "bulk" in at.name else at.team.copies


@instruction("cp.async.commit_group cp.async.bulk.commit_group")
def commit(at):
    return lambda mask: _groups(at).commit(mask)


@instruction("cp.async.wait_group cp.async.bulk.wait_group cp.async.wait_all", "read")
def wait(at):
    def step(mask):
        if not at.operands:
            _groups(at).commit(mask)
        _groups(at).wait(mask, int(at.operands[0], 0) if at.operands else 0, at.has("read"))

    return step


@instruction("cp.async", f"{SPACES} {CACHE_HINTS}")
def copy_per_thread(at):
    team, cta, site = at.team, at.cta, at.site
    destination, source, size = at.address(0), at.address(1), int(at.operands[2], 0)
    require(size in ((16,) if at.has("cg") else (4, 8, 16)), "illegal", f"cannot copy {size} bytes")
    extra = at.operands[3 : len(at.operands) - at.has("L2::cache_hint")] or [str(size)]
    ignoring = getattr(at.find(extra[0].lstrip("!")), "bits", 0) == 1
    limit = at.condition(extra[0]) if ignoring else at.source(extra[0], "u32")

    def step(mask):
        lanes = np.flatnonzero(team.spread(mask))
        threads, sources = team.threads[lanes], source(lanes)
        counts = size * ~limit()[lanes] if ignoring else limit[lanes]
        require(counts.max() <= size, "illegal", "the source is larger than the copy")
        rows = np.zeros((len(lanes), size), np.uint8)
        whole, partial = counts == size, (counts > 0) & (counts < size)
        if whole.any():
            rows[whole] = cta.globals.load(sources[whole], size, threads[whole], site)
            cta.count_traffic(at, cta.globals, sources[whole], size, threads[whole])
        if partial.any():
            check_alignment(sources[partial], size)
            owners, offsets = np.nonzero(partial[:, None] & (np.arange(size) < counts[:, None]))
            loaded = cta.globals.load(sources[owners] + offsets, 1, threads[owners], site)
            rows[owners, offsets] = loaded[:, 0]
        places = destination(slice(None))
        cta.shared.store(places[lanes], rows, threads, site, in_flight=True)
        cta.count_traffic(at, cta.shared, places[lanes], size, threads)

        def finish(lanes, agent=None):
            agents = team.threads[lanes] if agent is None else agent
            cta.shared.shadow.finish_write(places[lanes], size, agents, site)

        team.copies.add(site, lanes, finish)

    return step


@instruction("cp.async.mbarrier.arrive", f"noinc {SPACES}")
def arrive_after_copies(at):
    team, named = at.team, mbarriers_at(at, 0)

    def step(mask):
        for mbarrier, lanes in named(mask):
            limits = np.zeros(team.width, int)
            limits[lanes] = team.copies.committed[lanes] + 1

            def land(agent, copies=team.copies.take(limits)):  # noqa: B008
                for copy, owners in copies:
                    copy.finish(owners, agent)

            readers = team.threads[lanes], at.cta.clocks.now
            mbarrier.pending += 0 if at.has("noinc") else len(lanes)
            mbarrier.attach(Copy(at.site, land, arrivals=len(lanes), readers=readers))

    return step


def _tensor_box(at, operand):
    """A function from a lane and a shared address to what `_linear_box` also gives: the chunks of
    shared memory, then the size of the pieces, which are inside, and their global addresses."""
    pointer, corner = items(at.operands[operand])[:2]
    pointer, corner = at.address(f"[{pointer}]"), [at.source(x, "s32") for x in items(corner)]

    def box(lane, shared):
        tensor_map = at.cta.tensor_maps.get(int(pointer(lane)))
        require(tensor_map, "illegal", "the operand is not the generic address of a tensor map")
        rank = len(tensor_map.box)
        require(at.has(f"{rank}d") and len(corner) == rank, "illegal", f"the map has rank {rank}")
        start = [int(coordinate[lane]) for coordinate in corner]
        require(operand == 1 or min(start) >= 0, "illegal", f"a store cannot start at {start}")
        return tensor_map.chunks(shared), *tensor_map.pieces(start, storing=operand == 0)

    return box


def _linear_box(at, operand):
    address, size = at.address(operand), at.source(2, "u32")

    def box(lane, shared):
        require(size[lane] % 16 == 0, "misaligned", "a bulk copy moves a multiple of 16 bytes")
        offsets = np.arange(0, int(size[lane]), 16)
        return shared + offsets, 16, np.ones(len(offsets), bool), address(lane) + offsets

    return box


@instruction(
    "cp.async.bulk",
    f"{SPACES} tensor 1d 2d 3d 4d 5d tile mbarrier::complete_tx::bytes bulk_group L2::cache_hint"
    " multicast::cluster",
)
def copy_in_bulk(at):
    team, cta, site, loads = at.team, at.cta, at.site, at.space() == "shared"
    box = (_tensor_box if at.has("tensor") else _linear_box)(at, int(loads))
    shared = at.address(int(not loads))
    pointer = loads and at.has("tensor") and at.address(f"[{items(at.operands[1])[0]}]")
    cta.clocks.asynchronous[site] = True

    def in_global(addresses, size, thread, verb):
        parts = cta.globals.split(addresses) if len(addresses) else []
        parts = [(region, region.offsets(addresses[part], size)) for region, part in parts]
        for region, offsets in parts:
            region.shadow.check_async(offsets, size, [thread], verb)
        return parts

    def load(lane, mbarrier):
        thread, memory = team.threads[lane], mbarrier.cta.shared
        chunks, size, inside, addresses = box(lane, int(shared([lane])[0]))
        rows = np.zeros((len(inside), size), np.uint8)
        if in_global(addresses, size, thread, "reads"):
            rows[inside] = cta.globals.load(addresses, size, np.full(len(addresses), thread), site)
        if pointer and cta.tensor_maps[int(pointer(lane))].float_type == "TFLOAT32":
            rows = narrow(rows.view(np.float32), "tf32").view(np.uint8)
        memory.shadow.check_async(memory.offsets(chunks, 16), 16, [thread], "writes")
        writers = np.full(len(chunks), thread)
        memory.store(chunks, rows.reshape(-1, 16), writers, site, in_flight=True)

        def land(agent):
            memory.shadow.finish_write(chunks, 16, agent, site)

        mbarrier.attach(
            Copy(site, land, bytes=16 * len(chunks), readers=([thread], cta.clocks.now))
        )

    def store(lane):
        thread = team.threads[lane]
        chunks, size, inside, addresses = box(lane, int(shared([lane])[0]))
        rows, pin = cta.shared.start_read(chunks, [thread], site)
        parts = in_global(addresses, size, thread, "writes")
        if parts:
            rows, writers = rows.reshape(-1, size)[inside], np.full(len(addresses), thread)
            cta.globals.store(addresses, rows, writers, site, in_flight=True)

        def finish_writing(_):
            for region, offsets in parts:
                region.shadow.finish_write(offsets, size, thread, site)

        lanes = np.array([lane])
        team.bulk_copies.add(
            site, lanes, lambda _: cta.shared.finish_read(pin, thread, thread), reads=True
        )
        team.bulk_copies.add(site, lanes, finish_writing)

    named = loads and mbarriers_at(at, 2 if at.has("tensor") else 3)
    ranks = at.source(-1, "u16") if at.has("multicast::cluster") else None

    def recipients(lane, mbarrier):
        """A multicast goes to the same place, and the same mbarrier, in each CTA."""
        if ranks is None:
            return [mbarrier]
        peers = [cta.cluster.peer(rank) for rank in range(16) if ranks[lane] >> rank & 1]
        return [mbarrier_of(peer, mbarrier.address, team.threads[[lane]], site) for peer in peers]

    def step(mask):
        if loads:
            for mbarrier, lanes in named(mask):
                for lane in lanes:
                    for each in recipients(lane, mbarrier):
                        load(lane, each)
        else:
            for lane in np.flatnonzero(team.spread(mask)):
                store(lane)

    return step


@instruction("cp.reduce.async.bulk", f"{SPACES} tensor 1d 2d 3d 4d 5d tile add bulk_group")
def add_in_bulk(at):
    """Each element is a relaxed atomic, so these never race with one another."""
    team, cta, site = at.team, at.cta, at.site
    box, shared = _tensor_box(at, 0), at.address(1)
    pointer = at.address(f"[{items(at.operands[0])[0]}]")
    cta.clocks.asynchronous[site] = cta.clocks.strong[site] = True
    kinds = {name: kind for kind, name in FLOAT_MAP_TYPES.items() if kind != "tf32"}

    def add(lane):
        thread = team.threads[lane]
        chunks, size, inside, addresses = box(lane, int(shared([lane])[0]))
        kind = kinds.get(cta.tensor_maps[int(pointer(lane))].float_type)
        require(kind, "illegal", "only adds of floats are modelled")
        rows, pin = cta.shared.start_read(chunks, [thread], site)
        rows = rows[inside]
        while len(addresses):  # a view may overlap itself
            turn = np.unique(addresses, return_index=True)[1]
            threads = np.full(len(turn), thread)
            old = cta.globals.load(addresses[turn], size, threads, site)
            sums = atomic_float_add(kind, True)(*(x.view(DTYPES[kind]) for x in (old, rows[turn])))
            cta.globals.store(addresses[turn], sums.view(np.uint8), threads, site, in_flight=True)
            addresses, rows = np.delete(addresses, turn), np.delete(rows, turn, axis=0)
        team.bulk_copies.add(
            site,
            np.array([lane]),
            lambda _: cta.shared.finish_read(pin, thread, thread),
            reads=True,
        )

    def step(mask):
        for lane in np.flatnonzero(team.spread(mask)):
            add(lane)

    return step
