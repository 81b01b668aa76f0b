"""Blocks that loop over products larger than the registers, as kernels tuned for clusters do."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import tilery
from support import aligned_zeros
from support.bytecode import array, ct, exported, flat, loaded


def multiply(a, b, c):
    for row in range(ct.bid(0), ct.num_tiles(c, 0, (256, 256)), ct.num_blocks(0)):
        acc = ct.zeros((256, 256), ct.float32)
        for k in range(ct.num_tiles(a, 1, (256, 32))):
            lhs = ct.load(a, (row, k), (256, 32), padding_mode=ct.PaddingMode.ZERO)
            acc = ct.mma(lhs, ct.load(b, (k, 0), (32, 256), padding_mode=ct.PaddingMode.ZERO), acc)
        ct.store(c, (row, 0), acc)


@ct.kernel
def persistent(a, b, c):
    multiply(a, b, c)


@ct.kernel
def grouped(lefts, rights, outs):
    for group in range(len(outs)):
        multiply(lefts[group], rights[group], outs[group])


def operands(rows):
    rng = np.random.default_rng(rows)
    a, b = aligned_zeros((rows, 64), np.float16), aligned_zeros((64, 160), np.float16)
    a[:], b[:] = rng.integers(-3, 4, a.shape), rng.integers(-3, 4, b.shape)
    return a, b, aligned_zeros((rows, 160), np.float32)


def test_a_block_is_split_if_its_output_does_not_overlap_itself(simulator):
    fast, (a, b, c) = tilery.from_cutile(persistent), operands(400)
    simulator.run(fast, a, b, c, grid=1)
    np.testing.assert_array_equal(c, a.astype(float) @ b)
    compiled = fast.compile(a, b, c, arch="sm_90a")
    assert "split among 2 thread blocks" in compiled.explain()
    folded = as_strided(c, strides=(64, 4))
    with pytest.raises(tilery.LaunchError, match="the elements of `c` lie apart"):
        compiled(a, b, folded, grid=1)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_parts_take_turns_behind_pointers(simulator, arch):
    halves, floats = (array(dtype, 2, aligned=True) for dtype in (ct.float16, ct.float32))
    kernel, (a, b, c) = loaded(exported(persistent, halves, halves, floats)).entry, operands(400)
    simulator.run(kernel, *flat(a, b, c), grid=1, arch=arch)
    np.testing.assert_array_equal(c, a.astype(float) @ b)


def test_lists_are_apart_only_if_the_launch_finds_so(simulator):
    fast, lists = tilery.from_cutile(grouped), [*map(list, zip(operands(48), operands(272)))]
    simulator.run(fast, *lists, grid=1)
    for a, b, c in zip(*lists):
        np.testing.assert_array_equal(c, a.astype(float) @ b)
    lefts, rights, outs = lists
    with pytest.raises(tilery.CompileError, match="does not fit in registers"):
        fast.compile([lefts[0], outs[0].view(np.float16)], rights, outs, arch="sm_90a")


@ct.kernel(num_ctas=2)
def paired(a, b, c):
    for row in range(ct.bid(0), ct.num_tiles(c, 0, (64, 128)), ct.num_blocks(0)):
        lhs, rhs = ct.load(a, (row, 0), (64, 64)), ct.load(b, (0, 0), (64, 128))
        ct.store(c, (row, 0), ct.mma(lhs, rhs, ct.zeros((64, 128), ct.float32)))


def test_parts_keep_the_rows_that_wgmma_needs(simulator):
    fast, (a, b, c) = tilery.from_cutile(paired), operands(192)
    simulator.run(fast, a, b, c, grid=2)
    np.testing.assert_array_equal(c[:, :128], a.astype(float) @ b[:, :128])
    compiled = fast.compile(a, b, c, arch="sm_90a")
    assert "split among 2 thread blocks" in compiled.explain()
    assert "wgmma.mma_async" in compiled.ptx


@ct.kernel
def chained(q, k, v, out):
    rows, acc = ct.load(q, (ct.bid(0), 0), (256, 64)), ct.zeros((256, 64), ct.float32)
    for step in range(ct.num_tiles(v, 0, (128, 64))):
        scores = ct.mma(rows, ct.load(k, (0, step), (64, 128)), ct.zeros((256, 128), ct.float32))
        acc = ct.mma(scores.astype(ct.float16), ct.load(v, (step, 0), (128, 64)), acc)
    ct.store(out, (ct.bid(0), 0), acc)


def test_two_tall_accumulators_are_split_and_do_not_spill():
    q, k, out = operands(256)
    compiled = tilery.from_cutile(chained).compile(q, k, q, out, arch="sm_90a")
    assert "split among 2 thread blocks" in compiled.explain()
    assert "spills         none" in compiled.explain()
