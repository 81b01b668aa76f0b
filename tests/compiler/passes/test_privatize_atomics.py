"""Atomic updates give the same result whether or not they are gathered in shared memory."""

import numpy as np
import pytest

import tilery

TILE = 1024
MARGIN = 64
"""Counters on each side of the bins, which must not change."""

SCATTER = """
#[cutile::entry()]
unsafe fn scatter<E: ElementType, I: ElementType, const B: i32>(
    counts: *mut E, indices: &Tensor<I, { [-1] }>, values: &Tensor<E, { [-1] }>,
    bins: I, steps: i32,
) {
    let shape = const_shape![B];
    let cells = pointer_to_tile(counts).reshape(const_shape![1]).broadcast(shape);
    let end = bins.broadcast(shape);
    let zero: Tile<I, { [B] }> = constant(I::ZERO, shape);
    for step in 0..STEPS {
        let at = get_tile_block_id().0 * STEPS + step;
        let (index, value) = (indices.load_tile(shape, [at]), values.load_tile(shape, [at]));
        let places = cells.offset_tile(index);
        atomic_rmw_tko(
            places, value, atomic::MODE, ordering::Relaxed, scope::Device, Some(MASK), None,
        );
        AFTER
    }
}
"""
BOTH_BOUNDS = "ge_tile(index, zero) & lt_tile(index, end)"


def scatter(mode="Add", mask=BOTH_BOUNDS, looping=False, after=""):
    text = SCATTER.replace("MODE", mode).replace("MASK", mask).replace("AFTER", after)
    return tilery.loads(text.replace("STEPS", "steps" if looping else "1")).scatter


