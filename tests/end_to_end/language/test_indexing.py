"""Indexing, slices, gathers and scatters, all in safe code."""

import ml_dtypes
import numpy as np
import pytest

import tilery
from end_to_end.language.helpers import ints, kernels_beside
from end_to_end.language.sources import entry, errors_in

KERNELS = kernels_beside(__file__)
TABLE = np.arange(60, dtype=np.int32).reshape(6, 10)
FAILURES = (tilery.LaunchError, tilery.KernelError)


def padded(rows, columns, fill=0):
    inside = (rows >= 0) & (rows < 6) & (columns >= 0) & (columns < 10)
    return np.where(inside, TABLE[rows % 6, columns % 10], fill)


def test_an_element_is_read_and_written(backend):
    z = np.zeros((3, 3), np.int32)
    backend.run(KERNELS.element, z, TABLE.T[::-1].T, ints(5, 2), 1, grid=(1,))
    assert z.tolist() == [[0, 0, 0], [0, 0, TABLE[2, 9 - 3]], [0, 0, 0]]


@pytest.mark.parametrize(("ids", "i"), [((5, 6), 1), ((5, -1), 1), ((0, 0), 2), ((0,), 2**32)])
def test_an_element_outside_is_a_failed_check(backend, ids, i):
    with pytest.raises(FAILURES, match="index out of range"):
        backend.run(KERNELS.element, np.zeros((3, 3), np.int32), TABLE, ints(*ids), i, grid=(1,))


def test_gathers(backend):
    rows, z = ints(5, -1, 0, 6), np.zeros((20, 8), np.int32)
    backend.run(KERNELS.gathers, z, TABLE, rows)
    rows, columns, own = rows[:, None], np.arange(8), np.arange(4)[:, None]
    wanted = [
        padded(rows, columns + 4),
        np.where(columns % 2, -7, padded(rows, columns, -7)),
        padded(rows, columns + 8),
        np.where(columns == 0, -7, padded(own + 4, columns + 8, -7)),
        TABLE[rows % 4, columns],
    ]
    np.testing.assert_array_equal(z, np.vstack(wanted))


def test_an_indexed_gather_is_checked(backend):
    z = np.zeros(4, np.int32)
    with pytest.raises(tilery.KernelError, match="index out of range in `x`"):
        backend.run(KERNELS.lookup, z, TABLE[1], ints(1, 10, 2, -1))
    assert z.tolist() == [11, 0, 12, 0]


def test_scatters_drop_what_falls_outside(backend):
    z, wanted = np.zeros((6, 10), np.int32), np.zeros((6, 10), np.int32)
    backend.run(KERNELS.scatters, z, ints(5, -1, 0, 6), grid=(1,))
    wanted[[5, 0], 8:], wanted[[5, 0], 0], wanted[0, 1], wanted[4:, 4:6] = 1, 2, 3, 4
    np.testing.assert_array_equal(z, wanted)


def test_a_masked_store_keeps_the_rest(backend):
    z = np.arange(11, dtype=np.int32)
    backend.run(KERNELS.clear_odd, z)
    assert z.tolist() == [0 if n % 2 else n for n in range(11)]


@pytest.mark.parametrize("dtype", ["i4", "u8", "f2", "f4", "f8"])
def test_atomic_updates(backend, dtype):
    rng = np.random.default_rng(1)
    bins, values = rng.integers(-1, 6, 128, np.int32), rng.integers(-9, 9, 128).astype(dtype)
    sums, tops, lows = (np.full(5, start, dtype) for start in (0, 1, 2))
    wanted, inside = [each.copy() for each in (sums, tops, lows)], (bins >= 0) & (bins < 5)
    for update, array in zip((np.add, np.maximum, np.minimum), wanted):
        update.at(array, bins[inside], values[inside])
    backend.run(KERNELS.updates, sums, tops, lows, bins, values, grid=(2,))
    np.testing.assert_array_equal([sums, tops, lows], wanted)


def test_in_an_atomic_extreme_a_number_beats_nan(backend):
    values = np.float32([np.nan, -0.0, -3, 0.0])
    sums, tops, lows = (np.float32([1, 0.0, np.nan, -0.0]) for _ in range(3))
    backend.run(KERNELS.updates, sums, tops, lows, ints(0, 1, 2, 3, *[9] * 60), values, grid=(1,))
    assert tops.tobytes() == np.float32([1, 0.0, -3, 0.0]).tobytes()
    assert lows.tobytes() == np.float32([1, -0.0, -3, -0.0]).tobytes()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("extreme", ["max", "min"])
