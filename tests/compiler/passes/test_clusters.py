"""Clusters change who loads and who sums, and never the answer. Small integers keep sums exact."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilery
from support.backends import Simulator
from support.resizing import EXAMPLES
from tilery.compiler.passes.schedule.map_blocks.costs import Workload, ctas_in_clusters
from tilery.dialect.contract.expressions import evaluate
from tilery.runtime.parameters import count_clustered_ctas

kernels = tilery.load(Path(__file__).with_name("clusters.rs"))


def whole_numbers(*shape, dtype=np.float16):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def check_gemm(
    backend, kernel, shape, tile=(64, 32, 64), add=False, step=1, types=(np.float16, np.float32)
):
    (m, n, k), (given, summed) = shape, types
    a, b = whole_numbers(m, k, dtype=given), whole_numbers(n, k, dtype=given)
    c = whole_numbers(m, n, dtype=summed)
    taken = np.arange(k) // tile[2] % step == 0
    expected = c * add + a[:, taken].astype(summed) @ b[:, taken].astype(summed).T
    sizes = dict(zip(("BM", "BN", "BK"), tile))
    report = backend.run(kernel, c, a, b, **sizes, ADD=add, STEP=step)
    np.testing.assert_array_equal(c, expected)
    return report


@pytest.mark.parametrize(
    ("size", "shape"),
    [
        (2, (128, 64, 384)),  # One round of pairs.
        (2, (64, 224, 200)),  # Pairs along a row, and a last block with no partner.
        (2, (192, 96, 328)),  # Pairs that share nothing, and a last block that is shared.
        (4, (64, 160, 448)),
        (4, (60, 30, 128)),  # Fewer trips than thread blocks.
    ],
)
def test_every_size_of_cluster_gives_the_product(size, shape):
    report = check_gemm(Simulator(processors=4), kernels.gemm.with_options(cluster=size), shape)
    assert report.cluster_size == size


@pytest.mark.parametrize(
    "how",
    [
        {"add": True, "step": 3},
        {"tile": (128, 256, 16)},  # The accumulator is larger than any ring.
        {"tile": (16, 16, 128)},
        {"types": (np.int8, np.int32)},
        {"types": (np.float64, np.float64), "tile": (32, 32, 16)},
    ],
    ids=str,
)
def test_a_cluster_shares_any_plain_sum(backend, how):
    check_gemm(backend, kernels.gemm.with_options(cluster=2), (16, 16, 448), **how)


def test_two_sums_and_a_reduction_after_them(backend):
    a, b, c = whole_numbers(64, 320), whole_numbers(64, 320), np.zeros((64, 1), np.float32)
    backend.run(kernels.gated.with_options(cluster=2), c, a, b)
    gate, up = np.split(a.astype(np.float32) @ b.astype(np.float32).T, 2, axis=1)
    np.testing.assert_array_equal(c[:, 0], (gate * up).sum(axis=1))


@pytest.mark.parametrize("follows", [True, False])
def test_a_host_may_ignore_the_clusters_of_a_long_sum(follows):
    report = check_gemm(Simulator(clusters=follows), kernels.gemm, (64, 32, 4096))
    assert report.cluster_size == report.ctas == 1 + follows


@pytest.mark.parametrize(("size", "tile"), [(None, (1, 65536)), (2, (4, 64)), (4, (2, 16384))])
def test_a_row_is_spread_over_a_cluster(backend, size, tile):
    x = whole_numbers(2, tile[1] * 3 // 4 + 1, dtype=np.int32)
    sums, lasts, old = np.zeros((2, 1), np.int32), np.zeros((2, 1), np.int32), x.copy()
    kernel, sizes = kernels.centre.with_options(cluster=size), {"BM": tile[0], "BN": tile[1]}
    explained = kernel.compile(x, sums, lasts, arch="sm_90a", **sizes).explain()
    assert f"spread over a cluster of {size or 8}" in explained
    backend.run(kernel, x, sums, lasts, **sizes)
    np.testing.assert_array_equal(sums[:, 0], old.sum(axis=1))
    np.testing.assert_array_equal(x, old - sums)
    assert list(lasts[:, 0]) == [row[row != 0][-1] for row in old]


@pytest.mark.parametrize(
    ("dtype", "width", "pitch", "scaled"),
    [
        (np.float16, 6001, 6001, False),  # Every alignment, and a stretch that is cut short.
        (np.float16, 4099, 4099, True),  # The second stretch is shorter than a vector.
        (np.float16, 5, 5, True),
        (np.int8, 8191, 8191, False),
        (np.float32, 8192, 8192, True),
        (np.float32, 4998, 5008, True),  # Aligned rows that end within a vector.
    ],
)
def test_a_cluster_loops_over_rows(backend, dtype, width, pitch, scaled):
    rows = 600 if backend.name == "gpu" else 9
    x, y = (whole_numbers(rows, pitch, dtype=dtype)[:, :width] for _ in range(2))
    x += (np.arange(rows) % 5).astype(dtype)[:, None]
    gain, sizes = whole_numbers(width, dtype=dtype), {"BN": 8192, "SCALED": scaled}
    kernel = kernels.level.with_options(cluster=2, resident_ctas=1)
    assert "copied in bulk" in kernel.compile(y, x, gain, arch="sm_90a", **sizes).explain()
    backend.run(kernel, y, x, gain, **sizes)
    top = np.maximum(x.max(axis=1, keepdims=True), 0 if width < 8192 else -9)
    np.testing.assert_array_equal(y, (x - top) * (gain if scaled else 1))


@pytest.mark.parametrize("width", [50257, 65535])
def test_gains_wait_in_shared_memory_where_more_thread_blocks_then_fit(backend, width):
    rows = 100 if backend.name == "gpu" else 3
    x, gain, bias = whole_numbers(rows, width), whole_numbers(width), whole_numbers(1, width)[0]
    y, mean, rstd = np.zeros_like(x), np.zeros(rows, np.float32), np.zeros(rows, np.float32)
    kernel = tilery.load(EXAMPLES / "layer_norm.rs").forward
    arguments = y, mean, rstd, x, gain, bias, 0.0
    report = kernel.compile(*arguments, BM=1, BN=65536, arch="sm_90a").explain()
    assert "kept in shared memory" in report
    assert "in 3 thread blocks a multiprocessor" in report
    backend.run(kernel, *arguments, BM=1, BN=65536)
    x = x.astype(np.float64)
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * gain + bias
    np.testing.assert_allclose(y, expected, rtol=2**-10, atol=1e-5)


def test_a_host_that_sized_its_grid_for_clusters_gets_its_blocks_split(backend):
    a, b, c = whole_numbers(300, 64), whole_numbers(64, 64), np.zeros((300, 64), np.float32)
    explained = kernels.persistent.compile(c, a, b, grid=2, arch="sm_90a").explain()
    assert "split among 2 thread blocks" in explained
    assert "`num_cta_in_cga = 2` is met" in explained
    backend.run(kernels.persistent, c, a, b, grid=2)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def test_a_cluster_of_one_leaves_no_trace():
    generics = {"E": "f16", "S": "f32", "BM": 64, "BN": 64, "BK": 64, "ADD": False, "STEP": 1}
    compiled = kernels.gemm.with_options(cluster=1).compile(arch="sm_90a", **generics)
    assert compiled.launch_manifest.clusters is None
    assert "barrier.cluster" not in compiled.ptx


def test_a_size_that_no_cluster_has_is_refused():
    with pytest.raises(tilery.CompileError, match="`cluster` is 3"):
        kernels.gated.with_options(cluster=3).compile(arch="sm_90a")


@pytest.mark.parametrize(
    ("blocks", "trips", "processors", "launch"),
    [
        (144, 224, 132, (4, 120)),
        (4, 512, 132, (16, 64)),
        (64, 224, 132, (2, 128)),
        (4, 512, 114, (2, 8)),
        (4, 4, 132, (1, 4)),
    ],
)
def test_the_launch_picks_the_size(blocks, trips, processors, launch):
    size = evaluate(
        Workload(blocks, 1, trips, 600, 49152, sum_bytes=65536).best_size(16), lambda _: processors
    )
    assert (size, evaluate(ctas_in_clusters(blocks, 1, size), lambda _: processors)) == launch


@pytest.mark.parametrize(("is_misaligned", "size"), [(0, 1), (1, 2)])
def test_neighbours_pair_up_where_rows_start_within_a_sector(is_misaligned, size):
    load = Workload(528, 1, 64, 600, 49152, is_misaligned=is_misaligned, multicasts=True)
    assert evaluate(load.best_size(16), lambda _: 132) == size


@pytest.mark.parametrize(("rows", "multicasts"), [(16, False), (64, True)])
def test_a_thin_product_that_computes_its_operand_does_not_multicast(rows, multicasts):
    examples = tilery.load(EXAMPLES / "quantized.rs")
    c, a, scales = (tilery.spec("bf16", each) for each in ((64, 512), (64, 512), (4, 512)))
    arguments = c, a, tilery.spec("i32", (64, 512)), scales
    ptx = examples.from_gptq.compile(*arguments, BM=rows, BN=64, arch="sm_90a").ptx
    assert ("multicast" in ptx) == multicasts


def test_a_short_last_band_joins_the_one_before(backend):
    check_gemm(backend, kernels.gemm, (16 * 19, 40, 16), tile=(16, 16, 16))


@pytest.mark.parametrize(
    ("shape", "ctas"),
    [
        ((1272, 28240, 31336), 1110),
        ((1272, 28240, 31360), 132),  # Rows of whole lines.
        ((12477, 18328, 3848), 132),  # Short blocks.
    ],
)
def test_long_misaligned_products_get_a_thread_block_for_each_block(shape, ctas):
    (m, n, k), sizes = shape, {"BM": 128, "BN": 256, "BK": 64, "ADD": False, "STEP": 1}
    c, a, b = tilery.spec("f32", (m, n)), tilery.spec("f16", (m, k)), tilery.spec("f16", (n, k))
    compiled = kernels.gemm.compile(c, a, b, arch="sm_90a", **sizes)
    inputs = {**compiled.check(c, a, b, **sizes).inputs, ("processors",): 132}
    assert count_clustered_ctas(compiled.launch_manifest, inputs.__getitem__)[0] == ctas


def test_every_part_of_a_shared_sum_releases_an_operand_that_was_loaded_once():
    kernel = tilery.loads("""#[cutile::entry]
    fn k(c: &mut Tensor<f32, {[32, 32]}>, a: &Tensor<f16, {[-1, 32]}>) {
        let left = a.load_tile(shape![32, 32], [0, 0]);
        let mut sum = constant(0.0f32, shape![32, 32]);
        for k in 0..a.shape()[0] / 32 {
            sum = mma(left, a.load_tile(shape![32, 32], [k, 0]), sum);
        }
        c.store(sum);
    }""").k.with_options(cluster=2)
    c, a = np.zeros((32, 32), np.float32), whole_numbers(128, 32)
    block = kernel.compile(c, a, arch="sm_90a").ir("block")
    acquired, released = re.findall(r"^( *).*ring_(?:acquire|release) %left\b", block, re.M)
    assert "cluster_sum" in block and acquired == released  # They are nested equally deep.
    Simulator(processors=2).run(kernel, c, a)
    np.testing.assert_array_equal(c, a[:32].astype("f4") @ a.reshape(4, 32, 32).sum(0))
