"""fp8 products keep an `f32` sum, though the tensor cores of Ada and Hopper keep 14 bits."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn, float8_e5m2, float8_e8m0fnu

import tilery
from tilery.compiler import assemble

kernels = tilery.loads("""
#[cutile::entry]
fn onto<E: ElementType, A: ElementType, const B: i32, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<A, {[B, BM, BN]}>, a: &Tensor<E, {[-1, -1, -1]}>, b: &Tensor<E, {[-1, -1, -1]}>,
) {
    let (n, i, j) = get_tile_block_id();
    let mut acc = c.load();
    for k in 0..ceil_div(a.shape()[2], BK) {
        let left = a.load_tile(shape![B, BM, BK], [n, i, k]);
        acc = mmaf(left, b.load_tile(shape![B, BK, BN], [n, k, j]), acc);
    }
    c.store(acc);
}

#[cutile::entry]
fn once<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Tensor<f32, {[BM, BN]}>, a: &Tensor<E, {[-1, -1]}>, b: &Tensor<E, {[-1, -1]}>,
) {
    let left = a.load_tile(shape![BM, BK], [0, 0]);
    c.store(mma(left, b.load_tile(shape![BK, BN], [0, 0]), constant(0.0, shape![BM, BN])));
}

#[cutile::entry]
fn fast(
    c: &mut Tensor<f32, {[64, 64]}>,
    a: &Tensor<f8e4m3fn, {[-1, -1]}>, b: &Tensor<f8e4m3fn, {[-1, -1]}>,
) {
    let (left, right) = (a.load_tile(shape![64, 64], [0, 0]), b.load_tile(shape![64, 64], [0, 0]));
    c.store(mmaf_with_fast_acc(left, right, c.load(), fast_acc::Enabled));
}

#[cutile::entry]
fn scaled<E: ElementType, S: ElementType, const RUNS: i32>(
    c: &mut Tensor<f32, {[64, 32]}>,
    a: &Tensor<f8e4m3fn, {[-1, -1]}>, b: &Tensor<f8e4m3fn, {[-1, -1]}>,
    a_scales: &Tensor<S, {[-1, -1]}>, b_scales: &Tensor<S, {[-1, -1]}>,
) {
    let mut acc = constant(0f32, shape![64, 32]);
    for k in 0..a.shape()[1] / 128 {
        let left: Tile<E, {[64, 128]}> = convert_tile(a.load_tile(shape![64, 128], [0, k]));
        let right: Tile<E, {[128, 32]}> = convert_tile(b.load_tile(shape![128, 32], [k, 0]));
        let rows = a_scales.load_tile(shape![64, RUNS], [0, k]);
        acc = mmaf_scaled(left, right, acc, rows, b_scales.load_tile(shape![RUNS, 32], [k, 0]));
    }
    c.store(acc);
}

