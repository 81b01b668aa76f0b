"""fp8 products keep an `f32` sum, though the tensor cores of Ada and Hopper keep 14 bits."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2

import tilery
from tilery.compiler import assemble

kernels = tilery.loads("""
#[cutile::entry]
fn onto<E: ElementType, A: ElementType, const B: i32, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<A, {[B, BM, BN]}>, a: &Tensor<E, {[-1, -1, -1]}>, b: &Tensor<E, {[-1, -1, -1]}>,
) {
    let (n, i, j) = get_tile_block_id();
    let mut acc = c.load();
    for k in 0..ceil_div(a.shape()[2], BK) {
        let left = a.load_tile(shape![B, BM, BK], [n, i, k]);
        acc = mmaf(left, b.load_tile(shape![B, BK, BN], [n, k, j]), acc);
    }
    c.store(acc);
}

#[cutile::entry]
fn once<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<f32, {[BM, BN]}>, a: &Tensor<E, {[-1, -1]}>, b: &Tensor<E, {[-1, -1]}>,
) {
    let left = a.load_tile(shape![BM, BK], [0, 0]);
    c.store(mma(left, b.load_tile(shape![BK, BN], [0, 0]), constant(0.0, shape![BM, BN])));
}
""")
ARCHS = ["sm_90a", "sm_89"]


def operands(rng, shape, depth, dtype):
    *batch, rows, columns = shape
    a, b = (rng.integers(0, 3, (*batch, n, depth)).astype(dtype) for n in (rows, columns))
    return a, b.swapaxes(-1, -2)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("tile", "dtype"),
    [
        ((1, 128, 256, 128), float8_e4m3fn),
        ((1, 256, 128, 32), float8_e5m2),
        ((2, 64, 32, 256), float8_e4m3fn),
        ((1, 16, 8, 64), float8_e4m3fn),
    ],
    ids=str,
)
def test_small_products_reach_a_large_accumulator(backend, arch, tile, dtype):
    a, b = operands(np.random.default_rng(0), tile[:3], 2 * tile[3], dtype)
    c = np.full(tile[:3], 2**20, np.float32)
    backend.run(kernels.onto, c, a, b, arch=arch, **dict(zip(("B", "BM", "BN", "BK"), tile)))
    np.testing.assert_array_equal(c, 2**20 + a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("arch", ARCHS)
def test_a_long_tile_is_summed_in_runs(backend, arch):
    a, b = operands(np.random.default_rng(1), (64, 16), 512, float8_e4m3fn)
    a[:, :128], b[:128] = 16, 16
    c = np.zeros((64, 16), np.float32)
    backend.run(kernels.once, c, a, b, arch=arch, BM=64, BN=16, BK=512)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))


def test_an_f16_accumulator_is_rounded_once_a_step(backend):
    a, b = np.full((1, 64, 128), 0.25, float8_e4m3fn), np.full((1, 128, 8), 0.5, float8_e4m3fn)
    c = np.full((1, 64, 8), 4096, np.float16)
    backend.run(kernels.onto, c, a, b, B=1, BM=64, BN=8, BK=128)
    assert (c == 4112).all()


@pytest.mark.parametrize("tile", [(128, 256), (256, 128)], ids=str)
def test_the_largest_tiles_do_not_spill(tile):
    a = np.zeros((1, 256, 256), float8_e4m3fn)
    c, sizes = np.zeros(a.shape, np.float32), {"B": 1, "BM": tile[0], "BN": tile[1], "BK": 128}
    ptx = kernels.onto.compile(c, a, a.swapaxes(1, 2), arch="sm_90a", **sizes).ptx
    assembly = assemble(ptx, "sm_90a")
    assert assembly.usage["onto"].spill_bytes == 0
    assert "serialized" not in assembly.log
