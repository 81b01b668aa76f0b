"""Tiles larger than the registers. Most tests lower `chunk`, so that small tensors will do."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tilery
from support.resizing import EXAMPLES, explained, integers, kernels, softmax, yardstick
from tilery.compiler import assemble

layer_norm = tilery.load(EXAMPLES / "layer_norm.rs")


def chunked(kernel):
    return kernel.with_options(chunk=256)


def test_add_with_a_tile_beyond_the_tensor(backend):
    x, y, z = (integers(9001, np.float32, seed) for seed in range(3))
    backend.run(yardstick.add, z, x, y, B=65536)
    np.testing.assert_array_equal(z, x + y)


def test_transpose_in_parts(backend):
    x, y = integers((70, 131), np.float32), np.zeros((131, 70), np.float32)
    backend.run(chunked(yardstick.transpose), y, x, BM=64, BN=128)
    np.testing.assert_array_equal(y, x.T)


def test_matrix_product_in_parts(backend):
    a, b = integers((70, 40), np.float32), integers((40, 50), np.float32)
    c = np.zeros((70, 50), np.float32)
    gemm = yardstick.gemm.with_options(chunk=1024)
    backend.run(gemm, c, a, b, BM=64, BN=64, BK=8)
    np.testing.assert_array_equal(c, a @ b)
    assert "among 4 thread blocks" in explained(gemm, c, a, b, BM=64, BN=64, BK=8)


def test_softmax_of_a_vocabulary(backend):
    x, y = integers((1, 50257), np.float32), np.zeros((1, 50257), np.float32)
    backend.run(yardstick.softmax, y, x, BM=1, BN=65536)
    np.testing.assert_allclose(y, softmax(x), rtol=2e-6)


@pytest.mark.parametrize(("width", "order"), [(1, "C"), (700, "C"), (2048, "C"), (300, "F")])
def test_softmax_of_several_rows(backend, width, order):
    x = np.asarray(-integers((5, width), np.float32), order=order)
    y = np.zeros(x.shape, np.float32)
    backend.run(chunked(yardstick.softmax), y, x, BM=4, BN=2048)
    np.testing.assert_allclose(y, softmax(x), rtol=2e-6)


def test_layer_norm_with_three_outputs(backend):
    x, gain, bias = (integers(shape, np.float32) for shape in ((3, 900), 900, 900))
    y, mean, rstd = np.zeros_like(x), np.zeros(3, np.float32), np.zeros(3, np.float32)
    backend.run(chunked(layer_norm.forward), y, mean, rstd, x, gain, bias, 0.0, BM=2, BN=1024)
    np.testing.assert_allclose(mean, x.mean(1), rtol=1e-6)
    np.testing.assert_allclose(rstd, 1 / x.std(1), rtol=1e-6)
    np.testing.assert_allclose(y, (x - mean[:, None]) * rstd[:, None] * gain + bias, atol=1e-5)


@pytest.mark.parametrize("back", [False, True])
def test_a_scan_carries_from_chunk_to_chunk(backend, back):
    x, y = integers((2, 1500)), np.zeros((2, 1500), np.int32)
    backend.run(chunked(kernels.running_sums), y, x, N=2048, BACK=back)
    step = -1 if back else 1
    np.testing.assert_array_equal(y, x[:, ::step].cumsum(1)[:, ::step])


@pytest.mark.parametrize("size", [0, 256, 700, 3900])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_skipped_chunks_still_count_their_padding(backend, dtype, size):
    x, y = integers(size, dtype), np.zeros(1, dtype)
    backend.run(chunked(kernels.padded_sum), y, x, N=4096)
    assert y[0] == x.sum() + 4096


def test_a_long_sum_of_16_bit_floats_does_not_stall(simulator):
    x, y = np.ones(16384, bfloat16), np.zeros(1, bfloat16)
    simulator.run(kernels.padded_sum.with_options(chunk=32), y, x, N=16384)
    assert y[0] == 32768


@pytest.mark.parametrize("biased", [False, True])
def test_a_row_updated_in_place_after_a_branch(backend, biased):
    y, bias = integers((2, 1000)), integers(1000, seed=1)
    row = y + bias * biased
    backend.run(chunked(kernels.level), y, bias, biased, N=1024)
    np.testing.assert_array_equal(y, row - row.max(1, keepdims=True))
    assert "4 chunks of 1x256" in explained(chunked(kernels.level), y, bias, biased, N=1024)


def test_a_tile_that_overwrites_its_own_source_stays_whole(backend):
    y = integers((32, 32), np.float32)
    expected = y.T.copy()
    backend.run(chunked(kernels.flip_in_place), y, N=32)
    np.testing.assert_array_equal(y, expected)
    assert "still to be read" in explained(chunked(kernels.flip_in_place), N=32)


@pytest.mark.parametrize("shift", [0, 9000])
def test_raw_pointers_may_coincide_or_lie_apart(backend, shift):
    memory = integers(18000, np.float32)
    expected = memory.copy()
    expected[shift : shift + 9000] = 2 * memory[:9000]
    pointers = tilery.pointer(memory[shift:]), tilery.pointer(memory)
    backend.run(kernels.double_raw, *pointers, 9000, B=1 << 18, grid=(1,))
    np.testing.assert_array_equal(memory, expected)


def test_raw_views_that_overlap_otherwise_are_refused_at_launch(simulator):
    memory = integers(18000, np.float32)
    pointers = tilery.pointer(memory[8996:]), tilery.pointer(memory)
    with pytest.raises(tilery.LaunchError, match="views that do not overlap"):
        simulator.run(kernels.double_raw, *pointers, 9000, B=1 << 18, grid=(1,))
    np.testing.assert_array_equal(memory, integers(18000, np.float32))


def test_a_sort_stays_whole_since_each_chunk_would_repeat_all_its_steps():
    (kernel,) = tilery.loads("""
    #[cutile::entry]
    fn sorted(y: &mut Tensor<i32, { [256] }>, x: &Tensor<i32, { [-1] }>) {
        y.store(sort(load_tile_like(x, y), 0));
    }""")
    assert "repeat too much" in explained(kernel.with_options(chunk=64))


def test_what_can_be_neither_held_nor_stripped_is_a_located_error():
    with pytest.raises(tilery.CompileError, match=r"(?s)E0810.*resizing\.rs:\d+"):
        explained(kernels.flip_in_place, N=4096)


@pytest.mark.parametrize(
    ("kernel", "generics"),
    [
        (yardstick.add, {"E": "f32", "B": 1 << 24}),
        (yardstick.transpose, {"E": "f32", "BM": 4096, "BN": 4096}),
        (yardstick.softmax, {"E": "bf16", "BM": 1, "BN": 1 << 24}),
        (layer_norm.forward, {"E": "f32", "BM": 8, "BN": 131072}),
    ],
)
def test_the_largest_tiles_give_short_code_that_does_not_spill(kernel, generics):
    ptx = kernel.compile(arch="sm_90a", **generics).ptx
    (usage,) = assemble(ptx, "sm_90a").usage.values()
    assert usage.spill_bytes == 0
    assert len(ptx.splitlines()) < 5000


@pytest.mark.parametrize("chunk", [0, 1, 100, 65536, (4, 4)])
def test_a_bad_chunk_is_refused(chunk):
    with pytest.raises(tilery.CompileError, match="`chunk` is"):
        explained(yardstick.add.with_options(chunk=chunk), E="f32", B=4)
