"""cuTile Python kernels, on the interpreter, the simulator and the GPU."""

import math

import ml_dtypes
import numpy as np
import pytest

import tilery

ct = pytest.importorskip("cuda.tile")

Int = ct.Constant[int]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def run(backend, kernel, *args, grid=1, **keywords):
    return backend.run(tilery.from_cutile(kernel), *args, grid=grid, **keywords)


@ct.kernel
def scaled_sum(x, y, out, alpha, TILE: Int):
    i = ct.bid(0)
    ct.store(out, (i,), alpha * ct.load(x, (i,), (TILE,)) + ct.load(y, (i,), (TILE,)))


@pytest.mark.parametrize("step", [1, 3])
def test_elementwise_with_a_ragged_end(backend, step):
    x, y, out = normal(300 * step)[::step], normal(300, seed=1), np.zeros(300, np.float32)
    run(backend, scaled_sum, x, y, out, 0.5, 128, grid=3)
    np.testing.assert_array_equal(out, np.float32(0.5) * x + y)


@ct.kernel
def matmul(a, b, c, TM: Int, TN: Int, TK: Int):
    acc = ct.zeros((TM, TN), ct.float32)
    for k in range(ct.num_tiles(a, 1, (TM, TK))):
        lhs = ct.load(a, (ct.bid(0), k), (TM, TK), padding_mode=ct.PaddingMode.ZERO)
        rhs = ct.load(b, (k, ct.bid(1)), (TK, TN), order=(1, 0), padding_mode=ct.PaddingMode.ZERO)
        acc = ct.mma(lhs, rhs, acc)
    ct.store(c, (ct.bid(0), ct.bid(1)), acc.astype(c.dtype))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_matmul_by_a_transposed_view(backend, arch):
    a, b = normal(80, 144, dtype=np.float16), normal(64, 144, dtype=np.float16, seed=1)
    c = np.zeros((80, 64), np.float32)
    run(backend, matmul, a, b, c, 64, 64, 64, grid=(2, 1), arch=arch)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float).T, atol=1e-4)


@ct.kernel
def attention(q, k, v, out, scale, D: Int, T: Int):
    head, row = ct.bid(1), ct.bid(0)
    queries = ct.load(q, (head, row, 0), (1, T, D)).reshape((T, D))
    peak, total = ct.full((T, 1), -math.inf, ct.float32), ct.zeros((T, 1), ct.float32)
    acc, positions = ct.zeros((T, D), ct.float32), ct.arange(T, dtype=ct.int32)
    for j in range(row + 1):
        keys = ct.load(k, (head, 0, j), (1, D, T), order=(0, 2, 1)).reshape((D, T))
        scores = ct.mma(queries, keys, ct.zeros((T, T), ct.float32)) * scale
        is_seen = (row * T + positions)[:, None] >= (j * T + positions)[None, :]
        scores = ct.where(is_seen, scores, -math.inf)
        new_peak = max(peak, ct.max(scores, axis=1, keepdims=True))
        weights, decay = ct.exp(scores - new_peak), ct.exp(peak - new_peak)
        total = total * decay + ct.sum(weights, axis=1, keepdims=True)
        values = ct.load(v, (head, j, 0), (1, T, D)).reshape((T, D))
        acc, peak = ct.mma(weights.astype(v.dtype), values, acc * decay), new_peak
    ct.store(out, (head, row, 0), (acc / total).reshape((1, T, D)).astype(out.dtype))


def test_causal_attention(backend):
    q, k, v = (normal(1, 128, 64, dtype=np.float16, seed=seed) for seed in range(3))
    out = np.zeros_like(q)
    run(backend, attention, q, k, v, out, 0.125, 64, 64, grid=(2, 1))
    weights = np.tril(np.exp(q[0].astype(float) @ k[0].astype(float).T / 8))
    np.testing.assert_allclose(out[0], weights / weights.sum(1)[:, None] @ v[0], atol=2e-3)


def test_products_use_the_copy_engine_and_wgmma():
    big = tilery.spec("f16", (4096, 4096))
    heads = tilery.spec("f16", (8, 4096, 128))
    for compiled in (
        tilery.from_cutile(matmul).compile(big, big, big, 128, 128, 64, arch="sm_90a"),
        tilery.from_cutile(attention).compile(*[heads] * 4, 1.0, 128, 128, arch="sm_90a"),
    ):
        assert "cp.async.bulk.tensor" in compiled.ptx
        assert "wgmma.mma_async" in compiled.ptx


@ct.kernel
def softmax(x, out, N: Int):
    row = ct.load(x, (ct.bid(0), 0), (1, N), padding_mode=ct.PaddingMode.NEG_INF)
    powers = ct.exp(row - ct.max(row, axis=1, keepdims=True))
    ct.store(out, (ct.bid(0), 0), powers / ct.sum(powers, axis=1, keepdims=True))


