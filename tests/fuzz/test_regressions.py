"""Faults that random kernels or the simulator found, each cut down."""

import numpy as np
import pytest

import tilery
from support import Gpu, SimulationError, Simulator
from support.staging import aligned_zeros

KERNELS = tilery.loads("""
#[cutile::entry()]
fn product<E: ElementType>(
    c: &mut Tensor<E, {[64, 64]}>, a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>,
) {
    let shape = const_shape![64, 64];
    let mut total: Tile<f32, {[64, 64]}> = constant(0.0, shape);
    for k in 0..num_tiles(&a.partition(shape), 1) {
        total = mma(a.load_tile(shape, [0, k]), b.load_tile(shape, [k, 0]), total);
    }
    c.store(convert_tile(total));
}
""")


@pytest.mark.parametrize(("dtype", "columns"), [("f2", 61), ("f2", 60), ("f4", 58), ("f2", 56)])
def test_a_store_stops_within_the_last_16_bytes_of_a_row(backend, dtype, columns):
    a, b = np.ones((64, 128), "f2"), np.ones((128, 64), "f2")
    c = np.zeros((64, 64), dtype)
    backend.run(KERNELS.product, c[:, :columns], a, b)
    assert (c[:, :columns] == 128).all() and not c[:, columns:].any()


LAST_INDEX = tilery.loads("""
#[cutile::entry()]
fn last_index<const STORES: bool>(z: &mut Tensor<i32, {[1]}>, start: i32, stop: i32, step: i32) {
    let mut last = -7;
    for i in (start..stop).step_by(step as usize) {
        last = i;
        if STORES { z.store(last.broadcast(shape![1])); }
    }
    z.store(last.broadcast(shape![1]));
}
""").last_index
LOWEST, HIGHEST = -(2**31), 2**31 - 1


@pytest.mark.parametrize("bounds", [(LOWEST, HIGHEST, HIGHEST), (-5, HIGHEST, 2**29), (9, 3, 1)])
def test_a_loop_may_span_more_than_an_i32_holds(backend, bounds):
    z = np.zeros(1, np.int32)
    backend.run(LAST_INDEX, z, *bounds, STORES=False)
    assert z[0] == [-7, *range(*bounds)][-1]


@pytest.mark.parametrize("bounds", [(-5, HIGHEST, 1), (LOWEST, HIGHEST, 1), (LOWEST, HIGHEST, 2)])
def test_a_loop_of_2_to_the_31_trips_starts(bounds):
    z = np.zeros(1, np.int32)
    with pytest.raises(SimulationError, match="still running"):
        Simulator(step_limit=2000).run(LAST_INDEX, z, *bounds, STORES=True)
    assert z[0] in range(*bounds)[3:2000] and z[0] != 0


@pytest.mark.gpu
def test_a_loop_of_2_to_the_31_trips_ends():
    z = np.zeros(1, np.int32)
    Gpu().run(LAST_INDEX, z, -5, HIGHEST, 1, STORES=False)
    assert z[0] == HIGHEST - 1


UNMADE_PROMISE = """
#[cutile::entry()]
unsafe fn sums(z: &mut Tensor<f32, {[64]}>, x: &Tensor<f32, {[256]}>, n: i32, j: i32) {
    let mut total = constant(0.0f32, shape![64]);
    let mut left = n;
    for _ in 0..j % 7 {
        LOOP {
            total = total + x.load_tile(shape![64], [assume_bounds::<_, 0, 3>(j)]);
            left = left / 2;
        }
        z.store(total);
    }
}
"""


@pytest.mark.parametrize("loop", ["for _ in 0..n", "while left > 0", "if n > 0"])
def test_a_promise_holds_only_where_it_runs(backend, loop):
    z, x = np.ones(64, np.float32), np.ones(256, np.float32)
    backend.run(tilery.loads(UNMADE_PROMISE.replace("LOOP", loop)).sums, z, x, 0, 30_000_001)
    assert not z.any()


