"""Backends hand a kernel the same views that the test made, and notice what it writes elsewhere."""

import ctypes

import numpy as np
import pytest

import tilery
from support import AddressTable, Backend


class Host(Backend):
    """Runs a Python function in a kernel's place."""

    def launch(self, kernel, args, keywords, arch):
        return kernel(*(getattr(argument, "array", argument) for argument in args))


def poke(offset):
    def kernel(tensor):
        ctypes.c_uint8.from_address(tensor.address + offset).value = 99

    return kernel


def test_strides_alignment_and_overlap_are_kept():
    base = np.arange(120, dtype=np.int16).reshape(10, 12)
    first, second = base[1:, 1::2].T, base[::-1]

    def kernel(a, b):
        assert (a.strides, b.strides) == ((2, 12), (-12, 1))
        assert a.address % 64 == first.ctypes.data % 64
        assert b.address - a.address == second.ctypes.data - first.ctypes.data
        a.host_view()[0, 0] = -1
        return b.host_view()[8, 1]

    assert Host().run(kernel, tilery.partition(first, [2, 2]), second) == -1
    assert base[1, 1] == -1


@pytest.mark.parametrize("offset", [-1, 1, 7], ids=["before", "between", "after"])
def test_a_stray_write_fails(offset):
    with pytest.raises(AssertionError, match=f"at byte {offset} from"):
        Host().run(poke(offset), np.zeros(8, np.uint8)[::2])


def test_writing_a_read_only_array_fails():
    with pytest.raises(AssertionError, match="outside its arrays"):
        Host().run(poke(0), np.frombuffer(bytes(4), np.uint8))


def test_an_address_table_leads_to_the_staged_arrays():
    first, second = np.zeros(4, np.uint8), np.zeros(4, np.uint8)

    def kernel(table):
        ctypes.c_uint8.from_address(int(table.numpy()[1]) + 2).value = 5

    Host().run(kernel, AddressTable(first, second))
    assert (first.tolist(), second.tolist()) == ([0, 0, 0, 0], [0, 0, 5, 0])
