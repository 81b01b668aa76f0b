import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from end_to_end.language.helpers import ints, kernels_beside
from support import AddressTable
from tilery import KernelError

kernels = kernels_beside(__file__)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_views_of_raw_pointers(backend, dtype):
    z, a, b = np.zeros(32, dtype), np.arange(32, dtype=dtype), np.ones(32, dtype)
    backend.run(kernels.sum_by_pointers, *map(tilery.pointer, (z, a, b)), 30, grid=(8,))
    assert z.tolist() == [*range(1, 31), 0, 0]


def test_a_tensor_through_its_own_address(backend):
    z, x = np.zeros(10, np.float32), np.arange(10, dtype=np.float32)
    backend.run(kernels.through_its_address, z, x)
    assert_array_equal(z, 2 * x)


@pytest.mark.parametrize(("count", "expected"), [(4, [3, 2, 1, 0]), (2, [1, 0, -1, -1])])
def test_gather_through_a_const_pointer(backend, count, expected):
    z = np.zeros(4, np.float32)
    backend.run(kernels.backwards, z, tilery.pointer(np.arange(4, dtype=np.float32)), count)
    assert z.tolist() == expected


def test_a_failed_table_index_follows_no_address(backend):
    z, table = ints(9, 9), AddressTable(ints(1, 2), ints(3, 4))
    with pytest.raises(KernelError, match="axis 0 of `table`"):
        backend.run(kernels.from_a_table, z, table, ints(2))
    assert z.tolist() == [0, 0]


def test_bytes_are_unsigned_in_every_op(backend):
    a, b = x = np.array([[200, 255, 128, 7], [3, 127, 200, 130]], np.uint8)
    z = np.zeros((5, 4), np.uint8)
    backend.run(kernels.unsigned_bytes, z, x)
    assert_array_equal(z, [a // b, a % b, np.maximum(a, b), np.minimum(a, b), a > b])


def test_globals_start_as_declared(backend):
    z = np.zeros(4, np.float32)
    backend.run(kernels.take_tickets, z)
    assert sorted(z) == [-3.0, -1.5, 0.0, 1.5]


def test_nan_in_extremes_and_comparisons(backend):
    z = np.zeros((4, 2), np.float32)
    backend.run(kernels.extremes, z, np.array([np.nan, 2], np.float32))
    assert_array_equal(z, [[1, 2], [np.nan, 2], [1, 1], [1, 0]])


def test_f32_product_keeps_every_bit(backend):
    z = np.eye(16, dtype=np.float32)
    backend.run(kernels.true_f32_product, z, np.full((16, 16), 1 + 2**-12, np.float32))
    assert_array_equal(z, np.full((16, 16), 1.000244140625))


def test_scaled_product_of_fp4(backend):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 16, (16, 32), np.uint8)
    scales = rng.choice([0.5, 1.0, 1.875], (16, 2)).astype(ml_dtypes.float8_e4m3fn)
    z = np.ones((16, 16), np.float32)
    backend.run(kernels.scaled_product, z, codes[:, ::2] | codes[:, 1::2] << 4, scales)
    a = codes.view(ml_dtypes.float4_e2m1fn).astype(float) * scales.astype(float).repeat(16, 1)
    assert_array_equal(z, a @ a.T + 1)


def test_closures_and_functions_as_combiners(backend):
    x = np.random.default_rng(1).permutation(np.arange(32, dtype=np.int32)).reshape(4, 8)
    x = x * (x % 3 - 1)
    z = x.copy()
    backend.run(kernels.combine, z)
    peaks = np.take_along_axis(x, abs(x).argmax(1, keepdims=True), 1)
    latest = np.maximum.accumulate(np.where(x != 0, np.arange(8), 0), 1)
    assert_array_equal(z, peaks * 100 + np.take_along_axis(x, latest, 1) + x.sum(0).max() * 10000)


def test_print_and_assert_keep_their_text(backend, capfd):
    backend.run(kernels.report, ints(1, 255), 0.5, grid=(1,))
    assert capfd.readouterr().out == '{[1, 255]} 100%s "é" 0.500000 200\n{[0001, 00ff]}%\n'
    with pytest.raises(KernelError, match=r"not \{positive\} %d"):
        backend.run(kernels.report, ints(1, 0), 0.5, grid=(1,))
