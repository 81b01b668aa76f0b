"""Matrix multiplies on every path. Small whole numbers keep every product exact."""

from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn, float8_e5m2

import tilery
from support import Gpu, aligned_zeros
from tilery.compiler import assemble

yardstick = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")
kernels = tilery.loads("""
#[cutile::entry]
fn product<I: ElementType, E: ElementType, A: ElementType,
           const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<A, {[BM, BN]}>, a: &Tensor<I, {[-1, -1]}>, b: &Tensor<I, {[-1, -1]}>,
) {
    let (i, j, _) = get_tile_block_id();
    let rows = a.partition(shape![BM, BK]);
    let mut acc: Tile<A, {[BM, BN]}> = constant(A::ZERO, shape![BM, BN]);
    for k in 0..num_tiles(&rows, 1) {
        let left: Tile<E, {[BM, BK]}> = convert_tile(rows.load([i, k]));
        let right: Tile<E, {[BK, BN]}> = convert_tile(b.load_tile(shape![BK, BN], [k, j]));
        acc = mma(left, right, acc);
    }
    c.store(acc);
}

#[cutile::entry]
fn batched<const B: i32, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<f32, {[B, BM, BN]}>,
    a: &Tensor<f16, {[-1, -1, -1]}>, b: &Tensor<f16, {[-1, -1, -1]}>,
) {
    let (n, i, j) = get_tile_block_id();
    let mut acc: Tile<f32, {[B, BM, BN]}> = constant(0.0, shape![B, BM, BN]);
    for k in 0..ceil_div(a.shape()[2], BK) {
        let left = a.load_tile(shape![B, BM, BK], [n, i, k]);
        acc = mmaf(left, b.load_tile(shape![B, BK, BN], [n, k, j]), acc);
    }
    c.store(acc);
}
""")
ARCHS = ["sm_90a", "sm_80"]


def whole(shape, dtype, seed, transposed=False):
    low = 0 if dtype == np.uint8 else -2
    values = np.random.default_rng(seed).integers(low, 3, shape).astype(dtype)
    return np.ascontiguousarray(values.swapaxes(-1, -2)).swapaxes(-1, -2) if transposed else values


def check(backend, kernel, shape, dtype, result, flips=(False, False), **settings):
    m, n, k = shape
    a, b = whole((m, k), dtype, 1, flips[0]), whole((k, n), dtype, 2, flips[1])
    c = np.full((m, n), 77, result)
    backend.run(kernel, c, a, b, **settings)
    np.testing.assert_array_equal(c, (a.astype(float) @ b.astype(float)).astype(result))


def tiles(m, n, k):
    return {"BM": m, "BN": n, "BK": k}


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    "tile",
    [
        *[(128, 256, 64), (256, 128, 32), (64, 64, 128), (128, 16, 16), (64, 8, 32)],
        *[(64, 256, 32), (64, 512, 16)],
        *[(16, 64, 128), (32, 32, 16), (4, 2, 16), (16, 16, 8)],
    ],
    ids=str,
)
def test_tile_sizes(backend, arch, tile):
    shape = (2 * tile[0] + 8, tile[1] + 8, 2 * tile[2] + 24)
    check(backend, yardstick.gemm, shape, bfloat16, bfloat16, arch=arch, **tiles(*tile))


def test_one_element_tiles(backend):
    check(backend, yardstick.gemm, (3, 2, 5), np.float16, np.float16, **tiles(1, 1, 1))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("flips", [(True, False), (False, True), (True, True)], ids=str)
@pytest.mark.parametrize("tile", [(128, 128, 64), (64, 32, 16)], ids=str)
def test_transposed_operands(backend, arch, flips, tile):
    shape = (136, 72, 88)
    check(backend, yardstick.gemm, shape, np.float16, np.float16, flips, arch=arch, **tiles(*tile))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("b_transposed", [False, True])
@pytest.mark.parametrize(
    ("stored", "element", "acc"),
    [
        (np.float16, "f16", np.float16),
        (np.float32, "tf32", np.float32),
        (np.float32, "f32", np.float32),
        (np.float64, "f64", np.float64),
        (np.int8, "i8", np.int32),
        (np.uint8, "u8", np.int32),
        (float8_e4m3fn, "f8e4m3fn", np.float32),
        (float8_e5m2, "f8e5m2", np.float16),
    ],
)
def test_types(backend, arch, stored, element, acc, b_transposed):
    settings = {"E": element, "arch": arch, **tiles(64, 32, 32)}
    check(backend, kernels.product, (70, 48, 80), stored, acc, (False, b_transposed), **settings)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("depth", [0, 8, 32, 64, 96, 200])
def test_fewer_trips_than_stages(backend, arch, depth):
    kernel = yardstick.gemm.with_options(stages=4)
    check(backend, kernel, (200, 64, depth), bfloat16, bfloat16, arch=arch, **tiles(64, 64, 32))


@pytest.mark.parametrize("shape", [(65, 66, 70), (65, 68, 76), (33, 67, 35)], ids=str)
def test_views_that_tma_cannot_take(backend, shape):
    check(backend, yardstick.gemm, shape, np.float16, np.float16, **tiles(64, 64, 32))


@pytest.mark.parametrize(
    "options", [{"warps": 1}, {"warps": 4}, {"warps": 16}, {"stages": 1}], ids=str
)
def test_options(backend, options):
    kernel = yardstick.gemm.with_options(**options)
    check(backend, kernel, (136, 72, 72), np.float16, np.float16, **tiles(128, 64, 32))


