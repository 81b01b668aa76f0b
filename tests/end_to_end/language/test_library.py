"""The standard library, against NumPy and published values."""

import ml_dtypes
import numpy as np
import pytest

from end_to_end.language.helpers import kernels_beside

KERNELS = kernels_beside(__file__)
BF16 = ml_dtypes.bfloat16


def awkward(shape, dtype):
    """With ties, both ends of the type, and for floats NaNs of either sign."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind in "iu":
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        x = rng.integers(*ends, shape, dtype)
    else:
        ends, x = [np.inf, -np.inf, np.nan, -np.nan], rng.normal(size=shape).astype(dtype)
    x.flat[rng.integers(0, x.size, x.size // 3)] = x.flat[0]
    x.flat[rng.choice(x.size, len(ends), replace=False)] = np.array(ends, dtype)
    return x


def comparable(x):
    return x.astype(np.float32) if x.dtype == BF16 else x


@pytest.mark.parametrize(
    ("dtype", "tile", "axis"),
    [
        ("f4", (1, 256), 1),
        (BF16, (8, 4), 0),
        ("u4", (4, 8), 1),
        ("i1", (4, 1), 1),
        ("f8", (2, 8), 1),
    ],
)
def test_sort(backend, dtype, tile, axis):
    x = awkward((tile[0] * (1 + axis), tile[1]), dtype)
    plain, values, order = np.zeros_like(x), np.zeros_like(x), np.zeros(x.shape, np.int32)
    backend.run(KERNELS.sorted, plain, values, order, x, S=tile, AXIS=axis)
    np.testing.assert_array_equal(order, np.argsort(comparable(x), axis, kind="stable"))
    for found in (plain, values):
        np.testing.assert_array_equal(comparable(found), np.sort(comparable(x), axis))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k"),
    [("f4", 4, 64, 8), ("f2", 1, 256, 1), ("u8", 2, 8, 2), ("i4", 2, 4, 4), ("f4", 1, 1024, 1)],
)
def test_top_k_and_argmax(backend, dtype, m, n, k):
    x = awkward((2 * m, n), dtype)
    values, order, ends = (np.zeros((2 * m, w), t) for w, t in ((k, dtype), (k, "i4"), (2, "i4")))
    backend.run(KERNELS.largest, values, order, ends, x, M=m, K=k)
    falling = n - 1 - np.argsort(x[:, ::-1], 1, kind="stable")[:, ::-1]
    np.testing.assert_array_equal(order, falling[:, :k])
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 1))
    np.testing.assert_array_equal(ends.T, [x.argmin(1), x.argmax(1)])


@pytest.mark.parametrize(
    ("words", "wanted"),
    [  # Random123's known answers.
        ([0] * 6, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344, 0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox(backend, words, wanted):
    z = np.zeros(4, np.uint32)
    backend.run(KERNELS.random_bits, z, np.uint32(words))
    assert z.tolist() == wanted


def test_random_numbers_have_their_distributions(backend):
    uniform, normal = np.zeros((2, 8192), np.float32)
    backend.run(KERNELS.random_numbers, uniform, normal, 0)
    assert uniform[0] == (0x6627E8D5 >> 8) / 2**24
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.3, 1]), [0, 0.3, 1], atol=0.02)
    np.testing.assert_allclose(np.quantile(normal, [0.1587, 0.5, 0.9772]), [-1, 0, 2], atol=0.08)


def test_online_softmax_with_rows_that_are_masked(backend):
    rng = np.random.default_rng(0)
    scores, v = (rng.normal(size=shape).astype(np.float32) * 5 for shape in ((16, 48), (48, 16)))
    scores[0], scores[1, :32] = -np.inf, -np.inf
    o, (lse, in_base_2) = np.zeros((16, 16), np.float32), np.zeros((2, 16), np.float32)
    backend.run(KERNELS.attend, o, lse, scores, v)
    backend.run(KERNELS.log2_sum_exp2, in_base_2, scores)
    weights = np.exp(scores[1:] / 2.0)
    np.testing.assert_allclose(o[1:], weights @ v / weights.sum(1, keepdims=True), atol=1e-4)
    np.testing.assert_allclose(lse, np.logaddexp.reduce(scores / 2, 1), rtol=1e-5)
    np.testing.assert_allclose(in_base_2, np.logaddexp2.reduce(scores, 1), rtol=1e-5)
    assert not o[0].any()


@pytest.mark.parametrize("dtype", ["f2", BF16, "f4", "f8"])
def test_argmax_tells_neighbouring_floats_apart(backend, dtype):
    limits = ml_dtypes.finfo(dtype)
    tiny, most, inf = limits.smallest_subnormal, limits.max, np.inf
    values = [-inf, -most, -tiny, -0.0, 0.0, tiny, 1, 1 + limits.eps, most, inf, np.nan]
    x = np.array([[a, b, a, -inf] for a in values for b in values] + [[0] * 4] * 7).astype(dtype)
    for rows in (x, -x):
        top, order, ends = (np.zeros((128, w), t) for w, t in ((1, dtype), (1, "i4"), (2, "i4")))
        backend.run(KERNELS.largest, top, order, ends, rows, M=128, K=1)
        wide = rows.astype("f8")
        np.testing.assert_array_equal(ends.T, [wide.argmin(1), wide.argmax(1)])