def test_softmax_in_place(backend):
    x = normal(3, 100)
    powers = np.exp(x.astype(float))
    run(backend, softmax, x, x, 128, grid=3)
    np.testing.assert_allclose(x, powers / powers.sum(1, keepdims=True), rtol=2e-6)


@ct.kernel
def collatz(starts, out, limit):
    n, steps = ct.load(starts, (ct.bid(0),), ()), 0
    if n <= 0:
        return
    while n != 1:
        steps += 1
        if steps == limit:
            break
        if n % 2 == 0:
            n //= 2
            continue
        if n == 53:
            ct.store(out, (ct.bid(0),), -steps)
            return
        n = 3 * n + 1
    ct.store(out, (ct.bid(0),), steps * 1000 + n)


def test_every_way_out_of_a_loop(backend):
    starts, out = np.array([0, 1, 6, 27, 106], np.int32), np.full(5, 7, np.int32)
    run(backend, collatz, starts, out, 10, grid=5)
    assert out.tolist() == [7, 1, 8001, 10071, -2]


@ct.kernel
def sums_over_ranges(out, start: ct.ScalarInt64, stop: ct.ScalarInt64):
    wide, first, pairs = ct.int64(0), 0, 0
    for i in range(start, stop, 5):
        wide += i - start
    for i in range(100):
        if i * i > 50:
            break
        first = i
    for i in range(6):
        if i % 2 == 1:
            continue
        j = 0
        while j < i:
            pairs, j = pairs + 1, j + 1
    ct.store(out, (0,), wide)
    ct.store(out, (1,), ct.int64(first))
    ct.store(out, (2,), ct.int64(pairs))


def test_loops_of_other_shapes(backend):
    out = np.zeros(3, np.int64)
    run(backend, sums_over_ranges, out, 2**63 - 13, 2**63 - 1)
    assert out.tolist() == [15, 7, 6]


@ct.kernel
def histogram(values, table, counts, out):
    at = ct.bid(0) * 32 + ct.arange(32, dtype=ct.int32)
    keys = ct.gather(values, at, padding_value=-1)
    ct.atomic_add(counts, keys, 1)
    ct.scatter(out, at, ct.gather(table, (keys, 1), padding_value=9))


def test_gathers_scatters_and_atomics(backend):
    values = np.random.default_rng(0).integers(-1, 9, 50).astype(np.int32)
    table, counts, out = normal(8, 2), np.zeros(8, np.int32), np.zeros(50, np.float32)
    run(backend, histogram, values, table, counts, out, grid=2)
    inside = (values >= 0) & (values < 8)
    np.testing.assert_array_equal(counts, np.bincount(values[inside], minlength=8))
    np.testing.assert_array_equal(out, np.where(inside, table[values % 8, 1], 9))


@ct.kernel
def windows(x, rows, out, totals):
    sliding = x.tiled_view((2, 4), traversal_steps=(1, 3), padding_mode=ct.PaddingMode.ZERO)
    ct.store(out, (0, 0), sliding.load((sliding.num_tiles(0) - 1, 2)))
    picked = ct.load_advanced_indexing(
        x, (ct.load(rows, (0,), (2,)), ct.Slice(4, 4)), padding_mode=ct.PaddingMode.ZERO
    )
    ct.store(out, (1, 0), picked)
    ct.store(out, (2, 0), ct.load(x.slice(0, 1, 4).slice(1, 3, 9), (0, 0), (2, 4)))
    totals.tiled_view((2, 4)).atomic_store_add((0, 0), picked)


def test_strided_gathering_and_sliced_views(backend):
    x, rows = np.arange(45, dtype=np.int32).reshape(5, 9), np.array([3, 7], np.int32)
    out, totals = np.zeros((6, 4), np.int32), np.ones((2, 3), np.int32)
    run(backend, windows, x, rows, out, totals)
    padded = np.pad(x, (0, 4))
    np.testing.assert_array_equal(out, [*padded[4:6, 6:10], *padded[rows, 4:8], *x[1:3, 3:7]])
    np.testing.assert_array_equal(totals, 1 + padded[rows, 4:7])


@ct.kernel
def tables(out, flags, halves):
    ct.store(out, (0,), ct.astile((3, 1, 4, 1, 5, 9, 2, 6), dtype=ct.int32))
    ct.store(out, (1,), ct.astile((10, 7, 4, 1, -2, -5, -8, -11), dtype=ct.int32))
    ct.store(flags, (0,), ct.astile((True, False, False, True), dtype=ct.bool_))
    ct.store(halves, (0, 0), ct.astile(((0.5, -2.0), (math.inf, 0.0)), dtype=ct.bfloat16))
    ct.store(halves, (1, 0), ct.full((2, 2), 1.5, ct.float8_e4m3fn).astype(ct.bfloat16))
    ct.store(halves, (2, 0), ct.full((2, 2), -0.75, ct.tfloat32).astype(ct.bfloat16))


