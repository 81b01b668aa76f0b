import numpy as np
import pytest

import tilery

FIVE_PRODUCTS = tilery.loads("""
type Sums = Tile<f32, { [128, 128] }>;
fn half(t: Sums) -> Tile<f16, { [128, 128] }> { convert_tile(t) }

#[cutile::entry]
fn k(dk: &mut Tensor<f32, { [128, 128] }>, dv: &mut Tensor<f32, { [128, 128] }>,
     dq: &mut Tensor<f32, { [-1, -1] }>, x: &Tensor<f16, { [-1, -1] }>) {
    let s = shape![128, 128];
    let zero: Sums = constant(0.0, s);
    let (keys, values) = (x.load_tile(s, [0, 0]), x.load_tile(s, [0, 1]));
    let (mut a, mut b, mut out) = (zero, zero, dq.partition_mut(s));
    for i in 0..num_tiles(&out, 0) {
        let (q, g) = (x.load_tile(s, [i, 2]), x.load_tile(s, [i, 3]));
        let p = half(mma(keys, q.transpose(), zero));
        let d = half(mma(values, g.transpose(), zero));
        a = mma(p, g, a);
        b = mma(d, q, b);
        out.store(mma(d.transpose(), keys, zero), [i, 0]);
    }
    dk.store(a);
    dv.store(b);
}""").k


def arguments(x):
    dk, dv, dq = (np.zeros((rows, 128), np.float32) for rows in (128, 128, 256))
    return (dk, dv, dq), (dk, dv, tilery.partition(dq, [256, 128]), x)


def test_a_plan_that_overruns_shared_memory_is_made_again(simulator):
    x = np.random.default_rng(0).integers(-1, 2, (256, 512)).astype(np.float16)
    (expected, on_cpu), (found, simulated) = arguments(x), arguments(x)
    FIVE_PRODUCTS(*on_cpu).sync()
    simulator.run(FIVE_PRODUCTS, *simulated, arch="sm_90a")
    np.testing.assert_array_equal(np.concatenate(found), np.concatenate(expected))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_what_fits_with_an_option_fits_with_none(arch):
    _, given = arguments(np.zeros((256, 512), np.float16))
    for kernel in (FIVE_PRODUCTS.with_options(stages=1), FIVE_PRODUCTS):
        assert kernel.compile(*given, arch=arch).manifest["shared_bytes"] <= 227 * 1024
