"""Small blocks, many to a thread block, on grids that the packing does not divide."""

import numpy as np
import pytest

import tilery
from support.resizing import (
    EXAMPLES,
    explained,
    integers,
    kernels,
    softmax,
    wide_accesses,
    yardstick,
)

indexing = tilery.load(EXAMPLES / "indexing.rs")


@pytest.mark.parametrize(("size", "tile"), [(1, 4), (2051, 4), (1100, 32), (1030, 1)])
def test_add(backend, size, tile):
    x, y, z = (integers(size, np.float32, seed) for seed in range(3))
    backend.run(yardstick.add, z, x, y, B=tile)
    np.testing.assert_array_equal(z, x + y)


def test_a_prefix_leaves_the_rest_of_the_output_alone(backend):
    x, z = integers(100, np.float32), np.zeros(100, np.float32)
    backend.run(yardstick.add, tilery.partition(z, [4]).prefix(), x, x, grid=(5,))
    np.testing.assert_array_equal(z, np.where(np.arange(100) < 20, x + x, 0))


def test_surplus_blocks_do_not_touch_a_view_that_is_longer_than_its_memory(backend):
    x, y = integers(12, np.float32), np.zeros(12, np.float32)
    backend.run(kernels.double_raw, tilery.pointer(y), tilery.pointer(x), 2**31 - 1, B=4, grid=(3,))
    np.testing.assert_array_equal(y, 2 * x)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("rows", "columns"), [(1, 4), (2, 1), (4, 4)])
def test_blocks_keep_their_ids_on_two_axes(backend, rows, columns, order):
    y = np.ones((37, 70), np.int32, order)
    backend.run(kernels.bump, y, M=rows, N=columns)
    row, column = np.indices(y.shape)
    np.testing.assert_array_equal(y, 1 + 100 * (row // rows) + column // columns)


@pytest.mark.parametrize(
    ("width", "tile", "order"), [(16, 16, "C"), (100, 128, "C"), (27, 32, "F")]
)
def test_softmax_of_single_rows(backend, width, tile, order):
    x = np.asarray(integers((67, width), np.float32), order=order)
    y = np.zeros(x.shape, np.float32)
    backend.run(yardstick.softmax, y, x, BM=1, BN=tile)
    np.testing.assert_allclose(y, softmax(x), rtol=2e-6)


def test_gather_by_a_loaded_row(backend):
    table, ids = integers((9, 20), np.float32), integers(75)
    y = np.zeros((75, 20), np.float32)
    backend.run(indexing.embedding, y, table, ids, BN=16)
    np.testing.assert_array_equal(y, table[ids])
    ids[-1] = 9
    with pytest.raises(tilery.KernelError, match="out of range"):
        backend.run(indexing.embedding, y, table, ids, BN=16)


def test_surplus_blocks_fail_no_check(backend):
    y = integers(20)
    backend.run(kernels.below, y, 5, B=4)
    np.testing.assert_array_equal(y, np.arange(20) // 4)
    with pytest.raises(tilery.KernelError, match="not positive"):
        backend.run(kernels.below, y, 5, B=4)


def test_blocks_that_leave_early_do_nothing(backend):
    x, y = integers(100), np.ones(90, np.int32)
    backend.run(kernels.even_blocks, y, x, 2, B=4)
    np.testing.assert_array_equal(y, 1 + (np.arange(90) // 4 % 2 == 0) * (x[:90] + x[4:94]))
    assert "along x" in explained(kernels.even_blocks, y, x, 2, B=4)


def test_histogram(backend):
    values, counts = integers(1001), np.zeros(8, np.int32)
    backend.run(indexing.histogram, tilery.pointer(counts), values, 8, B=8, grid=(100,))
    np.testing.assert_array_equal(counts, np.bincount(values[:800])[:8])


def test_updates_of_one_address_are_merged(backend):
    x, total = integers(3000), np.array([7], np.int32)
    backend.run(kernels.total, tilery.pointer(total), x, B=4, grid=(700,))
    assert total[0] == 7 + x[:2800].sum()


@pytest.mark.parametrize(
    ("kernel", "generics", "accesses"),
    [
        (yardstick.add, {"E": "f32", "B": 4}, (2, 1)),
        (yardstick.add, {"E": "bf16", "B": 4}, (2, 1)),
        (kernels.double_raw, {"B": 4}, (1, 1)),
        (yardstick.softmax, {"E": "f32", "BM": 1, "BN": 16}, (1, 1)),
    ],
)
def test_packed_accesses_are_128_bits_wide(kernel, generics, accesses):
    ptx = kernel.compile(arch="sm_90a", **generics).ptx
    assert all(np.greater_equal(wide_accesses(ptx), accesses))
    assert ".shared" not in ptx


def test_a_packed_gather_reads_whole_sectors(simulator):
    table, ids = integers((9, 64), np.float32), integers(64)
    y = np.zeros((64, 64), np.float32)
    assert wide_accesses(indexing.embedding.compile(y, table, ids, BN=64).ptx)[0] >= 1
    report = simulator.run(indexing.embedding, y, table, ids, BN=64)
    assert report.ctas <= 4


@pytest.mark.parametrize(
    ("kernel", "generics", "said"),
    [
        (yardstick.add, {"E": "f32", "B": 4}, "runs 256 blocks: 256 along x"),
        (yardstick.add, {"E": "f32", "B": 1024}, "already moves 4096 bytes"),
        (yardstick.add.with_options(pack=1), {"E": "f32", "B": 4}, "not packed, as asked"),
        (yardstick.add.with_options(pack=8), {"E": "f32", "B": 4}, "8 blocks: 8 along x"),
        (yardstick.rms_norm, {"E": "f32", "BM": 1, "BN": 16}, "128 blocks: 128 along x"),
    ],
)
def test_the_choice_is_explained(kernel, generics, said):
    assert said in explained(kernel, **generics)


@pytest.mark.parametrize(
    ("columns", "tile", "said"),
    [
        (4096, (1, 4), "32 along x and 8 along y"),
        (4, (1, 4), "128 along x and 2 along y"),
        (3, (1, 1), "128 along x and 8 along y"),
        (4096, (512, 2), "8 blocks: 8 along y"),
        (2, (512, 2), "already moves 4096 bytes"),
    ],
)
def test_rows_are_joined_as_far_as_they_are_known_to_go(columns, tile, said):
    y = tilery.spec("i32", (4096, columns))
    assert said in explained(kernels.bump, y, M=tile[0], N=tile[1])


def test_an_axis_that_is_scanned_is_taken_to_be_one_block_long():
    x, y = tilery.spec("f32", (64, 16), strides=(1, 64)), tilery.spec("f32", (64, 16))
    assert "along y" not in explained(kernels.running_sums, y, x, N=16, BACK=False)


def test_long_rows_of_a_transposed_tensor_are_packed_to_fill_sectors():
    x, y = tilery.spec("f32", (64, 1024), strides=(1, 64)), tilery.spec("f32", (64, 1024))
    assert "8 blocks: 8 along x" in explained(yardstick.softmax, y, x, BM=1, BN=1024)


@pytest.mark.parametrize("factors", [3, 0, (1, 1, 1, 1), 1 << 17])
def test_bad_factors_are_refused(factors):
    with pytest.raises(tilery.CompileError, match="`pack` is"):
        explained(yardstick.add.with_options(pack=factors), E="f32", B=4)
