"""The barrier of a cluster, and addresses in the shared memory of its other CTAs."""

import numpy as np

from support.simulator.decoding import ORDERS, instruction
from support.simulator.errors import require


@instruction("mapa", "shared::cluster")
def map_to_rank(at):
    return at.assign("u32", at.cta.cluster.map_address, *at.sources("u32"))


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