@pytest.mark.parametrize("arch", ARCHS)
def test_gemm_is_coalesced_and_free_of_bank_conflicts(simulator, arch):
    c, a, b = (aligned_zeros((128, 128), np.float16) for _ in range(3))
    report = simulator.run(yardstick.gemm, c, a, b, arch=arch, **tiles(128, 128, 64))
    assert (report.bank_conflicts, report.excess_sectors) == (0, 0)


def test_many_blocks_in_bands(backend):
    check(backend, yardstick.gemm, (64 * 19, 24, 16), np.float16, np.float16, **tiles(64, 8, 16))


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(("batch", "rows"), [(1, 64), (2, 64), (4, 16)])
def test_batched(backend, arch, batch, rows):
    a, b = whole((5, 70, 40), np.float16, 1), whole((5, 40, 48), np.float16, 2)
    c = np.zeros((5, 70, 48), np.float32)
    backend.run(kernels.batched, c, a, b, B=batch, arch=arch, **tiles(rows, 32, 32))
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))


def test_f32_is_not_rounded_to_tf32(backend):
    a, c = np.full((64, 64), 1 + 2**-12, np.float32), np.zeros((64, 64), np.float32)
    backend.run(yardstick.gemm, c, a, np.eye(64, dtype=np.float32), **tiles(64, 64, 32))
    assert (c == 1.000244140625).all()


def test_operands_too_large_for_shared_memory_go_in_steps(simulator):
    settings = {"arch": "sm_86", **tiles(128, 128, 256)}
    check(simulator, yardstick.gemm, (136, 136, 520), np.float16, np.float16, **settings)


@pytest.mark.parametrize("tile", [(256, 256, 32), (128, 128, 256)], ids=str)
def test_tiles_too_large_for_registers_or_for_two_stages(backend, tile):
    check(backend, yardstick.gemm, (264, 136, 520), np.float16, np.float16, **tiles(*tile))


@pytest.mark.gpu
@pytest.mark.parametrize("element", ["tf32", "f32"])
def test_a_slot_is_not_refilled_under_slow_readers(element):
    """Only a busy GPU shows this: its reads of shared memory queue up behind one another."""
    settings = {"E": element, **tiles(128, 256 if element == "tf32" else 128, 32)}
    check(Gpu(), kernels.product, (2048, 4096, 1024), np.float32, np.float32, **settings)


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("rows", "columns", "size", "queries", "keys"),
    [
        (128, 128, 128, 300, 300),
        (128, 128, 64, 300, 420),
        (64, 64, 64, 70, 40),
        (256, 32, 32, 260, 130),
        (16, 32, 32, 20, 70),
    ],
)
def test_attention(backend, arch, causal, rows, columns, size, queries, keys):
    rng = np.random.default_rng(0)
    q, k, v = (rng.standard_normal((2, n, size)).astype(np.float16) for n in (queries, keys, keys))
    out, scale = np.zeros_like(q), size**-0.5
    generics = {"BM": rows, "BN": columns, "CAUSAL": causal}
    backend.run(yardstick.attention, out, q, k, v, scale, arch=arch, **generics)
    weights = np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2) * scale)
    weights = np.tril(weights) if causal else weights
    expected = weights / weights.sum(2, keepdims=True) @ v.astype(float)
    # The weights and the result are each rounded to f16, and the values reach about 4.
    np.testing.assert_allclose(out, expected, atol=4 * 2**-10)


def test_attention_with_long_multiplies_has_its_body_only_twice():
    generics = {"E": "bf16", "BM": 128, "BN": 128, "D": 128, "CAUSAL": True}
    block = yardstick.attention.compile(arch="sm_90a", **generics).ir("block")
    assert block.count("combiner=maxf") == 2


@pytest.mark.parametrize(("rows", "size"), [(256, 128), (128, 256)])
def test_attention_tiles_beyond_the_usual_keep_the_fast_path(rows, size):
    generics = {"E": "bf16", "BM": rows, "BN": 128, "D": size, "CAUSAL": False}
    ptx = yardstick.attention.compile(arch="sm_90a", **generics).ptx
    assert "cp.async.bulk.tensor" in ptx
    assert "serialized" not in assemble(ptx, "sm_90a").log


@pytest.mark.gpu
@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("stored", "element", "acc", "tile"),
    [
        (np.float16, "f16", np.float32, (128, 128, 64)),
        (np.float16, "f16", np.float32, (16, 64, 128)),
        (np.float16, "bf16", np.float32, (64, 128, 64)),
        (np.int8, "i8", np.int32, (128, 128, 64)),
        (np.float64, "f64", np.float64, (64, 64, 16)),
    ],
)
def test_a_busy_gpu(arch, stored, element, acc, tile):
    settings = {"E": element, "arch": arch, **tiles(*tile)}
    check(Gpu(), kernels.product, (2048, 2048, 1024), stored, acc, **settings)


@pytest.mark.parametrize("options", [{"warps": 32}, {"resident_ctas": 4}], ids=str)
def test_options_that_starve_wgmma_of_registers_still_assemble(options):
    kernel = yardstick.attention.with_options(**options)
    compiled = kernel.compile(
        arch="sm_90a", E="bf16", BM=64, BN=64, D=64, CAUSAL=False, strided=True
    )
    assert "too few registers for wgmma" in compiled.explain()
    assert compiled.cubin


@pytest.mark.parametrize("depth", [16, 32])
def test_fragments_of_f64_are_read_with_no_bank_conflicts(simulator, depth):
    a, b = (np.arange(64.0 * 64).reshape(64, 64) % n for n in (7, 5))
    c = np.zeros((64, 64))
    report = simulator.run(kernels.product, c, a, b, E="f64", **tiles(64, 64, depth))
    np.testing.assert_array_equal(c, a @ b)
    reads = [each for each in report.traffic if each.opcode.startswith("ld.shared")]
    assert {each.bank_conflicts for each in reads} == {0}
