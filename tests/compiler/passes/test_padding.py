"""Work on padding is dropped only where no result can tell."""

import numpy as np
import pytest

import tilery

SOURCE = """
#[cutile::module]
mod heads {
    use cutile::core::*;

    #[cutile::entry()]
    fn chained(
        o: &mut Tensor<f32, { [64, 128] }>,
        q: &Tensor<f16, { [-1, -1] }>, k: &Tensor<f16, { [-1, -1] }>, v: &Tensor<f16, { [-1, -1] }>,
    ) {
        BOUNDS
        let shape = const_shape![64, 128];
        let query = q.load_tile(shape, [get_tile_block_id().0, 0]);
        let mut acc: Tile<f32, { [64, 128] }> = constant(0.0, shape);
        for j in 0..ceil_div(k.shape()[0], 64) {
            let zero: Tile<f32, { [64, 64] }> = constant(0.0, const_shape![64, 64]);
            let scores = mma(query, k.load_tile(shape, [j, 0]).transpose(), zero);
            let weights: Tile<f16, { [64, 64] }> = convert_tile(scores);
            acc = mma(weights, v.load_tile(shape, [j, 0]), acc + acc);
        }
        o.store(acc);
    }
}
"""


def chained(bounded):
    bounds = "".join(f'cuda_tile_assert!({name}.shape()[1] <= 80, "short");' for name in bounded)
    return tilery.loads(SOURCE.replace("BOUNDS", bounds)).chained


def arguments():
    q, k, v = np.random.default_rng(0).integers(-2, 3, (3, 128, 72)).astype(np.float16)
    return np.zeros((128, 72), np.float32), q, k, v


@pytest.mark.parametrize(
    ("bounded", "steps", "columns"), [("oqk", 5, 80), ("qv", 8, 128)], ids=["dropped", "kept"]
)
def test_heads_shorter_than_their_tile(backend, bounded, steps, columns):
    kernel, (o, q, k, v) = chained(bounded), arguments()
    ptx = kernel.compile(o, q, k, v, arch="sm_90a").ptx
    assert ptx.count("m64n64k16") * 4 == ptx.count(f"m64n{columns}k16") * steps
    backend.run(kernel, o, q, k, v)
    scores = q.astype(np.float32) @ k.astype(np.float32).T
    np.testing.assert_array_equal(o, scores * np.repeat([2, 1], 64) @ v.astype(np.float32))


def test_a_launch_finds_the_short_axes():
    kernel = chained("")
    job = kernel.job_for(kernel.dispatcher.parse(arguments(), {}), "sm_90a")
    block = job.text("block")
    assert "depth=80" in block
    assert "columns=80" in block
