"""What is the interpreter's own: batches, diverging blocks, their order, and wild pointers."""

import numpy as np
import pytest

import tilery
from tilery.compiler.interpreter import execution

pytestmark = pytest.mark.filterwarnings("error")

KERNELS = tilery.loads("""
fn one(n: i32) -> Tile<i32, { [1] }> { n.broadcast(const_shape![1]) }

fn at(base: *mut i32, index: Tile<i32, { [4] }>) -> PointerTile<*mut i32, { [4] }> {
    pointer_to_tile(base).reshape(const_shape![1]).broadcast(const_shape![4]).offset_tile(index)
}

#[cutile::entry]
fn collatz(steps: &mut Tensor<i32, { [1] }>) {
    let mut n = get_tile_block_id().0 + 1;
    let mut count = 0;
    while n != 1 {
        if n % 2 == 0 { n = n / 2; } else { n = 3 * n + 1; }
        count += 1;
    }
    steps.store(one(count));
}

#[cutile::entry]
fn ragged_sums(z: &mut Tensor<i32, { [1, 4] }>, x: &Tensor<i32, { [-1, -1] }>) {
    let id = get_tile_block_id().0;
    let mut total: Tile<i32, { [1, 4] }> = constant(0, const_shape![1, 4]);
    for row in (id % 3..id).step_by((1 + id % 2) as usize) {
        total = total + x.load_tile(const_shape![1, 4], [row, id % 3 - 1]);
    }
    z.store(total);
}

#[cutile::entry]
fn ids(z: &mut Tensor<i32, { [1, 1, 1] }>) {
    let (x, y, w) = get_tile_block_id();
    z.store((x * 10000 + y * 100 + w).broadcast(const_shape![1, 1, 1]));
}

#[cutile::entry]
fn swap(x: &mut Tensor<i32, { [4] }>, y: &mut Tensor<i32, { [4] }>) {
    let (from_x, from_y) = (x.load(), y.load());
    if get_tile_block_id().0 % 2 == 0 { x.store(from_y); }
    y.store(from_x);
}

#[cutile::entry]
fn copy(z: &mut Tensor<f32, { [4, 8] }>, x: &Tensor<f32, { [-1, -1] }>) {
    z.store(load_tile_like(x, z) + 1.0);
}

#[cutile::entry]
unsafe fn tickets(z: &mut Tensor<i32, { [4] }>, counters: *mut i32) {
    let i: Tile<i32, { [4] }> = iota(const_shape![4]);
    let (old, _) = atomic_rmw_tko(
        at(counters, i / 3), i * 0 + 1, atomic::Add, ordering::Relaxed, scope::Device, None, None);
    z.store(old);
}

#[cutile::entry]
unsafe fn pile_up(z: &mut Tensor<f32, { [64] }>, totals: *mut f32) {
    let i: Tile<i32, { [64] }> = iota(z.shape());
    let cells = pointer_to_tile(totals).reshape(const_shape![1]).broadcast(z.shape());
    let (old, _) = atomic_rmw_tko(cells.offset_tile(i / 60), z.load(), atomic::AddF,
        ordering::Relaxed, scope::Device, None, None);
    z.store(old);
}

#[cutile::entry]
unsafe fn take_turns(state: *mut i32) {
    let id = get_tile_block_id().0;
    let (turn, total) = (pointer_to_tile(state), pointer_to_tile(state).offset(1));
    loop {
        let (now, _) = load_ptr_tko(
            turn, ordering::Acquire, Some(scope::Device), None, None, None, Latency::<0>);
        if tile_to_scalar(now) == id { break; }
    }
    let (sum, _) = load_ptr_tko(
        total, ordering::Weak, None::<scope::Device>, None, None, None, Latency::<0>);
    store_ptr_tko(total, sum * 2 + scalar_to_tile(id), ordering::Weak, None::<scope::Device>,
        None, None, Latency::<0>);
    store_ptr_tko(turn, scalar_to_tile(id + 1), ordering::Release, Some(scope::Device),
        None, None, Latency::<0>);
}

#[cutile::entry]
fn chatter() {
    let (x, y, _) = get_tile_block_id();
    cuda_tile_print!("({}", x);
    cuda_tile_print!(" {})", y);
}

#[cutile::entry]
unsafe fn poke(base: *mut i32, first: i32, limit: i32) {
    let i: Tile<i32, { [4] }> = iota(const_shape![4]);
    store_ptr_tko(at(base, i + first), i + 1, ordering::Weak, None::<scope::Device>,
        Some(lt_tile(i, limit.broadcast(const_shape![4]))), None, Latency::<0>);
}

#[cutile::entry]
unsafe fn peek(z: &mut Tensor<i32, { [4] }>, base: *mut i32, shift: i64, stride: i32) {
    let address: Tile<i64, { [] }> = ptr_to_int(pointer_to_tile(base));
    let moved: PointerTile<*mut i32, { [] }> = int_to_ptr(address + scalar_to_tile(shift));
    let view: Tensor<i32, { [4] }> = make_tensor_view(
        moved, const_shape![4], Array::<{ [-1] }> { dims: &[stride] }, new_token_unordered());
    z.store(view.load_tile(const_shape![4], [0]));
}

#[cutile::entry]
fn picky(z: &mut Tensor<i32, { [1] }>, x: &Tensor<i32, { [-1] }>) {
    let value = load_tile_like(x, z);
    cuda_tile_assert!(ne_tile(value, one(2)), "no twos");
    cuda_tile_assert!(ne_tile(value, one(1)), "no ones");
    z.store(value);
}
""")


