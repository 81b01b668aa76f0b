"""Kernels as authors write them, which mix what the tests of each pass keep apart."""

from pathlib import Path

import numpy as np
import pytest

import tilery
from support import Gpu, Interpreter, Simulator
from tilery.compiler import assemble

kernels = tilery.load(Path(__file__).with_name("realistic_kernels.rs"))


@pytest.fixture(
    params=[
        pytest.param((Interpreter, None), id="interpreter"),
        pytest.param((Simulator, "sm_90a"), id="simulator-sm_90a"),
        pytest.param((Simulator, "sm_80"), id="simulator-sm_80"),
        pytest.param((Gpu, None), id="gpu", marks=pytest.mark.gpu),
    ]
)
def run(request):
    backend, arch = request.param
    return lambda kernel, *args, **keywords: backend().run(kernel, *args, arch=arch, **keywords)


def whole(*shape, dtype=np.float16):
    """Small enough to keep every sum exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def normal(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / 2).astype(np.float16)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)


def test_attention_backward(run):
    inputs = normal(4, 128, 64)
    q, k, v, dout = inputs.astype(float)
    p, log_sums = softmax(q @ k.T), np.log(np.exp(q @ k.T).sum(1))
    deltas = (p @ v * dout).sum(1)
    ds = p * (dout @ v.T - deltas[:, None])
    dk, dv, dq = found = np.zeros((3, 128, 64), np.float32)
    statistics = np.float32([log_sums, deltas])
    run(kernels.attention_backward, dk, dv, tilery.pointer(dq), *inputs, *statistics)
    np.testing.assert_allclose(found, [ds.T @ q, p.T @ dout, ds @ k], atol=5e-3)


def test_attention_with_its_values_in_two_parts(run):
    q, k, v = normal(128, 64), normal(512, 64), normal(512, 96)
    k[256:384] *= 0  # On this trip no maximum grows, so every warp skips its rescaling.
    found = np.zeros((128, 96), np.float32)
    run(kernels.two_parts, found[:, :64], found[:, 64:], q, k, v)
    np.testing.assert_allclose(found, softmax(q.astype(float) @ k.astype(float).T) @ v, atol=1e-3)


def test_paged_attention(run):
    q, (k, v) = normal(16, 64), normal(2, 9 * 16, 64)
    table, lengths = np.int32([7, 2, 8, 0, 5, -1, -1, -1]), np.int32([53, 16])
    found = np.zeros((16, 64), np.float32)
    run(kernels.paged_attention, found, q, k, v, table, lengths)
    for out, queries, pages, length in zip(*(np.split(x, 2) for x in (found, q, table)), lengths):
        keys = (16 * pages[:, None] + np.arange(16)).ravel()[:length]
        expected = softmax(queries.astype(float) @ k[keys].T) @ v[keys]
        np.testing.assert_allclose(out, expected, atol=1e-3)


def test_stream_k(run):
    a, b, c = whole(128, 320), whole(320, 128), np.zeros((128, 128), np.float32)
    run(kernels.stream_k, c, tilery.pointer(np.zeros(4, np.int32)), a, b, grid=(3,))
    np.testing.assert_array_equal(c, a.astype(float) @ b)


def test_bitonic_sort(run):
    x, y = normal(40, 16).astype(np.float32), np.zeros((40, 16), np.float32)
    run(kernels.bitonic_sort, y, x)
    np.testing.assert_array_equal(y, np.sort(x))


@pytest.mark.parametrize("depth", [0, 136])
def test_accumulating_onto_the_output(run, depth):
    a, b, c = whole(100, depth), whole(depth, 72), whole(100, 72, dtype=np.float32)
    expected = c + a.astype(float) @ b
    run(kernels.accumulate, c, a, b, M=64, N=64, K=64)
    np.testing.assert_array_equal(c, expected)


def test_a_loaded_accumulator_keeps_its_multiplies_asynchronous():
    ptx = kernels.accumulate.compile(E="f16", M=128, N=128, K=64, arch="sm_90a").ptx
    assert "wgmma.wait_group.sync.aligned 1" in ptx
    assert "serialized" not in assemble(ptx, "sm_90a").log


@pytest.mark.parametrize(
    ("arch", "columns", "depth"), [("sm_80", 256, 128), ("sm_90a", 128, 256), ("sm_120", 128, 256)]
)
def test_rings_leave_room_for_a_widened_operand(simulator, arch, columns, depth):
    a, b, c = whole(128, 512), whole(512, 128, dtype=np.int8), np.zeros((128, 128), np.float32)
    simulator.run(kernels.accumulate, c, a, b, M=128, N=columns, K=depth, arch=arch)
    np.testing.assert_array_equal(c, a.astype(float) @ b)


def test_operands_deeper_than_shared_memory_holds(run):
    a, b, c = whole(16, 4200), whole(4200, 16, dtype=np.int8), np.zeros((16, 16), np.float32)
    run(kernels.accumulate, c, a, b, M=16, N=16, K=4096)
    np.testing.assert_array_equal(c, a.astype(float) @ b)


def test_a_deep_operand_is_not_loaded_again_after_a_store(simulator):
    a, b, c = whole(16, 1024), whole(1024, 64), np.zeros((16, 64), np.float32)
    expected = a.astype(float) @ b
    simulator.run(kernels.consume, a, c, b, arch="sm_120")
    np.testing.assert_array_equal(c, expected)
    assert (a == 7).all()


@pytest.mark.parametrize(("rows", "keys"), [(64, 32), (64, 128), (128, 128)])
def test_wide_attention_fits_in_the_least_shared_memory(simulator, rows, keys):
    attention = tilery.load(Path(__file__).parents[3] / "examples/yardstick.rs").attention
    q, k, v = normal(3, 1, 128, 256)
    found = np.zeros_like(q)
    simulator.run(attention, found, q, k, v, 0.125, BM=rows, BN=keys, CAUSAL=False, arch="sm_86")
    np.testing.assert_allclose(found, softmax(q.astype(float) @ k.mT * 0.125) @ v, atol=1e-3)


def test_a_histogram_that_also_stores_tiles(run):
    x, labels = whole(2, 1024, 8, dtype=np.int32)
    y, counts = np.zeros_like(x), np.zeros(16, np.int32)
    ptx = kernels.copy_and_count.compile(y, counts, x, labels, arch="sm_80").ptx
    assert "red.shared" in ptx
    assert "cp.async.bulk" not in ptx
    run(kernels.copy_and_count, y, counts, x, labels)
    np.testing.assert_array_equal(y, x)
    np.testing.assert_array_equal(counts, np.bincount(labels.ravel() & 15))


def test_a_kernel_that_must_spill_still_uses_every_register():
    compiled = kernels.drop_largest.compile(arch="sm_90a")
    (usage,) = assemble(compiled.ptx, "sm_90a").usage.values()
    assert usage.registers * compiled.launch_manifest.threads == 65536


def test_printing_more_than_shared_memory_holds_is_a_located_error():
    kernel = tilery.loads("""#[cutile::entry()]
    fn show(x: &Tensor<f32, { [-1] }>) {
        cuda_tile_print!("{}", x.load_tile(shape![32768], [0]));
    }""").show
    with pytest.raises(tilery.CompileError) as raised:
        kernel.compile(arch="sm_86").ptx  # noqa: B018
    (diagnostic,) = raised.value.diagnostics
    assert diagnostic.code == "E0812"
    assert "cuda_tile_print" in diagnostic.primary.source_line
