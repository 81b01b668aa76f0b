//! Kernels that the tests run with tiles far too small, or far too large, for one thread block.

#[cutile::module]
mod sizes {
    use cutile::core::*;

    unsafe fn vector(pointer: *mut f32, length: i32) -> Tensor<f32, { [-1] }> {
        let shape: Shape<{ [-1] }> = Shape::<{ [-1] }> { dims: &[length] };
        let strides: Array<{ [-1] }> = Array::<{ [-1] }> { dims: &[1i32] };
        make_tensor_view(pointer_to_tile(pointer), shape, strides, new_token_unordered())
    }

    #[cutile::entry()]
    unsafe fn double_raw<const B: i32>(to: *mut f32, from: *mut f32, length: i32) {
        let block = get_tile_block_id().0;
        let tile = vector(from, length).partition(shape![B]).load([block]);
        let mut results = vector(to, length);
        results.partition_mut(shape![B]).store(tile + tile, [block]);
    }

    #[cutile::entry()]
    fn bump<const M: i32, const N: i32>(y: &mut Tensor<i32, { [M, N] }>) {
        let (row, column, _) = get_tile_block_id();
        y.store(y.load() + (100 * row + column));
    }

    #[cutile::entry()]
    fn below<const B: i32>(y: &mut Tensor<i32, { [B] }>, limit: i32) {
        cuda_tile_assert!(get_tile_block_id().0 < limit, "past the limit");
        let block = get_tile_block_id().0;
        cuda_tile_assert!(gt_tile(y.load(), constant(0, shape![B])), "not positive");
        y.store(block.broadcast(shape![B]));
    }

    /// Odd blocks leave early, and the others add `rounds` tiles.
    #[cutile::entry()]
    fn even_blocks<const B: i32>(y: &mut Tensor<i32, { [B] }>, x: &Tensor<i32, { [-1] }>, rounds: i32) {
        let block = get_tile_block_id().0;
        if block % 2 == 1 {
            return;
        }
        let mut total = y.load();
        for round in 0..rounds {
            total = total + x.load_tile(shape![B], [block + round]);
        }
        y.store(total);
    }

    #[cutile::entry()]
    unsafe fn total<const B: i32>(sum: *mut i32, x: &Tensor<i32, { [-1] }>) {
        let part: Tile<i32, { [] }> = reduce_sum(x.load_tile(shape![B], [get_tile_block_id().0]), 0);
        atomic_rmw_tko(pointer_to_tile(sum), part, atomic::Add, ordering::Relaxed, scope::Device, None, None);
    }

    #[cutile::entry()]
    fn running_sums<E: ElementType, const N: i32, const BACK: bool>(
        y: &mut Tensor<E, { [1, N] }>,
        x: &Tensor<E, { [-1, -1] }>,
    ) {
        let row = load_tile_like(x, y);
        if BACK {
            y.store(scan_sum(row, 1, reverse::Reverse, E::ZERO));
        } else {
            y.store(scan_sum(row, 1, reverse::Forward, E::ZERO));
        }
    }

    /// The sum of `x + 1` over the whole tile, padding included.
    #[cutile::entry()]
    fn padded_sum<E: ElementType, const N: i32>(y: &mut Tensor<E, { [1] }>, x: &Tensor<E, { [-1] }>) {
        let sum: Tile<E, { [1] }> = reduce_sum(x.load_tile(shape![N], [0]) + E::ONE, 0);
        y.store(sum);
    }

    /// Subtracts the row's maximum in place, after adding `bias` if asked.
    #[cutile::entry()]
    fn level<const N: i32>(y: &mut Tensor<i32, { [1, N] }>, bias: &Tensor<i32, { [-1] }>, biased: bool) {
        let mut row = y.load();
        if biased {
            row = row + bias.load_tile(shape![N], [0]).reshape(shape![1, N]);
        }
        let top: Tile<i32, { [1] }> = reduce_max(row, 1);
        y.store(row - top.reshape(shape![1, 1]).broadcast(shape![1, N]));
    }

    #[cutile::entry()]
    fn flip_in_place<const N: i32>(y: &mut Tensor<f32, { [N, N] }>) {
        y.store(y.load().transpose());
    }

    #[cutile::entry()]
    fn stir<const B: i32, const ROUNDS: i32>(y: &mut Tensor<u32, { [B] }>) {
        let factor: Tile<u32, { [B] }> = constant(0xD2511F53, shape![B]);
        let mut state = y.load();
        for step in (0..2 * ROUNDS).step_by(2) {
            state = mulhii(state, factor) ^ (state * factor) ^ step as u32;
        }
        y.store(state);
    }
}