@pytest.fixture(params=[1, 7, 1 << 15])
def batch(request, monkeypatch):
    """No result may depend on how many blocks run together."""
    monkeypatch.setattr(execution, "_BATCH_BLOCKS", request.param)


def test_blocks_leave_a_while_loop_at_different_times(batch):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    z = np.zeros(26, np.int32)
    KERNELS.collatz(z).sync()
    assert z.tolist() == [steps(n) for n in range(1, 27)]


def test_blocks_differ_in_the_bounds_of_a_loop_and_in_the_edges_that_they_meet(batch):
    x, z = np.arange(120, dtype=np.int32).reshape(20, 6), np.ones((23, 4), np.int32)
    KERNELS.ragged_sums(z, x).sync()
    padded = np.pad(x, ((0, 3), (4, 2))).reshape(23, 3, 4)
    np.testing.assert_array_equal(
        z, [padded[i % 3 : i : 1 + i % 2, i % 3].sum(0) for i in range(23)]
    )


@pytest.mark.parametrize("grid", [(3, 4, 5), (1, 9, 1), (8, 1, 2)])
def test_block_ids(batch, grid):
    z = np.zeros(grid, np.int32)
    KERNELS.ids(z).sync()
    np.testing.assert_array_equal(z, np.tensordot([10000, 100, 1], np.indices(grid), 1))


def test_a_loaded_tile_outlives_a_store_to_its_memory(batch):
    x, y = np.arange(64, dtype=np.int32), -np.arange(64, dtype=np.int32)
    KERNELS.swap(x, y).sync()
    np.testing.assert_array_equal(y, np.arange(64))
    np.testing.assert_array_equal(x, np.where(y // 4 % 2, y, -y))


@pytest.mark.parametrize(
    "view",
    [lambda x: x, np.transpose, lambda x: x[::-1, ::-2], lambda x: np.broadcast_to(x[0], x.shape)],
)
def test_strides_and_ragged_edges(batch, view):
    x = view(np.arange(19 * 21, dtype=np.float32).reshape(19, 21))
    z = np.zeros((x.shape[0] + 1, x.shape[1] + 1), np.float32)
    KERNELS.copy(z[:-1, :-1], x).sync()
    np.testing.assert_array_equal(z, np.pad(x + 1, (0, 1)))


def test_atomics_take_effect_block_by_block_and_lane_by_lane():
    z, counters = np.zeros(12, np.int32), np.zeros(2, np.int32)
    KERNELS.tickets(z, tilery.pointer(counters)).sync()
    assert z.tolist() == [0, 1, 2, 0, 3, 4, 5, 1, 6, 7, 8, 2]
    assert counters.tolist() == [9, 3]


@pytest.mark.parametrize(("addend", "step"), [(3.0, 3.0), (2.0**-120, 2.0**-120), (2.0**-127, 0)])
def test_many_atomic_lanes_on_one_address(addend, step):
    z, totals = np.full(64, addend, np.float32), np.zeros(2, np.float32)
    KERNELS.pile_up(z, tilery.pointer(totals)).sync()
    assert z.tolist() == [step * n for n in (*range(60), *range(4))]
    assert totals.tolist() == [60 * step, 4 * step]


def test_a_block_may_wait_for_an_earlier_one():
    state = np.zeros(2, np.int32)
    KERNELS.take_turns(tilery.pointer(state), grid=(5,)).sync()
    assert state.tolist() == [5, 26]


def test_blocks_print_in_order(capfd):
    KERNELS.chatter(grid=(2, 2), stream=tilery.Stream("cpu")).sync()
    assert capfd.readouterr().out == "(0 0)(1 0)(0 1)(1 1)"


@pytest.mark.parametrize("first", [-1, 5, 2**30, -(2**31)])
def test_a_pointer_outside_the_arguments_is_an_error_and_writes_nothing(first):
    memory = np.zeros(16, np.int32)
    with pytest.raises(tilery.KernelError, match=r"`poke` failed at .*:\d+:\d+: .* outside"):
        KERNELS.poke(tilery.pointer(memory[4:12]), first, 4, grid=(1,)).sync()
    assert not memory.any()


def test_a_masked_lane_may_point_anywhere():
    memory = np.zeros(8, np.int32)
    KERNELS.poke(tilery.pointer(memory), 6, 2, grid=(1,)).sync()
    KERNELS.poke(tilery.pointer(memory), 2**30, 0, grid=(1,)).sync()
    assert memory.tolist() == [0, 0, 0, 0, 0, 0, 1, 2]


@pytest.mark.parametrize(
    ("shift", "stride", "complaint"),
    [(0, 3, "outside"), (0, -1, "outside"), (2**63 - 8, 1, "outside"), (2, 1, "misaligned")],
)
def test_a_view_over_a_bad_pointer_is_an_error(shift, stride, complaint):
    z, memory = np.zeros(4, np.int32), np.ones(8, np.int32)
    with pytest.raises(tilery.KernelError, match=complaint):
        KERNELS.peek(z, tilery.pointer(memory), shift, stride).sync()


def test_the_first_block_to_fail_is_reported_and_the_kernel_runs_on(batch):
    x = np.array([0, 1, 2, *range(3, 20)], np.int32)
    z = np.zeros_like(x)
    with pytest.raises(tilery.KernelError, match=r"kernel `picky` failed at .*:\d+:5: no ones"):
        KERNELS.picky(z, x).sync()
    np.testing.assert_array_equal(z, x)
