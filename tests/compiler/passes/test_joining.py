"""Joining the blocks of a matrix kernel in pairs."""

import re
from pathlib import Path

import numpy as np
import pytest

import tilery
from support.backends import Simulator
from tilery.dialect.contract.demands import Product
from tilery.runtime.resizing import resizing_for

kernels = tilery.load(Path(__file__).with_name("joining.rs"))
gemm = tilery.load(Path(__file__).parents[3] / "examples" / "matmul.rs").gemm_transposed
PLAIN = {"arch": "sm_90a", "NORMALISE": False}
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


@pytest.mark.parametrize(("stated", "columns"), [(32, 48), (128, 80)])
def test_a_block_makes_any_number_of_columns(backend, stated, columns):
    *arguments, expected = operands(70, 200)
    kernel, generics = kernels.biased.with_options(columns=columns), {"BM": 64, "BN": stated}
    assert f"m64n{columns}k16" in kernel.compile(*arguments, **generics, **PLAIN).ptx
    backend.run(kernel, *arguments, **generics, NORMALISE=False)
    np.testing.assert_array_equal(arguments[0], expected)


@pytest.mark.parametrize(("stated", "rows"), [(32, 48), (128, 80)])
def test_a_block_makes_any_number_of_rows(backend, stated, rows):
    *arguments, expected = operands(140, 72)
    kernel, generics = kernels.biased.with_options(rows=rows), {"BM": stated, "BN": 64}
    compiled = kernel.compile(*arguments, **generics, **PLAIN)
    assert f"m64n{rows}k16" in compiled.ptx
    backend.run(kernel, *arguments, **generics, NORMALISE=False)
    np.testing.assert_array_equal(arguments[0], expected)


@pytest.mark.parametrize(
    ("stated", "rows", "columns"),
    [((64, 32), 128, 48), ((64, 32), 80, 64), ((128, 256), 256, 160), ((128, 128), 144, 256)],
)
def test_a_narrowed_block_joins_its_neighbour_along_the_other_axis(backend, stated, rows, columns):
    *arguments, expected = operands(300, 328)
    kernel = kernels.biased.with_options(rows=rows, columns=columns)
    generics = dict(zip(TILE, stated))
    report = explained(kernel, *arguments, **generics, NORMALISE=False)
    assert f"2 along {'x' if rows == 2 * stated[0] else 'y'}" in report
    assert re.search(f"makes ({rows} rows|{columns} columns)", report)
    backend.run(kernel, *arguments, **generics, NORMALISE=False)
    np.testing.assert_array_equal(arguments[0], expected)


@pytest.mark.parametrize(("stated", "columns"), [(256, 224), (128, 208), (256, 80)])
def test_a_product_in_parts_leaves_out_the_columns_past_its_own(backend, stated, columns):
    c, a, b, bias, expected = operands(150, 504)
    kernel, generics = kernels.added.with_options(columns=columns), {"BM": 128, "BN": stated}
    assert f"m64n{columns % 128}k16" in kernel.compile(c, a, b, **generics, arch="sm_90a").ptx
    backend.run(kernel, c, a, b, **generics)
    np.testing.assert_array_equal(c, expected - bias)


@pytest.mark.parametrize(
    ("side", "stated", "options"),
    [
        (3072, 128, {}),
        (3072, 256, {"columns": 208}),
        (5120, 128, {"columns": 224}),
        (1792, 128, {}),
    ],
)
def test_a_launch_leaves_room_for_a_product_beside_the_sum(side, stated, options):
    arguments = [tilery.spec(dtype, (side, side)) for dtype in ("f32", "f16", "f16")]
    chosen, asked = (
        kernels.added.with_options(**each).compile(*arguments, BM=128, BN=stated, arch="sm_90a")
        for each in ({}, options or {"pack": 1})
    )
    assert chosen.ptx == asked.ptx


def test_a_pair_that_would_not_fit_stays_apart():
    kernel = kernels.biased.with_options(rows=256, columns=224)
    report = explained(kernel, *operands(300, 328)[:-1], BM=128, BN=256, NORMALISE=False)
    assert "a pair's accumulator would not fit in registers" in report


def test_only_one_side_can_be_narrowed():
    kernel = kernels.biased.with_options(rows=48, columns=48)
    with pytest.raises(tilery.CompileError, match="neither `rows` nor `columns` is a power of two"):
        kernel.compile(*operands(70, 72)[:-1], **TILE, **PLAIN)


def test_a_second_side_that_stays_as_stated_is_explained():
    kernel = kernels.biased.with_options(rows=64, columns=48)
    report = explained(kernel, *operands(300, 328)[:-1], BM=128, BN=64, NORMALISE=False)
    assert "makes 48 columns" in report
    assert "blocks keep their stated rows" in report


def test_no_narrowed_block_lies_wholly_past_the_results():
    *arguments, expected = operands(64, 136)
    kernel = kernels.biased.with_options(columns=80, cluster=1)
    report = Simulator(processors=8).run(kernel, *arguments, BM=64, BN=128, NORMALISE=False)
    np.testing.assert_array_equal(arguments[0], expected)
    assert report.ctas == 2


@pytest.mark.parametrize(
    ("stated", "grid", "options"),
    [
        (256, (32, 16, 1), {"split_k": 0}),
        (128, (32, 32, 1), {"columns": 256, "split_k": 0}),
        (128, (256, 1, 1), {"pack": (2, 1, 1), "split_k": 0}),
        (256, (3, 24, 1), {"columns": 144, "split_k": 0}),
        (128, (3, 48, 1), {"columns": 144, "split_k": 0}),
        (128, (8, 8, 1), {}),
    ],
)
def test_the_tile_that_a_launch_picks(stated, grid, options):
    assert resizing_for(Product(128, stated, 1), grid, {}) == options


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((4096, 4096, 4096), {"columns": 256, "split_k": 0}),
        ((4096, 4096, 4112), {"columns": 256, "split_k": 0, "multicast": 1}),
        ((538, 15888, 1024), {"rows": 144, "columns": 256, "split_k": 0}),
        ((2500, 2000, 1024), {"rows": 256, "columns": 160, "split_k": 0}),
        ((473, 9544, 1024), {"rows": 160, "columns": 256, "split_k": 0}),
        ((176, 16384, 1024), {"rows": 176, "split_k": 0}),
    ],
)
def test_a_launch_goes_by_its_extents_and_strides(shape, options):
    (m, n, k), tile = shape, {"BM": 128, "BN": 128, "BK": 64, "arch": "sm_90a"}
    arguments = [tilery.spec("bf16", each) for each in ((m, n), (m, k), (n, k))]
    chosen, asked = (
        gemm.with_options(**each).compile(*arguments, **tile) for each in ({}, options)
    )
    assert chosen.ptx == asked.ptx


@pytest.mark.parametrize("options", [{"pack": (1, 2)}, {"columns": 48}], ids=str)
def test_nothing_is_stored_past_the_grid(backend, options):
    c, *inputs, expected = operands(64, 192)
    kernel, prefix = (
        kernels.biased.with_options(**options),
        tilery.partition(c, (64, 32)).prefix(),
    )
    backend.run(kernel, prefix, *inputs, grid=(1, 5), NORMALISE=False)
    np.testing.assert_array_equal(c[:, :160], expected[:, :160])
    assert (c[:, 160:] == -1).all()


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