def run(backend, kernel, counts, indices, values, bins, steps=1, gathered=True):
    """`counts` has a margin on each side."""
    arguments = tilery.pointer(counts[MARGIN:]), indices, values, bins, steps
    assert ("red.shared" in kernel.compile(*arguments, B=TILE, arch="sm_90a").ptx) == gathered
    backend.run(kernel, *arguments, B=TILE, grid=(len(indices) // (TILE * steps),))


def draw(low, high, size, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(low, high, size).astype(dtype)


def unsigned(function):
    return lambda at, index, value: function.at(at.view(np.uint32), index, value.view(np.uint32))


@pytest.mark.parametrize(
    ("mode", "dtype", "apply"),
    [
        ("Add", np.int32, np.add.at),
        ("Add", np.int64, np.add.at),
        ("And", np.int32, np.bitwise_and.at),
        ("Or", np.int32, np.bitwise_or.at),
        ("Xor", np.int64, np.bitwise_xor.at),
        ("Max", np.int64, np.maximum.at),
        ("Min", np.int32, np.minimum.at),
        ("Umax", np.int32, unsigned(np.maximum)),
        ("Umin", np.int32, unsigned(np.minimum)),
    ],
)
def test_every_mode(backend, mode, dtype, apply):
    bins, limits = 1500, np.iinfo(dtype)
    indices = draw(-20, bins + 20, 3 * TILE)
    values = draw(limits.min, limits.max, 3 * TILE, dtype, seed=1)
    counts = draw(limits.min, limits.max, bins + 2 * MARGIN, dtype, seed=2)
    expected, kept = counts.copy(), (indices >= 0) & (indices < bins)
    apply(expected, indices[kept] + MARGIN, values[kept])
    run(backend, scatter(mode), counts, indices, values, bins)
    np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize(
    ("index_type", "bins", "blocks", "mask"),
    [
        (np.int32, 0, 1, BOTH_BOUNDS),
        (np.int32, -5, 1, BOTH_BOUNDS),
        (np.int32, 7, 13, BOTH_BOUNDS),  # several trips a thread block, the last one short
        (np.int32, 60_000, 16, BOTH_BOUNDS),  # more bins than shared memory holds
        (np.int32, 200_000, 1, BOTH_BOUNDS),  # too few updates to pay for a window
        (np.int32, 100, 2, "ge_tile(index, zero) & ge_tile(end, index)"),
        (np.uint32, 100, 2, "lt_tile(index, end)"),
        (np.int64, 100, 2, BOTH_BOUNDS),
        (np.int8, 100, 2, BOTH_BOUNDS),
        (np.uint8, 120, 2, "lt_tile(index, end)"),
    ],
)
def test_bounds_and_index_types(backend, index_type, bins, blocks, mask):
    indices = draw(-20, abs(bins) + 20, blocks * TILE, index_type)
    if index_type is np.int64:
        indices[::3] += 1 << 32  # inside the window, were the high bits dropped
    counts = np.zeros(abs(bins) + 2 * MARGIN, np.int32)
    kept = (indices >= 0) & (indices < bins + ("ge_tile(end" in mask))
    expected = np.bincount(indices[kept].astype(np.int64) + MARGIN, minlength=len(counts))
    run(backend, scatter(mask=mask), counts, indices, np.ones(len(indices), np.int32), bins)
    np.testing.assert_array_equal(counts, expected)


def test_negative_indices_that_pass_the_mask_are_applied(backend):
    """They land among the values, which have been read by then."""
    memory = np.ones(2 * TILE + 100, np.int32)
    indices = draw(-20, 100, TILE)
    kernel, expected = scatter(mask="lt_tile(index, end)"), memory.copy()
    np.add.at(expected, indices + TILE, 1)
    arguments = tilery.pointer(memory[TILE:]), indices, memory, 100, 1
    assert "red.shared" in kernel.compile(*arguments, B=TILE, arch="sm_90a").ptx
    backend.run(kernel, *arguments, B=TILE, grid=(1,))
    np.testing.assert_array_equal(memory, expected)


def test_updates_in_a_loop(backend):
    indices, values = draw(0, 50, 9 * TILE), draw(-9, 9, 9 * TILE)
    counts = np.zeros(50 + 2 * MARGIN, np.int32)
    run(backend, scatter(looping=True), counts, indices, values, 50, steps=3)
    np.testing.assert_array_equal(counts, np.bincount(indices + MARGIN, values, len(counts)))


def test_a_later_load_of_the_counters_sees_the_updates(backend):
    """The second step's values are the counters that the first step updated."""
    memory = np.ones(2 * TILE, np.int32)
    indices, expected = draw(0, 50, 2 * TILE), memory.copy()
    for half in (slice(TILE), slice(TILE, None)):
        np.add.at(expected, indices[half] + TILE, expected[half].copy())
    run(backend, scatter(looping=True), memory[TILE - MARGIN :], indices, memory, 50, steps=2)
    np.testing.assert_array_equal(memory, expected)


def test_a_later_store_through_pointers_keeps_the_updates_in_order(backend):
    store = """store_ptr_tko(
        places, value, ordering::Weak, None::<scope::Device>, None, None, Latency::<0>,
    );"""
    indices = np.random.default_rng(0).permutation(TILE).astype(np.int32)
    counts = np.zeros(TILE + MARGIN, np.int32)
    run(backend, scatter(after=store), counts, indices, indices + 1, TILE, gathered=False)
    np.testing.assert_array_equal(counts[MARGIN:], np.arange(TILE) + 1)


def test_the_option_turns_it_off(backend):
    indices, counts = draw(0, 50, TILE), np.zeros(50 + MARGIN, np.int32)
    kernel = scatter().with_options(privatize=0)
    run(backend, kernel, counts, indices, np.ones(TILE, np.int32), 50, gathered=False)
    np.testing.assert_array_equal(counts[MARGIN:], np.bincount(indices, minlength=50))


TWO_TABLES = """
#[cutile::entry()]
unsafe fn tables(low: *mut i32, high: *mut i32, x: &Tensor<i32, { [-1, -1] }>) {
    let (row, column, _) = get_tile_block_id();
    if row == 1 {
        return;
    }
    let shape = const_shape![64, 32];
    let tile = x.load_tile(shape, [row, column]);
    let sums: Tile<i32, { [32] }> = reduce_sum(tile, 0);
    let weights = sums.reshape(const_shape![1, 32]).broadcast(shape);
    count(low, tile & 255, weights);
    count(high, (tile >> 8) & 65535, weights);
}

unsafe fn count(start: *mut i32, index: Tile<i32, { [64, 32] }>, by: Tile<i32, { [64, 32] }>) {
    let cells = pointer_to_tile(start).reshape(const_shape![1, 1]).broadcast(index.shape());
    atomic_rmw_tko(
        cells.offset_tile(index), by, atomic::Add, ordering::Relaxed, scope::Device, None, None,
    );
}
"""


@pytest.mark.parametrize("warps", [None, 2])
def test_two_tables_beside_a_reduction_and_an_early_return(backend, warps):
    x = draw(0, 1 << 24, (256, 64))
    low, high = np.zeros(256, np.int32), np.zeros(65536, np.int32)
    kernel = tilery.loads(TWO_TABLES).tables.with_options(warps=warps)
    arguments = tilery.pointer(low), tilery.pointer(high), x
    for arch in ("sm_86", "sm_90a"):
        assert kernel.compile(*arguments, arch=arch).ir("block").count("flush_counters") == 2
    backend.run(kernel, *arguments, grid=(4, 2))
    blocks = np.delete(x.reshape(4, 64, 64), 1, 0)
    for counts, index in (low, blocks & 255), (high, blocks >> 8):
        expected = np.zeros_like(counts)
        np.add.at(expected, index, blocks.sum(1, np.int32, keepdims=True))
        np.testing.assert_array_equal(counts, expected)


@pytest.mark.parametrize("size", [4096, 16384])
def test_a_large_tile_of_updates_stays_whole(size):
    compiled = scatter().compile(arch="sm_90a", E="i32", I="i32", B=size)
    assert "red.shared" in compiled.ptx
    assert "set split" not in compiled.ir("block")