def test_constants(backend):
    out, flags = np.zeros(16, np.int32), np.zeros(4, bool)
    halves = np.zeros((6, 2), ml_dtypes.bfloat16)
    run(backend, tables, out, flags, halves)
    assert out.tolist() == [3, 1, 4, 1, 5, 9, 2, 6, *range(10, -12, -3)]
    assert flags.tolist() == [True, False, False, True]
    assert halves.ravel().tolist() == [0.5, -2, math.inf, 0, *[1.5] * 4, *[-0.75] * 4]


@ct.kernel
def truth(x, out):
    ct.store(out, (0,), ct.load(x, (0,), (8,)).astype(ct.bool_))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_every_float_but_zero_is_true(backend, dtype):
    x = np.array([0, -0.0, 0.25, -0.75, np.finfo(dtype).smallest_subnormal, 256, -1, np.nan], dtype)
    out = np.zeros(8, bool)
    run(backend, truth, x, out)
    assert out.tolist() == [False] * 2 + [True] * 6


@ct.kernel
def wide_copy(x: ct.IndexedWithInt64, out, far: ct.ScalarInt64):
    ct.store(out, (0,), ct.load(x, (far,), (4,), padding_mode=ct.PaddingMode.ZERO))


@pytest.mark.parametrize("index, expected", [(1, [4, 5, 6, 7]), (2**32 + 1, [0] * 4)])
def test_a_wide_index_does_not_wrap(backend, index, expected):
    out = np.ones(4, np.int32)
    run(backend, wide_copy, np.arange(8, dtype=np.int32), out, index)
    assert out.tolist() == expected


def test_an_extent_past_32_bits():
    x, out = np.broadcast_to(np.int32(5), 2**33 + 2), np.ones(4, np.int32)
    tilery.from_cutile(wide_copy)(x, out, 2**31, grid=1)
    assert out.tolist() == [5, 5, 0, 0]


@ct.kernel
def reports(x):
    values = ct.load(x, (0,), (2,))
    ct.printf("{100%%} %5.1f %d\n", values, ct.bid(0))
    ct.assert_(values < 2, "too large")


def test_printing_and_assertions(backend, capfd):
    with pytest.raises(tilery.KernelError, match=r"test_kernels\.py:\d+.*too large"):
        run(backend, reports, np.array([1, 2], np.float32))
    assert capfd.readouterr().out == "{100%} [  1.0,   2.0] 0\n"


SCATTERED = tuple(n * n * 37 % 101 for n in range(64))


@ct.kernel
def large_table(out):
    ct.store(out, (0,), ct.astile(SCATTERED, dtype=ct.int16))


def test_a_large_constant(backend):
    out = np.zeros(64, np.int16)
    run(backend, large_table, out)
    assert tuple(out) == SCATTERED


def recurrence(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@ct.kernel
def combiners(a, b, out, modulus):
    factors, terms = ct.load(a, (0,), (16,)), ct.load(b, (0,), (16,))
    ct.store(out, (0,), ct.scan((factors, terms), 0, recurrence, (1, 0))[1])
    ct.store(out, (16,), ct.reduce(terms, 0, lambda x, y: (x + y) % modulus, 0))
    ct.store(out, (17,), ct.argmax(terms))


def test_combiners_of_several_tiles_and_with_captures(backend):
    rng, out = np.random.default_rng(0), np.zeros(18, np.int32)
    a, b = rng.integers(-2, 3, 16, np.int32), rng.integers(0, 99, 16, np.int32)
    run(backend, combiners, a, b, out, 7)
    expected = [b[0]]
    for factor, term in zip(a[1:], b[1:]):
        expected.append(expected[-1] * factor + term)
    assert out.tolist() == [*expected, b.sum() % 7, b.argmax()]


@ct.kernel
def newer_ops(x, out):
    ct.grid_dependency_control_wait()
    values = ct.load(x, (0,), (4,))
    ct.store(out, (0,), values.insert((1,), -values.extract((0,), (2,))))
    ct.grid_dependency_control_launch_dependents()
    ct.store(out, (1,), values ** ct.arange(4, dtype=ct.int32))


def test_newer_ops(backend):
    x, out = np.array([0.5, -1, 2, -3], np.float32), np.zeros(8, np.float32)
    run(backend, newer_ops, x, out)
    np.testing.assert_allclose(out, [0.5, -1, -0.5, 1, 1, -1, 4, -27], rtol=1e-6)