PROMISED_VIEW = """
#[cutile::entry()]
unsafe fn k(z: &mut Tensor<f32, {[64, 64]}>, p: *mut f16, skip: i32, n: i32, pitch: i32, on: bool) {
    let mut total = constant(0.0f32, shape![64, 64]);
    if on {
        let pitch = assume_bounds_lower::<_, 8>(pitch);
        let x: Tensor<f16, {[64, -1]}> = make_tensor_view(
            assume_div_by::<_, 16>(pointer_to_tile(p).offset(skip)),
            Shape::<{[64, -1]}> { dims: &[assume_bounds_lower::<_, 1>(n)] },
            Array::<{[-1, 1]}> { dims: &[assume_div_by::<_, 8>(pitch)] },
            new_token_unordered(),
        );
        for k in 0..n / 64 {
            let part = x.load_tile(shape![64, 64], [0, k]);
            total = mma(part, part, total);
        }
    }
    z.store(total);
}
"""


@pytest.mark.parametrize(
    ("numbers", "on"),
    [((8, 128, 136), True), ((1, 128, 136), False), ((0, -1, 136), False), ((0, 128, 3), False)],
)
def test_a_tensor_map_is_valid_though_its_promise_never_runs(backend, numbers, on):
    z, memory = np.ones((64, 64), np.float32), aligned_zeros(64 * 137, np.float16)
    memory[8:] = 1
    backend.run(tilery.loads(PROMISED_VIEW).k, z, tilery.pointer(memory), *numbers, on)
    assert (z == 128 * on).all()


THREE_PRODUCTS = """
#[cutile::entry()]
fn k(z: &mut Tensor<f32, {[64, 64]}>, a: &Tensor<f16, {[-1, -1]}>, w: &Tensor<i8, {[-1, -1]}>) {
    let zero = constant(0.0f32, shape![64, 64]);
    let (mut first, mut second, mut third) = (zero, zero, zero);
    for k in 0..a.shape()[0] / 32 {
        let left = a.load_tile(shape![32, 64], [k, 0]).transpose();
        first = first + mma(left, a.load_tile(shape![32, 64], [k, 1]), zero);
        second = mma(left, a.load_tile(shape![32, 64], [k, 2]), second);
        let weights: Tile<f16, {[32, 64]}> = convert_tile(w.load_tile(shape![32, 64], [k, 0]));
        third = third + mma(left, weights, zero) * 2.0;
    }
    z.store(first + second + third);
}
"""


def test_a_wait_stays_behind_the_last_step_of_its_product(backend):
    z, a, w = np.zeros((64, 64), "f4"), np.ones((96, 192), "f2"), np.ones((96, 64), "i1")
    backend.run(tilery.loads(THREE_PRODUCTS).k, z, a, w)
    assert (z == 4 * 96).all()


ADD_TILE = """
#[cutile::entry()]
fn k(z: &AddTensor<f32, {[-1, -1]}>, x: &Tensor<f32, {[-1, -1]}>) {
    z.partition(shape![256, 8]).atomic_add([0, 0], x.load_tile(shape![256, 8], [0, 0]));
}
"""


def test_an_update_in_another_layout_than_its_value_returns_nothing(backend):
    z, x = aligned_zeros((256, 16), "f4"), aligned_zeros((16, 256), "f4").T
    x[...] = np.arange(x.size).reshape(x.shape)
    kernel = tilery.loads(ADD_TILE).k
    backend.run(kernel, z, x, grid=2)
    assert (z[:, :8] == 2 * x[:, :8]).all() and not z[:, 8:].any()
    assert "atom." not in kernel.compile(z, x, arch="sm_90a").ptx


NEVER_MULTIPLIES = """
#[cutile::entry()]
fn k(z: &mut Tensor<i32, {[64, 128]}>, a: &Tensor<i8, {[-1, -1]}>, b: &Tensor<f32, {[-1, 98]}>,
     pages: &Tensor<i32, {[-1]}>, n: i32) {
    let (mut total, mut k) = (constant(0i32, shape![64, 128]), 0);
    while k < n {
        if k >= 0 { break; }
        let left = a.partition(shape![64, 64]).load([pages[k], 0]).transpose();
        let right = b.load_tile(shape![128, 64], [0, k]).transpose();
        total = mma(left, convert_tile(right), total);
        k += 1;
    }
    z.store(total);
}
"""


def test_rings_may_outlive_the_multiplies_that_they_fed(backend):
    z, a, b = np.ones((64, 128), "i4"), np.ones((64, 64), "i1").T, np.ones((128, 100), "f4")[:, :98]
    backend.run(tilery.loads(NEVER_MULTIPLIES).k, z, a, b, np.zeros(2, "i4"), 2)
    assert not z.any()
