"""What a block's optimised code does must be what its source says, in the source's order."""

import numpy as np
import pytest

import tilery

OVERLAPPING_ROWS = """
#[cutile::entry]
unsafe fn k(z: &mut Tensor<i32, {[-1, -1]}>, p: *mut i32, rows: i32) {
    let w: Tensor<i32, {[-1, 1024]}> = make_tensor_view(
        pointer_to_tile(BASE), Shape::<{[-1, 1024]}> { dims: &[rows] },
        Array::<{[-1, 1]}> { dims: &[STRIDE] }, new_token_unordered());
    let s = shape![1, 1024];
    for i in 0..rows {
        w.partition_full_mut(s).store(w.load_tile(s, [i, 0]) + 1, [i, 0]);
    }
}"""


@pytest.mark.parametrize("base", ["p", "cast_mut(z.as_ptr())"])
def test_rows_of_a_view_may_overlap_whatever_its_root(backend, base):
    kernel = tilery.loads(OVERLAPPING_ROWS.replace("BASE", base).replace("STRIDE", "33")).k
    z, p = np.zeros((2, 64, 33), np.int32)
    backend.run(kernel, tilery.partition(z, [64, 64]), tilery.pointer(p), 3)
    expected = sum(np.roll(np.arange(z.size) < 1024, 33 * row) for row in range(3))
    np.testing.assert_array_equal((z + p).ravel(), expected)


def test_a_tile_stored_on_every_trip_ends_with_the_last(backend):
    kernel = tilery.loads("""
    #[cutile::entry]
    fn k(mut z: MappedPartitionMut<f32, {[64, 64]}, {[1, 1]}>,
         a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>) {
        let m = program_id(0);
        let at = z.index(m, num_programs(0), 1);
        let mut acc = constant(0.0f32, shape![64, 64]);
        for j in 0..a.shape()[1] / 16 {
            let left = a.load_tile(shape![64, 16], [m, j]);
            acc = mma(left, b.load_tile(shape![16, 64], [j, 0]), acc);
            z.store(acc, at);
        }
    }""").k
    z, ones = np.zeros((128, 64), np.float32), np.ones((128, 64), np.float16)
    backend.run(kernel, tilery.partition(z, [64, 64]).map([1, 1], 2), ones, ones[:64])
    assert (z == 64).all()


RUNNING_SUM = tilery.loads("""
#[cutile::entry]
fn k(z: &mut Tensor<f32, {[64]}>, a: &Tensor<f16, {[-1, -1]}>, b: &Tensor<f16, {[-1, -1]}>,
     first: f32, decay: f32) {
    let s = shape![64, 64];
    let mut total = first.broadcast(shape![64]);
    for j in 0..a.shape()[1] / 64 {
        let product = mma(a.load_tile(s, [0, j]), b.load_tile(s, [j, 0]), constant(0.0f32, s));
        let sums: Tile<f32, {[64]}> = reduce_sum(product, 1);
        total = total * decay + sums;
    }
    z.store(total);
}""").k


@pytest.mark.parametrize(("first", "decay"), [(1e-5, 1.0), (1.0, np.inf)])
def test_a_running_sum_that_may_cancel_keeps_its_order(backend, first, decay):
    z, b = np.zeros(64, np.float32), np.zeros((320, 64), np.float16)
    b[:, 0], b[:, 2] = 1, -1
    backend.run(RUNNING_SUM, z, np.ones((64, 320), np.float16), b, first, decay)
    assert (z == np.float32(first * decay)).all()


def test_no_kernel_lets_its_dependents_start_unasked():
    assert "launch_dependents" not in RUNNING_SUM.compile(arch="sm_90a").ptx
