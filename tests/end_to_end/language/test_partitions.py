import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from end_to_end.language.helpers import ints, kernels_beside
from tilery import CompileError, KernelError, LaunchError

kernels = kernels_beside(__file__)


def counting(*shape, dtype=np.int32):
    return np.arange(np.prod(shape), dtype=dtype).reshape(shape)


def test_mutable_partition_has_local_indices_and_ragged_edges(backend):
    z = np.zeros((3, 10), np.int32)
    backend.run(kernels.number_tiles, z, 0, S=(2, 8))
    i, j = np.indices(z.shape)
    assert_array_equal(z, 1000 * (i // 2) + 100 * (j // 8) + 10 * (i % 2) + j % 8 // 4)


@pytest.mark.parametrize("indices", [(2, 1), (0, -1)])
def test_a_failed_local_index_misses_the_neighbouring_block(backend, indices):
    z = np.zeros(8, np.int32)
    with pytest.raises(KernelError, match="axis 0 of `z`"):
        backend.run(kernels.store_at, z, ints(*indices))
    assert z.tolist() == ([0] * 6 + [1, 1] if indices[0] else [1, 1] + [0] * 6)


def test_permuted_partition(backend):
    x, z = counting(7, 3, 5), np.zeros((5, 7, 3), np.int32)
    backend.run(kernels.permuted, z, x)
    assert_array_equal(z, x.transpose(2, 0, 1))


def test_an_output_has_one_tile_along_axes_past_the_grid(backend):
    x = counting(2, 3, 3, 7)
    z = np.zeros_like(x)
    backend.run(kernels.rank_four, z, x)
    assert_array_equal(z, x + 7)


@pytest.mark.parametrize("band", [1, 2, 8])
def test_mapped_indices_go_in_bands(backend, band):
    z = np.full((2, 5, 6), -1, np.int32)
    backend.run(kernels.walk, tilery.partition(z, [1, 1, 2]).map([1, band, 1], 4))
    order = sorted(np.ndindex(2, 5, 3), key=lambda at: (at[0], at[1] // band, at[2], at[1]))
    assert [z[plane, row, 2 * column] for plane, row, column in order] == list(range(30))


def owned(array):
    return tilery.partition(array, [1, 4]).map([1, 0], 2)


def test_owned_axis_with_bounds_needs_no_check_in_the_kernel(backend):
    x = counting(5, 12, dtype=np.float32)
    z, copy = np.zeros_like(x), np.zeros_like(x)
    backend.run(kernels.owned_rows, owned(z), owned(copy), x)
    assert_array_equal(z, x.reshape(5, 3, 4).cumsum(1).reshape(5, 12))
    assert_array_equal(copy, x)
    with pytest.raises(LaunchError, match="bound on axis 0"):
        backend.run(kernels.owned_rows, owned(z), owned(copy), x[:4])
    with pytest.raises(LaunchError, match="`z` and `copy` differ"):
        backend.run(kernels.owned_rows, owned(z), owned(copy[:, :8]), x)


def test_mapped_range(backend):
    z, expected = np.zeros((5, 6), np.int32), np.zeros((5, 6), np.int32)
    mapped = tilery.partition(z, [1, 2]).map([2, 1], 4)
    backend.run(kernels.some_rows, mapped, 1, 3)
    expected[1:4, 2:] = [[11, 11, 12, 12], [21, 21, 22, 22], [31, 31, 32, 32]]
    assert_array_equal(z, expected)
    for start, count in [(3, 3), (-1, 1), (0, -1), (6, 0)]:
        with pytest.raises((LaunchError, KernelError), match="range on axis 0"):
            backend.run(kernels.some_rows, mapped, start, count)
        assert_array_equal(z, expected)


def test_a_bounded_partition_must_be_proved():
    with pytest.raises(CompileError, match="E0702"):
        kernels.unproved.compile(arch="sm_90a").ir("tile")


@pytest.mark.parametrize(("sizes", "broken"), [((8, 4), "== dim"), ((6, 6), "% 4 == 0")])
def test_preconditions_are_tested_at_launch(backend, sizes, broken):
    with pytest.raises(LaunchError, match=f"precondition .*{broken}"):
        backend.run(kernels.with_preconditions, *(np.ones(size, np.int32) for size in sizes))


def test_unchecked_accesses_drop_the_check_but_stay_in_bounds(backend):
    z = ints(9, 9, 9, 9)
    backend.run(kernels.unchecked, z, ints(1, 2))
    assert z.tolist() == [1, 2, 0, 0]


def test_strided_view(backend):
    x, z = counting(6, 2, dtype=np.float32), np.zeros((4, 8), np.float32)
    backend.run(kernels.windows, z, x)
    padded = np.pad(x.T, 4, constant_values=-np.inf)[4:, 4:]
    expected = np.block([[padded[i : i + 2, 3 * j : 3 * j + 4] for j in (0, 1)] for i in (0, 1)])
    assert_array_equal(z, expected)


def test_gathering_view(backend):
    x, z = counting(5, 3) + 1, np.full((4, 4), -1, np.int32)
    backend.run(kernels.rows_at, z, x, ints(4, -1, 0, 5))
    assert z.tolist() == [[13, 14, 15, 0], [0] * 4, [1, 2, 3, 0], [0] * 4]


def test_atomic_view(backend):
    z = np.zeros(6, np.int32)
    backend.run(kernels.add_into, tilery.partition(z, [2]))
    assert z.tolist() == [0, 3, 6, 9, 0, 3]


@pytest.mark.parametrize("shape", [(2, 3, 3, 5, 7), (1, 2, 4, 2, 4), (1, 1, 1, 1, 9)])
def test_an_output_is_tiled_on_any_axis(backend, shape):
    x, counts = counting(*shape), -(-np.array(shape) // (1, 2, 2, 2, 4))
    z, ids = np.zeros_like(x), np.full(counts, -1, np.int32)
    backend.run(kernels.five_axes, z, ids, x)
    assert_array_equal(z, x + 1)
    assert_array_equal(ids.ravel(), np.arange(ids.size))


def test_outputs_agree_on_each_axis_past_the_third(backend):
    x, ids = counting(1, 2, 2, 4, 12), np.zeros((1, 1, 1, 3, 2), np.int32)
    with pytest.raises(LaunchError, match="`ids` and `z` need as many tiles on axis 3"):
        backend.run(kernels.five_axes, np.zeros_like(x), ids, x)


def test_extra_axes_are_in_the_manifest_only_where_needed():
    def compiled(last):
        x, ids = counting(1, 2, 2, 2, 4 * last), counting(1, 1, 1, 1, last)
        return kernels.five_axes.compile(x.copy(), ids, x, arch="sm_90a"), (x.copy(), ids, x)

    (narrow, _), (wide, arguments) = compiled(1), compiled(2)
    assert wide.manifest["version"] == 2 and wide.manifest["signature"]["extra_axes"]
    assert "extra_axes" not in narrow.manifest["signature"]
    with pytest.raises(LaunchError, match="only three axes; compile it for arguments like these"):
        narrow(*arguments)


def test_a_shared_output_leaves_every_axis_free(backend):
    z, counts = np.zeros((2, 3, 4), np.int32), np.zeros(4, np.int32)
    backend.run(kernels.count_blocks, z, counts)
    assert (z == np.arange(4)).all() and counts.tolist() == [6] * 4


def test_a_shared_output_leaves_them_free_with_no_examples_too():
    manifest = kernels.count_blocks.compile(arch="sm_90a").manifest
    assert manifest["signature"]["extra_axes"] and manifest["version"] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.uint32])
def test_aggregation(backend, dtype):
    x = (counting(3, 8, dtype=np.uint32) * 7 % 11).astype(dtype)
    sums, tops, bits = np.ones(7, dtype), np.full(5, 2**31, np.uint32), np.zeros(6, np.uint32)
    tops[1:] = 0
    backend.run(kernels.aggregate, sums, tops, bits, x, grid=(3, 2))
    assert_array_equal(sums, 1 + x.sum(0)[:7])
    assert_array_equal(tops, [2**31, *x.max(0)[1:5]])
    assert_array_equal(bits, np.roll(np.bitwise_or.reduce(x.astype(np.uint32)), 4)[:6])
    with pytest.raises((LaunchError, KernelError), match="tile index out of range"):
        backend.run(kernels.aggregate, sums, tops, bits, x, grid=(3, 3))


def test_the_address_of_a_block_s_own_tile(backend):
    z = np.zeros((8, 4), np.int32).T
    backend.run(kernels.own_address, z)
    assert z[::2, ::4].tolist() == [[1, 2], [11, 12]] and np.count_nonzero(z) == 4


def test_a_check_without_an_access(backend):
    z, x = np.zeros(4, np.int32), counting(5)
    backend.run(kernels.checks_alone, z, x, ints(2, 1))
    assert z.tolist() == [4, 0, 4, 0]
    for at, name in ((ints(3, 1), "x"), (ints(2, 2), "z")):
        with pytest.raises(KernelError, match=f"axis 0 of `{name}`"):
            backend.run(kernels.checks_alone, z, x, at)


def test_a_bounded_check_without_an_access(backend):
    z, x = counting(3, 1), counting(3, 1)
    backend.run(kernels.bounded_checks_alone, z, x, 1, 1, grid=(1,))
    assert z[0, 0] == 7
    for indices, name in (((2, 1), "x"), ((1, 2), "z")):
        with pytest.raises(LaunchError, match=f"axis 0 of `{name}`"):
            backend.run(kernels.bounded_checks_alone, z, x, *indices, grid=(1,))
