"""What makes a counter-based random number generator fast: no thread repeats another's work."""

import numpy as np
import pytest

import tilery
from support.resizing import EXAMPLES, integers, kernels

dropout = tilery.load(EXAMPLES / "elementwise.rs").dropout


@pytest.mark.parametrize("rounds", [0, 1, 5, 40])
def test_rounds_of_full_products(backend, rounds):
    y = integers(70, np.uint32)
    expected = y.astype(np.uint64)
    for step in range(0, 2 * rounds, 2):
        product = expected * 0xD2511F53
        expected = (product >> 32) ^ (product & 0xFFFFFFFF) ^ step
    backend.run(kernels.stir, y, B=64, ROUNDS=rounds)
    np.testing.assert_array_equal(y, expected)


def test_only_short_loops_are_unrolled():
    short, long = (kernels.stir.compile(B=1024, ROUNDS=n, arch="sm_90a").ptx for n in (5, 40))
    assert short.count("mul.wide.u32") >= 5 * 4 > long.count("mul.wide.u32")
    assert "mul.hi.u32" not in short + long


def test_each_joined_part_is_computed_by_one_thread():
    layouts = [
        line
        for line in dropout.compile(E="f32", B=1024, arch="sm_90a").ir("block").splitlines()
        if line.startswith("#layout")
    ]
    assert layouts
    assert not [line for line in layouts if "[0" in line or " 0" in line]
