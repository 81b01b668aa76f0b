// Kernels with matrix multiplies, for the tests of the block passes and of the lowering.
#[cutile::module]
mod matrix {
    use cutile::core::*;

    fn product<E: ElementType, const M: i32, const K: i32>(
        a: &Tensor<E, { [-1, -1] }>,
        b: &Tensor<E, { [-1, -1] }>,
    ) -> Tile<f32, { [M, 128] }> {
        let (row, column, _) = get_tile_block_id();
        let mut acc: Tile<f32, { [M, 128] }> = constant(0.0, const_shape![M, 128]);
        for k in 0..ceil_div(a.shape()[1], K) {
            let left = a.load_tile(const_shape![M, K], [row, k]);
            acc = mma(left, b.load_tile(const_shape![K, 128], [k, column]), acc);
        }
        acc
    }

    #[cutile::entry(preconditions = (dim(c, 1) % 8 == 0,))]
    fn gemm(c: &mut Tensor<f16, { [128, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(convert_tile(product::<f16, 128, 64>(a, b)));
    }

    /// One warpgroup's worth of rows, of any length.
    #[cutile::entry()]
    fn short(c: &mut Tensor<f16, { [64, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(convert_tile(product::<f16, 64, 32>(a, b)));
    }

    /// Too few rows for `wgmma`.
    #[cutile::entry()]
    fn thin(c: &mut Tensor<f32, { [16, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(product::<f16, 16, 64>(a, b));
    }

    #[cutile::entry()]
    fn exact(c: &mut Tensor<f32, { [64, 128] }>, a: &Tensor<f32, { [-1, -1] }>, b: &Tensor<f32, { [-1, -1] }>) {
        c.store(product::<f32, 64, 8>(a, b));
    }

    #[cutile::entry()]
    fn eight_bits(c: &mut Tensor<f32, { [64, 128] }>, a: &Tensor<f8e4m3fn, { [-1, -1] }>, b: &Tensor<f8e4m3fn, { [-1, -1] }>) {
        c.store(product::<f8e4m3fn, 64, 64>(a, b));
    }

    /// Two dependent multiplies, as in attention.
    #[cutile::entry()]
    fn chained(o: &mut Tensor<f32, { [128, 64] }>, q: &Tensor<f16, { [-1, 64] }>, k: &Tensor<f16, { [-1, 64] }>, v: &Tensor<f16, { [-1, 64] }>) {
        let query = load_tile_like(q, o);
        let zero: Tile<f32, { [128, 64] }> = constant(0.0, const_shape![128, 64]);
        let mut acc = zero;
        for j in 0..ceil_div(k.shape()[0], 64) {
            let scores = mma(query, k.load_tile(const_shape![64, 64], [j, 0]).transpose(), zero);
            let weights: Tile<f16, { [128, 64] }> = convert_tile(exp(scores));
            acc = mma(weights, v.load_tile(const_shape![64, 64], [j, 0]), acc);
        }
        o.store(acc);
    }

    /// Each trip writes what the next one reads.
    #[cutile::entry()]
    unsafe fn feedback(x: &Tensor<f16, { [-1, 64] }>, trips: i32) {
        let shape = const_shape![64, 64];
        let mut written = x.partition_full_mut(shape);
        for i in 0..trips {
            let tile = x.load_tile(shape, [i, 0]);
            let square: Tile<f32, { [64, 64] }> = mma(tile, tile, constant(0.0, shape));
            let next: Tile<f16, { [64, 64] }> = convert_tile(square);
            written.store(next, [i + 1, 0]);
        }
    }
}
