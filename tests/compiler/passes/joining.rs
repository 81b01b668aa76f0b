#[cutile::module]
mod joining {
    use cutile::core::*;

    /// `c = a @ b + bias`. NORMALISE takes the largest in each row of a tile off that row.
    #[cutile::entry()]
    fn biased<const BM: i32, const BN: i32, const NORMALISE: bool>(
        c: &mut Tensor<f32, { [BM, BN] }>,
        a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>, bias: &Tensor<f16, { [1, -1] }>,
    ) {
        let (i, j, _) = get_tile_block_id();
        let shape = const_shape![BM, BN];
        let mut acc: Tile<f32, { [BM, BN] }> = constant(0.0, shape);
        for k in 0..ceil_div(a.shape()[1], 32) {
            let left = a.load_tile(const_shape![BM, 32], [i, k]);
            acc = mma(left, b.load_tile(const_shape![32, BN], [k, j]), acc);
        }
        let row: Tile<f32, { [1, BN] }> = convert_tile(bias.load_tile(const_shape![1, BN], [0, j]));
        acc = acc + row.broadcast(shape);
        if NORMALISE {
            let top: Tile<f32, { [BM] }> = reduce_max(acc, 1);
            acc = acc - top.reshape(const_shape![BM, 1]).broadcast(shape);
        }
        c.store(acc);
    }

    /// `c = a @ b`, where each step's product is made from zero and then added.
    #[cutile::entry()]
    fn added<const BM: i32, const BN: i32>(
        c: &mut Tensor<f32, { [BM, BN] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>,
    ) {
        let (i, j, _) = get_tile_block_id();
        let zeros: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        let mut acc = zeros;
        for k in 0..ceil_div(a.shape()[1], 32) {
            let left = a.load_tile(const_shape![BM, 32], [i, k]);
            acc = acc + mma(left, b.load_tile(const_shape![32, BN], [k, j]), zeros);
        }
        c.store(acc);
    }
}
