"""Hints are advice: they are followed where they can be, and `explain` says what became of them."""

import pytest

import tilery

SOURCE = """
#[cutile::entry(optimization_hints = (sm_90 = (HINTS,), sm_120 = (num_worker_warps_per_cta = 1,),))]
fn copy<const B: i32>(y: &mut Tensor<f32, {[B]}>, x: &Tensor<f32, {[-1]}>) {
    y.store(load_tile_like(x, y));
}
"""


@pytest.mark.parametrize(
    ("hints", "threads", "said"),
    [
        ("num_worker_warps_per_cta = 2", 64, "`num_worker_warps_per_cta = 2` is met"),
        ("num_worker_warps_per_cta = 3", 256, "dropped: it is not a power of two"),
        ("num_worker_warps_per_cta = 4, occupancy = 4", 128, "`occupancy = 4` is met"),
        ("num_worker_warps_per_cta = 16, occupancy = 8", 512, "does not hold so many threads"),
        ("num_cta_in_cga = 2", 256, "dropped: the grid does not depend on it"),
    ],
)
def test_hints(hints, threads, said):
    compiled = tilery.loads(SOURCE.replace("HINTS", hints)).copy.compile(B=1024, arch="sm_90a")
    assert compiled.manifest["threads"] == threads
    assert said in compiled.explain()