#[cutile::entry]
fn by_rows(
    c: &mut Tensor<f32, {[16, 16]}>,
    a: &Tensor<f8e4m3fn, {[-1, -1]}>, b: &Tensor<f8e4m3fn, {[-1, -1]}>,
    a_scales: &Tensor<f32, {[-1, -1]}>, scale: f32,
) {
    let left = a.load_tile(shape![16, 128], [0, 0]);
    let right = b.load_tile(shape![128, 16], [0, 0]);
    let rows = a_scales.load_tile(shape![16, 1], [0, 0]);
    c.store(mmaf_scaled(left, right, c.load(), rows, scale.broadcast(shape![1, 16])));
}
""")
ARCHS = ["sm_90a", "sm_89"]


def operands(rng, shape, depth, dtype):
    *batch, rows, columns = shape
    a, b = (rng.integers(0, 3, (*batch, n, depth)).astype(dtype) for n in (rows, columns))
    return a, b.swapaxes(-1, -2)


@pytest.mark.parametrize(
    ("arch", "tile", "dtype"),
    [
        ("sm_90a", (1, 128, 256, 64), float8_e4m3fn),
        ("sm_89", (1, 256, 128, 32), float8_e5m2),
        ("sm_90a", (2, 64, 32, 256), float8_e4m3fn),
        ("sm_89", (2, 16, 8, 256), float8_e4m3fn),
        ("sm_90a", (1, 16, 8, 64), float8_e5m2),
    ],
    ids=str,
)
def test_small_products_reach_a_large_accumulator(backend, arch, tile, dtype):
    a, b = operands(np.random.default_rng(0), tile[:3], 2 * tile[3], dtype)
    c = np.full(tile[:3], 2**20, np.float32)
    backend.run(kernels.onto, c, a, b, arch=arch, **dict(zip(("B", "BM", "BN", "BK"), tile)))
    np.testing.assert_array_equal(c, 2**20 + a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("arch", ARCHS)
def test_a_long_tile_is_summed_in_runs(backend, arch):
    a, b = operands(np.random.default_rng(1), (64, 16), 512, float8_e4m3fn)
    a[:, :128], b[:128] = 16, 16
    c = np.zeros((64, 16), np.float32)
    backend.run(kernels.once, c, a, b, arch=arch, BM=64, BN=16, BK=512)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float))


def test_an_f16_accumulator_is_rounded_once_a_step(backend):
    a, b = np.full((1, 64, 128), 0.25, float8_e4m3fn), np.full((1, 128, 8), 0.5, float8_e4m3fn)
    c = np.full((1, 64, 8), 4096, np.float16)
    backend.run(kernels.onto, c, a, b, B=1, BM=64, BN=8, BK=128)
    assert (c == 4112).all()


@pytest.mark.parametrize("tile", [(128, 256), (256, 128)], ids=str)
def test_the_largest_tiles_do_not_spill(tile):
    a = np.zeros((1, 256, 256), float8_e4m3fn)
    c, sizes = np.zeros(a.shape, np.float32), {"B": 1, "BM": tile[0], "BN": tile[1], "BK": 128}
    ptx = kernels.onto.compile(c, a, a.swapaxes(1, 2), arch="sm_90a", **sizes).ptx
    assembly = assemble(ptx, "sm_90a")
    assert assembly.usage["onto"].spill_bytes == 0
    assert "serialized" not in assembly.log


@pytest.mark.parametrize("arch", ARCHS)
def test_fast_acc_leaves_the_sum_to_the_tensor_cores(simulator, arch):
    a, c = np.ones((64, 64), float8_e4m3fn), np.full((64, 64), 2**20, np.float32)
    simulator.run(kernels.fast, c, a, a.T, arch=arch)
    assert (c == 2**20).all()


@pytest.mark.parametrize(
    ("arch", "element", "scale", "run"),
    [
        ("sm_90a", "f8e4m3fn", np.float32, 128),
        ("sm_80", "f8e4m3fn", np.float32, 64),
        ("sm_90a", "f8e5m2", float8_e8m0fnu, 32),
        ("sm_90a", "f4e2m1fn", float8_e4m3fn, 16),
        ("sm_90a", "f4e2m1fn", float8_e8m0fnu, 64),
        ("sm_90a", "f8e4m3fn", np.float16, 16),
        ("sm_90a", "f8e4m3fn", np.float32, 8),
    ],
)
def test_scales_of_every_type_stay_on_the_tensor_cores(backend, arch, element, scale, run):
    rng = np.random.default_rng(2)
    a, b = operands(rng, (64, 32), 256, float8_e4m3fn)
    sa, sb = (2.0 ** rng.integers(-2, 3, shape) for shape in ((64, 256 // run), (256 // run, 32)))
    arguments = (c := np.zeros((64, 32), np.float32)), a, b, sa.astype(scale), sb.astype(scale)
    generics = {"E": element, "RUNS": 128 // run, "arch": arch}
    backend.run(kernels.scaled, *arguments, **generics)
    left, right = a.astype(float) * sa.repeat(run, 1), b.astype(float) * sb.repeat(run, 0)
    np.testing.assert_array_equal(c, left @ right)
    if backend.name == "simulator":
        assert "mma" in kernels.scaled.compile(*arguments, **generics).ptx


@pytest.mark.parametrize("element", [0.0, 2.0**-9, 1.0, 448.0])
def test_one_scale_for_all_columns_overflows_only_if_the_product_does(backend, element):
    a = np.full((16, 128), element, float8_e4m3fn)
    exponents = np.array([-149, -127, -100, -94, -60, -9, 0, 9, 60, 80, 81, 100, 120, 127, 3, -3])
    rows = (2.0**exponents).astype(np.float32)[:, None]
    for column in (2.0**-126, 2.0**-60, 1.0, 2.0**60, 2.0**127):
        c = np.zeros((16, 16), np.float32)
        backend.run(kernels.by_rows, c, a, a.T, rows, column)
        with np.errstate(over="ignore"):
            expected = (128 * element**2 * rows.astype(float) * column).astype(np.float32)
        np.testing.assert_allclose(c, expected.repeat(16, 1), rtol=0, atol=2.0**-126)


def test_a_scaled_product_is_f32_whatever_its_scales_are(backend):
    source = """#[cutile::entry]
    fn k(z: &mut Tensor<f8e4m3fn, { [16, 16] }>) {
        let (a, s): (Tile<f8e4m3fn, { [16, 32] }>, Tile<f8e4m3fn, { [16, 1] }>) = (0.5, 2.0);
        let sum = mmaf_scaled(a, a.transpose(), constant(0.0, shape![16, 16]), s, s.transpose());
        z.store(convert_tile(max(sum, 1.0) - 4.0));
    }"""
    z = np.zeros((16, 16), ml_dtypes.float8_e4m3fn)
    backend.run(tilery.loads(source).k, z)
    assert (z.astype("f4") == 28).all()
