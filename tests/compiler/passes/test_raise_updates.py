"""Atomic adds of products, which go by TMA where they can."""

import ml_dtypes
import numpy as np
import pytest

import tilery

SOURCE = """
#[cutile::entry()]
unsafe fn scatter<E: ElementType, const BM: i32>(
    c: &Tensor<E, { [-1, -1] }>, a: &Tensor<f16, { [-1, 64] }>, b: &Tensor<f16, { [-1, 64] }>,
) {
    let mut out = c.partition_full_mut(shape![BM, 64]);
    for i in 0..ceil_div(a.shape()[0], BM) {
        let left = a.load_tile(shape![BM, 64], [i, 0]);
        let right = b.load_tile(shape![64, 64], [program_id(0), 0]);
        let product: Tile<f32, { [BM, 64] }> = mma(left, right, constant(0.0, shape![BM, 64]));
        let part: Tile<E, { [BM, 64] }> = convert_tile(product);
        atomic_red_view_tko(&mut out, part, [i, 0], atomic::AddF, ordering::Relaxed, scope::Device);
        AFTER
    }
}
"""
BLOCKS, ROWS = 3, 300


def operands(dtype, columns):
    random = np.random.default_rng(0)
    a, b = (random.integers(-1, 2, (rows, 64)).astype("f2") for rows in (ROWS, 64 * BLOCKS))
    return np.ones((ROWS, 80), dtype)[:, :columns], a, b


def kernel(after=""):
    return tilery.loads(SOURCE.replace("AFTER", after)).scatter


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (128, 56), (128, 61)])
def test_sums_of_every_block(backend, dtype, rows, columns):
    c, a, b = operands(dtype, columns)
    backend.run(kernel(), c, a, b, BM=rows, grid=(BLOCKS,), arch="sm_90a")
    expected = 1 + a.astype("f4") @ b.reshape(BLOCKS, 64, 64).sum(0, "f4")[:, :columns]
    np.testing.assert_array_equal(c.astype("f4"), expected)


@pytest.mark.parametrize(
    ("columns", "after", "by_tma"),
    [
        (64, "", True),
        (61, "", False),
        (64, "if i == 9 { out.store(part, [0, 0]); }", False),
    ],
)
def test_tma_needs_whole_rows_and_the_memory_to_itself(columns, after, by_tma):
    compiled = kernel(after).compile(*operands("f4", columns), BM=64, arch="sm_90a")
    assert ("cp.reduce.async.bulk" in compiled.ptx) == by_tma
