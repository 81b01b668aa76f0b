#[cutile::module]
mod clusters {
    use cutile::core::*;

    /// `c += a @ b.T` if ADD, else `c = a @ b.T`, in steps of STEP tiles along K.
    #[cutile::entry()]
    fn gemm<E: ElementType, S: ElementType, const BM: i32, const BN: i32, const BK: i32, const ADD: bool, const STEP: i32>(
        c: &mut Tensor<S, { [BM, BN] }>, a: &Tensor<E, { [-1, -1] }>, b: &Tensor<E, { [-1, -1] }>,
    ) {
        let (i, j, _) = get_tile_block_id();
        let mut acc = if ADD { c.load() } else { constant(S::ZERO, const_shape![BM, BN]) };
        for k in (0..ceil_div(a.shape()[1], BK)).step_by(STEP as usize) {
            let right = b.load_tile(const_shape![BN, BK], [j, k]);
            acc = mma(a.load_tile(const_shape![BM, BK], [i, k]), right.transpose(), acc);
        }
        c.store(acc);
    }

    /// Two sums, and a reduction of their product.
    #[cutile::entry()]
    fn gated(
        c: &mut Tensor<f32, { [64, 1] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>,
    ) {
        let (i, j, _) = get_tile_block_id();
        let mut gate: Tile<f32, { [64, 32] }> = constant(0.0, const_shape![64, 32]);
        let mut up = gate;
        for k in 0..ceil_div(a.shape()[1], 64) {
            let left = a.load_tile(const_shape![64, 64], [i, k]);
            gate = mma(left, b.load_tile(const_shape![32, 64], [2 * j, k]).transpose(), gate);
            up = mma(left, b.load_tile(const_shape![32, 64], [2 * j + 1, k]).transpose(), up);
        }
        let sums: Tile<f32, { [64] }> = reduce_sum(gate * up, 1);
        c.store(sums.reshape(const_shape![64, 1]));
    }

    /// Centres each row in place. Also gives its sum, and the last of its elements that is not 0.
    #[cutile::entry()]
    fn centre<const BM: i32, const BN: i32>(
        x: &mut Tensor<i32, { [BM, BN] }>, sums: &mut Tensor<i32, { [BM, 1] }>, lasts: &mut Tensor<i32, { [BM, 1] }>,
    ) {
        let rows = x.load();
        let sum: Tile<i32, { [BM] }> = reduce_sum(rows, 1);
        let last: Tile<i32, { [BM] }> = reduce(rows, 1, 0, |a, b| if b == 0 { a } else { b });
        let sum = sum.reshape(const_shape![BM, 1]);
        x.store(rows - sum.broadcast(rows.shape()));
        sums.store(sum);
        lasts.store(last.reshape(const_shape![BM, 1]));
    }

    /// Takes each row's largest element from it, and scales it by `gain` if asked.
    #[cutile::entry()]
    fn level<E: ElementType, const BN: i32, const SCALED: bool>(
        y: &mut Tensor<E, { [1, BN] }>, x: &Tensor<E, { [-1, -1] }>, gain: &Tensor<E, { [-1] }>,
    ) {
        let row = load_tile_like(x, y);
        let top: Tile<E, { [1] }> = reduce_max(row, 1);
        let mut row = row - top.reshape(const_shape![1, 1]).broadcast(row.shape());
        if SCALED {
            row = row * gain.load_tile(const_shape![BN], [0]).reshape(row.shape());
        }
        y.store(row);
    }

    /// Each block takes every so many rows of tiles, and its host expects it to have two CTAs.
    #[cutile::entry(optimization_hints = (sm_90 = (num_cta_in_cga = 2,),))]
    unsafe fn persistent(c: &Tensor<f32, { [-1, -1] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        let mut tiles = c.partition_full_mut(const_shape![128, 64]);
        for i in (program_id(0)..ceil_div(a.shape()[0], 128)).step_by(num_programs(0) as usize) {
            let mut acc: Tile<f32, { [128, 64] }> = constant(0.0, const_shape![128, 64]);
            for k in 0..ceil_div(a.shape()[1], 32) {
                let right = b.load_tile(const_shape![64, 32], [0, k]);
                acc = mma(a.load_tile(const_shape![128, 32], [i, k]), right.transpose(), acc);
            }
            tiles.store(acc, [i, 0]);
        }
    }
}
