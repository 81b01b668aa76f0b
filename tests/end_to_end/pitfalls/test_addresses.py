"""Addresses and bounds: faults that tile compilers have shipped, each with its right value."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery

SOURCE = Path(__file__).with_name("addresses.rs")
kernels = tilery.load(SOURCE)
yardstick = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")

literal_or_argument = pytest.mark.parametrize("literal", [True, False])


def run_on_huge(backend, kernel, outputs, huge, *scalars):
    """Skips the guarded copy, so that on the host the untouched pages are never committed."""
    tensors = [tilery.asarray(array, device=backend.device) for array in outputs]
    huge = huge if backend.device == "cpu" else tilery.asarray(huge, device=backend.device)
    backend.launch(kernel, [*tensors, huge, *scalars], {}, None)
    return [tensor.numpy() for tensor in tensors]


@literal_or_argument
def test_past_two_to_the_31_elements(backend, literal):
    x = np.zeros((65537, 32768), np.uint8)
    x[-1] = 7
    call = (kernels.read_row_65536,) if literal else (kernels.read_row, 65536)
    (z,) = run_on_huge(backend, call[0], [np.zeros((1, 128), np.uint8)], x, *call[1:])
    assert_array_equal(z, np.full((1, 128), 7))


def test_tile_count_near_the_largest_i32(backend):
    count, last = np.zeros(1, np.int32), np.ones(64, np.uint8)
    backend.run(kernels.count_tiles, count, last, np.broadcast_to(np.uint8(5), 2**31 - 1))
    assert count[0] == 33554432
    assert_array_equal(last, [5] * 63 + [0])


def test_last_tile_of_the_longest_tensor(backend):
    if backend.name == "simulator":
        pytest.skip("the race detector would need 48 GiB to track single bytes")
    x = np.zeros(2**31 - 1, np.uint8)
    x[-63:] = 5
    outputs = [np.zeros(1, np.int32), np.ones(64, np.uint8)]
    count, last = run_on_huge(backend, kernels.count_tiles, outputs, x)
    assert count[0] == 33554432
    assert_array_equal(last, [5] * 63 + [0])


@literal_or_argument
def test_range_facts_end_where_arithmetic_wraps(backend, literal):
    z, x = np.zeros(4, np.float32), np.ones(12, np.float32)
    backend.run(kernels.scaled_and_back, z, x, 2**29, LITERAL=2**29 * literal)
    assert_array_equal(z, [3] * 4)
    line = 1 + next(k for k, text in enumerate(SOURCE.read_text().splitlines()) if "wraps" in text)
    with pytest.raises(tilery.KernelError, match=f"addresses.rs:{line}:"):
        backend.run(kernels.scaled_and_back, z, x, 2**30, LITERAL=2**30 * literal)


@literal_or_argument
def test_check_fails_only_for_an_access_that_happens(backend, literal):
    z, x = np.zeros(4, np.float32), np.ones(12, np.float32)
    backend.run(kernels.sum_first, z, x, 3, LITERAL=3 * literal)
    assert_array_equal(z, [3] * 4)
    with pytest.raises(tilery.LaunchError, match="`x`"):
        backend.run(kernels.sum_first, z, x, 4, LITERAL=4 * literal)


def test_misaligned_view(backend):
    x = np.arange(130, dtype=np.float16).reshape(2, 65)
    z = np.zeros((2, 64), np.float16)
    backend.run(kernels.copy, z, x[:, 1:], M=2, N=64)
    assert_array_equal(z, [np.arange(1, 65), np.arange(66, 130)])


def test_misaligned_matrix_operands(backend):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-2, 3, (64, 65)).astype(np.float16)[:, 1:] for _ in range(2))
    c = np.zeros((64, 64), np.float16)
    backend.run(yardstick.gemm, c, a, b, BM=64, BN=64, BK=32)
    assert_array_equal(c, a @ b)


@literal_or_argument
@pytest.mark.parametrize("size", [8, 1024])
def test_descending_index_is_not_contiguous(backend, size, literal):
    z, x = np.zeros(size, np.float32), np.arange(size, dtype=np.float32)
    kernel = kernels.gather_descending
    backend.run(kernel, z, tilery.pointer(x), size - 1, N=size, LITERAL=literal)
    assert_array_equal(z, x[::-1])


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (lambda x: x.T, [[1, 3], [2, 4]]),
        (lambda x: np.broadcast_to(x[0], (2, 2)), [[1, 2], [1, 2]]),
        (lambda x: np.broadcast_to(x[:, :1], (2, 2)), [[1, 1], [3, 3]]),
    ],
    ids=["transposed", "row stride 0", "column stride 0"],
)
def test_strided_view(backend, view, expected):
    z, x = np.zeros((2, 2), np.int32), np.array([[1, 2], [3, 4]], np.int32)
    backend.run(kernels.copy, z, view(x), M=2, N=2)
    assert_array_equal(z, expected)


@pytest.mark.parametrize(("neg_inf", "expected"), [(True, -1), (False, 0)])
def test_reduction_sees_the_declared_padding(backend, neg_inf, expected):
    z = np.full(1, 9, np.float32)
    backend.run(kernels.padded_max, z, np.array([-3, -1, -2], np.float32), NEG_INF=neg_inf)
    assert z[0] == expected


def test_ragged_edge_masks_stores(backend):
    whole = np.zeros((8, 16), np.float32)
    backend.run(kernels.copy, whole[:5, :11], np.ones((8, 16), np.float32), M=4, N=8)
    assert whole[:5, :11].all() and whole.sum() == 55


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("size", [16, 64])
def test_matmul_counts_every_k(backend, dtype, size):
    c, a, b = np.zeros((size, size), dtype), np.ones((size, 24), dtype), np.ones((24, size), dtype)
    backend.run(yardstick.gemm, c, a, b, BM=size, BN=size, BK=16)
    assert_array_equal(c, np.full_like(c, 24))
