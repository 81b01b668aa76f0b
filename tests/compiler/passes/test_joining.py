"""Joining the blocks of a matrix kernel in pairs."""

from pathlib import Path

import numpy as np
import pytest

import tilery

kernels = tilery.load(Path(__file__).with_name("joining.rs"))
TILE = {"BM": 64, "BN": 32}


def operands(m, n, k=96):
    rng = np.random.default_rng(m)
    a, b, bias = (rng.integers(-3, 4, s).astype(np.float16) for s in ((m, k), (k, n), (1, n)))
    expected = a.astype(np.float32) @ b.astype(np.float32) + bias
    return np.full((m, n), -1, np.float32), a, b, bias, expected


def explained(kernel, *arguments, **generics):
    return str(kernel.compile(*arguments, arch="sm_90a", **generics).explain())


@pytest.mark.parametrize(("pack", "axis"), [((2, 1), "x"), ((2, 2), "y")])
def test_a_pair_gives_the_results_of_its_blocks(backend, pack, axis):
    *arguments, expected = operands(150, 72)
    kernel = kernels.biased.with_options(pack=pack)
    assert f"2 along {axis}" in explained(kernel, *arguments, **TILE, NORMALISE=False)
    backend.run(kernel, *arguments, **TILE, NORMALISE=False)
    np.testing.assert_array_equal(arguments[0], expected)


def test_the_surplus_half_of_a_pair_stores_nothing(backend):
    c, *inputs, expected = operands(64, 128)
    kernel, prefix = (
        kernels.biased.with_options(pack=(1, 2)),
        tilery.partition(c, (64, 32)).prefix(),
    )
    backend.run(kernel, prefix, *inputs, grid=(1, 3), NORMALISE=False)
    np.testing.assert_array_equal(c[:, :96], expected[:, :96])
    assert (c[:, 96:] == -1).all()


def test_blocks_are_not_joined_along_a_reduction():
    kernel = kernels.biased.with_options(pack=(1, 2))
    text = explained(kernel, *operands(64, 64)[:-1], **TILE, NORMALISE=True)
    assert "not joined along y: it mixes the elements of neighbouring blocks" in text


@pytest.mark.parametrize(("size", "is_joined"), [(1024, False), (2048, True)])
def test_a_launch_joins_blocks_only_on_a_large_grid(size, is_joined):
    shapes = (("f32", (size, size)), ("f16", (size, 64)), ("f16", (64, size)), ("f16", (1, size)))
    specs = (tilery.spec(element, shape) for element, shape in shapes)
    text = explained(kernels.biased, *specs, BM=128, BN=128, NORMALISE=False)
    assert ("2 along y" in text) == is_joined
    assert text.count("fetched ahead by TMA") == 2
    assert "stored by TMA" in text
