"""Threads and ordering: faults that tile compilers have shipped, each with its right value."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilery
from support import AddressTable

kernels = tilery.load(Path(__file__).with_name("ordering.rs"))
yardstick = tilery.load(Path(__file__).parents[3] / "examples" / "yardstick.rs")

warp_counts = pytest.mark.parametrize("warps", [1, 4, 8])


def zeros(*shape):
    return np.zeros(shape, np.int32)


@warp_counts
def test_replicas_count_once(backend, warps):
    total, running, counters = zeros(1), zeros(8), zeros(8)
    kernel = kernels.small_tile.with_options(warps=warps)
    backend.run(kernel, total, running, tilery.pointer(counters), np.ones(8, np.int32))
    assert total[0] == 8
    assert_array_equal(running, range(1, 9))
    assert_array_equal(counters, [1] * 8)


@warp_counts
def test_read_back_in_another_layout(backend, warps):
    z = zeros(32, 32)
    backend.run(kernels.read_back_transposed.with_options(warps=warps), z, zeros(32, 32))
    assert_array_equal(z, np.arange(1024).reshape(32, 32).T)


@warp_counts
def test_all_replicas_read_before_any_writes(backend, warps):
    z, x = np.full(1024, 9, np.int32), zeros(1)
    backend.run(kernels.bump_and_broadcast.with_options(warps=warps), z, x)
    assert not z.any() and x[0] == 1


@warp_counts
def test_shared_buffer_is_reused_safely_round_a_loop(backend, warps):
    z = zeros(100)
    backend.run(
        kernels.sum_on_every_trip.with_options(warps=warps), z, np.ones(1024, np.int32), 100
    )
    assert_array_equal(z, 1024 * np.arange(100))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("trips", [0, 1, 2, 3])
def test_fewer_trips_than_stages(backend, trips, arch):
    a, b = np.ones((64, 32 * trips), np.float16), np.ones((32 * trips, 64), np.float16)
    c = np.full((64, 64), -1, np.float16)
    backend.run(yardstick.gemm.with_options(stages=4), c, a, b, BM=64, BN=64, BK=32, arch=arch)
    assert_array_equal(c, np.full_like(c, 32 * trips))


@warp_counts
def test_no_prefetch_past_a_store(backend, warps):
    x = np.zeros(5 * 256, np.float32)
    backend.run(kernels.next_from_previous.with_options(warps=warps), x, x, 4, grid=(1,))
    assert_array_equal(x, np.repeat(range(5), 256))


def test_no_prefetch_of_a_matrix_operand_past_a_store(backend):
    x = np.zeros((5 * 64, 64), np.float16)
    backend.run(kernels.next_from_product, x, np.eye(64, dtype=np.float16), 4, grid=(1,))
    assert_array_equal(x.ravel(), np.repeat(range(5), 64 * 64))


@warp_counts
def test_raw_pointer_into_an_output(backend, warps):
    z = zeros(256)
    backend.run(kernels.pointer_into_output.with_options(warps=warps), z, AddressTable(z), 3)
    assert_array_equal(z, 3 * np.arange(256)[::-1] + 3)


@warp_counts
def test_view_that_overlaps_itself(backend, warps):
    x = zeros(1024 + 3 * 64)
    backend.run(kernels.bump_windows.with_options(warps=warps), tilery.pointer(x), 4, grid=(1,))
    assert_array_equal(x, sum(np.roll(np.arange(x.size) < 1024, 64 * i) for i in range(4)))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("first", [1, 3])
def test_one_loop_reuses_the_shared_memory_of_another(backend, first, arch):
    c = np.zeros((64, 64), np.float32)
    backend.run(kernels.two_loops, c, np.ones((128, 320), np.float16), first, 5, arch=arch)
    assert_array_equal(c, np.full_like(c, 64 * (first + 5)))


def test_output_that_overlaps_an_input_is_refused(backend):
    buffer = np.arange(129, dtype=np.float32)
    with pytest.raises(tilery.LaunchError, match=r"`z`.*`x`"):
        backend.run(yardstick.add, buffer[1:], buffer[:-1], np.ones(128, np.float32), B=128)
    assert_array_equal(buffer, range(129))
