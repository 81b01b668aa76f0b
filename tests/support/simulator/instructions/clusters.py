"""The barrier of a cluster, and addresses in the shared memory of its other CTAs."""

from functools import partial

import numpy as np

from support.simulator.decoding import ORDERS, instruction
from support.simulator.errors import require
from support.simulator.instructions.mbarriers import Copy, mbarriers_at


@instruction("mapa", "shared::cluster")
def map_to_rank(at):
    return at.assign("u32", at.cta.cluster.map_address, *at.sources("u32"))


@instruction("st.async", "shared::cluster mbarrier::complete_tx::bytes")
def send(at):
    team, address, named = at.team, at.address(0), mbarriers_at(at, 2)
    values = at.source(1, at.type)

    def step(mask):
        for mbarrier, lanes in named(mask):
            ((owner, _, places),) = at.cta.cluster.owners(at.cta, address(lanes))
            require(owner is mbarrier.cta, "illegal", "the data and the mbarrier lie in two CTAs")
            rows = values[lanes].reshape(-1, 1).view(np.uint8)
            owner.shared.store(places, rows, team.threads[lanes], at.site, in_flight=True)
            land = partial(owner.shared.shadow.finish_write, places, rows.shape[1], site=at.site)
            # Its count of bytes releases what the thread has done, as an arrival would.
            released = at.cta.clocks.release(team.threads[lanes])
            np.maximum(mbarrier.clock, released, out=mbarrier.clock)
            mbarrier.attach(Copy(at.site, land, bytes=rows.size))

    return step


@instruction("fence.mbarrier_init", ORDERS)
def publish_mbarriers(at):
    """A relaxed arrival that follows releases what the threads had done by now."""
    cta, team = at.cta, at.team

    def step(mask):
        released = cta.clocks.release(team.threads[team.lanes(mask)])
        np.maximum(cta.fenced, released, out=cta.fenced)

    return step


@instruction("barrier.cluster.arrive", "release relaxed aligned")
def arrive(at):
    cta, team, cluster = at.cta, at.team, at.cta.cluster

    def step(mask):
        threads = team.threads[team.lanes(mask)]
        is_new = (cluster.arrived[threads] == cluster.phase).all()
        require(is_new, "barrier", "a thread arrives twice at the cluster's barrier")
        released = cta.fenced if at.has("relaxed") else cta.clocks.release(threads)
        np.maximum(cluster.clock, released, out=cluster.clock)
        cluster.arrived[threads] += 1
        cluster.pass_barrier_if_full()

    return step


@instruction("barrier.cluster.wait", "acquire aligned")
def wait(at):
    team, cluster = at.team, at.cta.cluster

    def step(mask):
        threads = team.threads[team.lanes(mask)]
        if (cluster.arrived[threads] > cluster.phase).any():
            team.park(at.site, team.spread(mask), "the rest of its cluster")
            return True
        cluster.clocks.acquire(threads, cluster.completed)
        return False

    return step
