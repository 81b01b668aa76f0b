"""The memory-bound yardstick kernels, on ragged, strided and misaligned tensors."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilery
from support import aligned_zeros

kernels = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")
PLACEMENTS = ["dense", "padded", "misaligned", "transposed"]


def place(values, how):
    """The same values, laid out in memory another way."""
    if how == "transposed":
        return np.asfortranarray(values)
    if how == "dense":
        return values.copy()
    width, skip = values.shape[-1], int(how == "misaligned")
    whole = np.zeros((*values.shape[:-1], width + 16 - width % 16 + skip), values.dtype)
    whole[..., skip : skip + width] = values
    return whole[..., skip : skip + width]


def random(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("how", ["dense", "misaligned"])
@pytest.mark.parametrize(
    ("dtype", "size", "tile"),
    [(np.float32, 2051, 1024), (bfloat16, 4096, 2048), (np.int8, 1001, 512), (np.float64, 70, 32)],
)
def test_add(backend, dtype, size, tile, how):
    x, y = (place((random(size, float, seed) * 20).astype(dtype), how) for seed in (1, 2))
    z = place(np.zeros(size, dtype), how)
    backend.run(kernels.add, z, x, y, B=tile)
    np.testing.assert_array_equal(z, x + y)


@pytest.mark.parametrize("how", PLACEMENTS)
@pytest.mark.parametrize(
    ("dtype", "rows", "columns"),
    [(np.float32, 64, 64), (np.float16, 32, 128), (np.uint8, 64, 64), (np.float64, 8, 16)],
)
def test_transpose(backend, dtype, rows, columns, how):
    x = place((abs(random((131, 70), float)) * 50).astype(dtype), how)
    y = place(np.zeros((70, 131), dtype), "dense" if how == "transposed" else how)
    backend.run(kernels.transpose, y, x, BM=rows, BN=columns)
    np.testing.assert_array_equal(y, x.T)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize(("rows", "columns"), [(64, 64), (32, 128)])
def test_transpose_is_coalesced_and_free_of_bank_conflicts(simulator, dtype, rows, columns):
    x, y = aligned_zeros((128, 128), dtype), aligned_zeros((128, 128), dtype)
    report = simulator.run(kernels.transpose, y, x, BM=rows, BN=columns)
    assert (report.bank_conflicts, report.excess_sectors) == (0, 0)


def test_a_load_across_the_rows_of_a_reduction_is_converted(simulator):
    x, y = np.asfortranarray(random((64, 256), np.float16)), np.zeros((64, 256), np.float16)
    traffic = simulator.run(kernels.softmax, y, x, BM=32, BN=256).traffic
    assert {each.bytes_per_thread for each in traffic if each.space == "global"} == {16}


ROWS = [(np.float32, 1, 4096, 4001), (bfloat16, 1, 2048, 2048), (np.float16, 4, 128, 100)]
TOLERANCE = {np.float32: 2e-6, np.float16: 2**-10, bfloat16: 2**-7}


@pytest.mark.parametrize("how", PLACEMENTS)
@pytest.mark.parametrize(("dtype", "rows", "columns", "width"), ROWS)
def test_softmax(backend, dtype, rows, columns, width, how):
    x = place(random((5, width), dtype) - dtype(9), how)
    y = place(np.zeros_like(x), how)
    backend.run(kernels.softmax, y, x, BM=rows, BN=columns)
    weights = np.exp(x.astype(float))
    expected = weights / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(y.astype(float), expected, rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("how", PLACEMENTS)
@pytest.mark.parametrize(("dtype", "rows", "columns", "width"), ROWS)
def test_rms_norm(backend, dtype, rows, columns, width, how):
    x, gain = place(random((5, width), dtype), how), place(random(width, dtype, 1), how)
    y = place(np.zeros_like(x), how)
    backend.run(kernels.rms_norm, y, x, gain, 1e-5, BM=rows, BN=columns)
    wide = x.astype(float)
    expected = wide / np.sqrt((wide**2).mean(1, keepdims=True) + 1e-5) * gain.astype(float)
    np.testing.assert_allclose(y.astype(float), expected, rtol=TOLERANCE[dtype], atol=1e-7)