def test_an_atomic_extreme_of_every_pair_of_special_floats(backend, dtype, extreme):
    sizes = np.array([0, np.finfo(dtype).smallest_subnormal, 1.5, np.inf, np.nan], dtype)
    special = np.concatenate([sizes, -sizes])
    first, values = special.repeat(10), np.tile(special, 10)
    cells, old, plain = first.copy(), np.zeros_like(first), np.zeros_like(first)
    source = f"""#[cutile::entry]
        fn update<E>(z: &mut Tensor<E, {{[-1]}}>, old: &mut Tensor<E, {{[-1]}}>,
                     plain: &mut Tensor<E, {{[-1]}}>, x: &Tensor<E, {{[-1]}}>) {{
            let at = arange(0, shape![128]);
            plain.scatter(at, {extreme}(z.gather(at), x.gather(at)));
            old.scatter(at, z.atomic_{extreme}(at, x.gather(at)));
        }}"""
    backend.run(tilery.loads(source).update, cells, old, plain, values, grid=(1,))
    np.testing.assert_array_equal(cells, getattr(np, f"f{extreme}")(first, values))
    assert (np.signbit(cells) == np.signbit(plain))[cells == 0].all()
    assert old.tobytes() == first.tobytes()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", ["f2", ml_dtypes.bfloat16, "f4", "f8"])
def test_an_atomic_update_by_a_constant_zero(backend, dtype, arch):
    source = """#[cutile::entry] fn update<E>(z: &mut Tensor<E, {[-1]}>) {
        z.atomic_add(0, E::ZERO); z.atomic_max(1, E::ZERO); z.atomic_min(2, E::ZERO);
    }"""
    z = np.array([3, -3, 3], dtype)
    backend.run(tilery.loads(source).update, z, grid=(1,), arch=arch)
    assert z.tolist() == [3, 0, 0]


def test_a_slice_pads_and_drops_at_its_own_edge(backend):
    z, wanted = np.full((6, 10), -1, np.int32), np.full((6, 10), -1, np.int32)
    backend.run(KERNELS.slices, z, TABLE, ints(1, 3), grid=(1,))
    wanted[1:4, :8] = np.pad(TABLE[1:4, 7:], ((0, 0), (0, 5)))
    np.testing.assert_array_equal(z, wanted)


@pytest.mark.parametrize("extent", [(4, 3), (-1, 2), (2, -1), (2**31 - 1, 2)])
def test_a_slice_outside_fails_and_is_empty(backend, extent):
    z = np.full((6, 10), -1, np.int32)
    with pytest.raises(tilery.KernelError, match="slice out of range on axis 0"):
        backend.run(KERNELS.slices, z, TABLE, ints(*extent), grid=(1,))
    assert (z == -1).all()


@pytest.mark.parametrize(("rows", "columns"), [(1, 8), (4, 32), (2, 1024), (64, 4)])
@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_a_tile_indexed_by_tiles(backend, rows, columns, dtype):
    rng = np.random.default_rng(2)
    x = rng.integers(-99, 99, (3 * rows, columns)).astype(dtype)
    index = rng.integers(0, columns, x.shape, np.int32)
    across, down, both = (np.zeros_like(x) for _ in range(3))
    backend.run(KERNELS.picks, across, down, both, x, index, M=rows, N=columns)
    first = np.arange(len(x))[:, None] // rows * rows
    np.testing.assert_array_equal(across, np.take_along_axis(x, index, 1))
    np.testing.assert_array_equal(down, np.take_along_axis(x, first + index % rows, 0))
    np.testing.assert_array_equal(both, x[first + index % rows, index] + x[first, 1])


@pytest.mark.parametrize("index", ["n", "iota(shape![4]) * n", "1 + 0 * n"])
def test_an_index_outside_a_tile_is_a_failed_check(backend, index):
    body = f"let t = iota(shape![8]); z.store(t[{index} + 7]);"
    kernel = tilery.loads(entry(body, parameters="z: &mut Tensor<i32, {[4]}>, n: i32")).kernel
    with pytest.raises((*FAILURES, tilery.CompileError), match="index out of range on axis 0"):
        backend.run(kernel, np.zeros(4, np.int32), 1)


