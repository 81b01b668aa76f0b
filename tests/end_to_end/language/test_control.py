import numpy as np
import pytest
from numpy.testing import assert_array_equal

from end_to_end.language.helpers import ints, kernels_beside
from tilery import KernelError, LaunchError

kernels = kernels_beside(__file__)
MAX = 2**31 - 1


def outputs(backend, kernel, blocks, *args, **generics):
    z = np.zeros(blocks, np.int32)
    backend.run(kernel, z, *args, **generics)
    return z.tolist()


@pytest.mark.parametrize(("flag", "bumps"), [(False, 0), (True, 2)])
def test_logical_operators_skip_their_right_side(backend, flag, bumps):
    assert outputs(backend, kernels.short_circuit, 1, flag) == [bumps]


def test_early_return(backend):
    assert outputs(backend, kernels.early_return, 4) == [1, 1, 0, 0]


def test_return_inside_an_argument_skips_the_call(backend):
    z = ints(-1, -1, -1)
    backend.run(kernels.return_inside_an_argument, z)
    assert z.tolist() == [7, -1, 7]


def test_return_from_nested_loops_of_a_callee(backend):
    assert outputs(backend, kernels.return_from_nested_loops, 4) == [502, 1101, 403, 1301]


def test_loop_yields_a_value(backend):
    assert outputs(backend, kernels.collatz, 7) == [0, 1, 7, 2, 5, 8, 16]


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize(
    ("kind", "ranges"),
    [
        ("i32", [(0, 9, 3), (5, 5, 1), (3, -3, 1), (MAX - 2, MAX, 1), (-MAX, MAX, 2**30)]),
        ("u8", [(0, 255, 1), (100, 255, 100), (200, 100, 1)]),
        ("i64", [(2**40, 2**40 + 6, 2)]),
    ],
)
def test_ranges_never_wrap(backend, kind, ranges, inclusive):
    for start, stop, step in ranges:
        found = outputs(
            backend, kernels.count_trips, 1, start, stop, step, I=kind, INCLUSIVE=inclusive
        )
        assert found == [len(range(start, stop + inclusive, step))]


@pytest.mark.parametrize(
    ("kind", "ranges"),
    [
        ("i32", [(0, 8, 3), (5, 5, 1), (3, -3, 2), (MAX - 5, MAX, 2), (-MAX - 1, -MAX + 4, 4)]),
        ("u8", [(0, 0, 1), (0, 7, 2), (248, 255, 200)]),
    ],
)
def test_reversed_ranges(backend, kind, ranges):
    for start, stop, step in ranges:
        z = np.zeros(4, np.int64)
        backend.run(kernels.backwards, z, start, stop, step, I=kind)
        short, whole = range(1, stop - start + 1), range(1, stop - start + 2)
        walks = short[::-1], whole[::step][::-1], short[::-step], whole[::-step][::-1]
        assert z.tolist() == [int("".join(map(str, walk)) or 0) for walk in walks]


def test_tiles_in_reverse(backend):
    assert outputs(backend, kernels.last_tile_first, 2, ints(1, 2, 3, 4, 5)) == [531, 42]


@pytest.mark.parametrize("step", [0, -1])
def test_a_step_must_be_positive(backend, step):
    with pytest.raises((LaunchError, KernelError), match="step of a loop"):
        outputs(backend, kernels.count_trips, 1, 0, 4, step, I="i32", INCLUSIVE=False)


@pytest.mark.parametrize(("limit", "used"), [(20.0, [0, 2]), (1e9, [0, 2, 3, 4])])
def test_tiles_pass_through_break_and_continue(backend, limit, used):
    z, x = np.zeros(8, np.float32), np.arange(40, dtype=np.float32)
    backend.run(kernels.tiles_leave_a_loop, z, x, limit)
    assert_array_equal(z, x.reshape(5, 8)[used].sum(0))


def test_a_branch_may_choose_a_tensor(backend):
    assert outputs(backend, kernels.choose_a_tensor, 4, ints(1, 2), ints(5, 6, 7, 8)) == [
        1,
        2,
        7,
        8,
    ]


@pytest.mark.parametrize(("size", "expected"), [(8, 28), (1, -1)])
def test_code_that_a_constant_rules_out_is_not_checked(backend, size, expected):
    assert outputs(backend, kernels.only_the_live_arm, 1, N=size) == [expected]


def test_arrays_take_run_time_indices(backend):
    assert outputs(backend, kernels.arrays, 1, 3) == [632]
    with pytest.raises((LaunchError, KernelError), match="array index out of range"):
        outputs(backend, kernels.arrays, 1, 4)


def test_a_loop_too_long_to_count_is_refused(backend):
    assert outputs(backend, kernels.triangle, 1, 4) == [10]
    with pytest.raises((LaunchError, KernelError), match="trips"):
        outputs(backend, kernels.triangle, 1, MAX)