def test_an_input_that_is_too_short_is_refused(backend):
    z = np.zeros(1000, np.int32)
    with pytest.raises(tilery.LaunchError, match="out of range on axis 0 of `ids`"):
        backend.run(KERNELS.lookup, z, TABLE[0], ints(*range(10)))
    assert not z.any()


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("let s: Tile<i32, {[4]}> = extract(t, [scalar_to_tile(2)]);", "E0207"),
        ("let s: Tile<i32, {[4]}> = extract(t, [-1]);", "E0207"),
        ("insert(t, t, [1]);", "E0207"),
        ("t[8];", "E0207"),
        ("t[(0, 0)];", "E0303"),
        ("x[0];", "E0303"),
        ("x[(0.5, 1)];", "E0201"),
        ("x[(t, iota(shape![4]))];", "E0201"),
        ("x[(0, 0)] = 1;", "E0402"),
        ("z[0] = 1;", "E0405"),
        ("z.scatter(t, t);", "E0405"),
        ("z[0] += 1;", "E0004"),
        ("let mut u = t; u[0] = 1;", "E0004"),
        ("x.gather_tile(shape![4, 4], (t, 0));", "E0303"),
        ("x.load_masked(shape![4, 4], [0, 0], t > 0, 0);", "E0303"),
        ("x.slice(2, 0, 1);", "E0207"),
        ("let u: Tile<u8, {[512]}> = iota(shape![512]);", "E0303"),
        ("scan_sum(t, 0, reverse::Forward, 5);", "E0303"),
        ("reduce(t, 0, 0, |a, b| a * b);", "E0303"),
    ],
)
def test_refused(text, code):
    parameters = "z: &mut Tensor<i32, {[8]}>, x: &Tensor<i32, {[-1, -1]}>"
    (error,) = errors_in(entry(f"let t = z.load();\n{text}", parameters=parameters))
    assert (error.code, error.primary.span.line) == (code, 5)


@pytest.mark.parametrize("options", [{"chunk": 64}, {"pack": (4, 1, 1)}, {"warps": 4}])
def test_indexing_a_tile_survives_resizing(simulator, options):
    source = """#[cutile::entry]
    fn k(z: &mut Tensor<i32, {[4, 64]}>, x: &Tensor<i32, {[-1, 16]}>) {
        let table = x.load_tile(shape![4, 16], [program_id(0), 0]);
        let mut index = z.load();
        for _ in 0..2 { index = take_along(table, index, 1); }
        z.store(index + iota(shape![16])[index]);
    }"""
    rng = np.random.default_rng(3)
    z, x = (rng.integers(0, 16, (20, width), np.int32) for width in (64, 16))
    wanted = 2 * np.take_along_axis(x, np.take_along_axis(x, z, 1), 1)
    simulator.run(tilery.loads(source).k.with_options(**options), z, x)
    np.testing.assert_array_equal(z, wanted)


@pytest.mark.parametrize(
    "body",
    [
        "let mut part = x[0..n]; part[0] = 1;",
        "let mut copy = *x; copy[0] = 1;",
        "let mut part = z[0..n]; part[0] = 1;",
        "x.consume();",
        "let mut y = x; make_partition_view_mut(&mut y, shape![1], padding::Zero, y.token());",
    ],
)
def test_safe_code_cannot_write_to_an_input_or_to_another_blocks_tile(body):
    items = "impl Tensor<i32, {[-1]}> { fn consume(mut self) { self[0] = 1; } }"
    parameters = "z: &mut Tensor<i32, {[1]}>, x: &Tensor<i32, {[-1]}>, n: i32"
    assert [error.code for error in errors_in(entry(body, items, parameters))] == ["E0402"]


def test_slices_by_range_are_borrowed_as_in_rust(backend):
    items = "fn copy(to: &mut Tensor<i32, {[-1]}>, from: &Tensor<i32, {[-1]}>) { to[0] = from[0]; }"
    body = "copy(&mut z[1..3], if n > 0 { &x[n..3] } else { &*x }); z[2..3][0] = 9;"
    parameters = "z: &mut Tensor<i32, {[-1]}>, x: &Tensor<i32, {[-1]}>, n: i32"
    z, kernel = np.zeros(3, np.int32), tilery.loads(entry(body, items, parameters)).kernel
    backend.run(kernel, z, np.int32([4, 5, 6]), 2, grid=(1,))
    assert z.tolist() == [0, 6, 9]


def test_either_end_of_a_range_may_be_left_out(backend):
    body = "z[0] = x[n + 1..][0]; z[1] = x[n..].shape()[0]; z[2] = x[..n].shape()[0] + x[..][1];"
    parameters = "z: &mut Tensor<i32, {[-1]}>, x: &Tensor<i32, {[-1]}>, n: i32"
    z, kernel = np.zeros(3, np.int32), tilery.loads(entry(body, "", parameters)).kernel
    backend.run(kernel, z, ints(10, 20, 30, 40, 50), 2, grid=(1,))
    assert z.tolist() == [40, 3, 22]
