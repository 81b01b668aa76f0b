//! Variations on a matrix product. Each is a plain loop over K; the compiler picks the tensor-core
//! instruction, pipelines the loads and orders the blocks.

#[cutile::module]
mod matmul {
    use cutile::core::*;

    /// `x * sigmoid(gate)`.
    fn gated<const M: i32, const N: i32>(
        x: Tile<f32, { [M, N] }>,
        gate: Tile<f32, { [M, N] }>,
    ) -> Tile<f32, { [M, N] }> {
        true_div(x, exp2(gate * -1.442695, ftz::Enabled) + 1.0)
    }

    /// `c = gelu(a b + bias)`, with the tanh form of GELU: (1 + tanh(u)) / 2 is sigmoid(2 u).
    #[cutile::entry(preconditions = (
        dim(a, 1) == dim(b, 0), dim(c, 0) == dim(a, 0), dim(c, 1) == dim(b, 1),
        dim(bias, 0) == dim(c, 1),
    ))]
    fn gemm_bias_gelu<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        c: &mut Tensor<E, { [BM, BN] }>,
        a: &Tensor<E, { [-1, -1] }>,
        b: &Tensor<E, { [-1, -1] }>,
        bias: &Tensor<E, { [-1] }>,
    ) {
        let (row, column, _) = get_tile_block_id();
        let a_tiles = a.partition(const_shape![BM, BK]);
        let b_tiles = b.partition(const_shape![BK, BN]);
        let mut acc: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        for k in 0..num_tiles(&a_tiles, 1) {
            acc = mma(a_tiles.load([row, k]), b_tiles.load([k, column]), acc);
        }
        let shift: Tile<f32, { [BN] }> = convert_tile(bias.load_tile(const_shape![BN], [column]));
        let x = acc + shift.reshape(const_shape![1, BN]).broadcast(acc.shape());
        c.store(convert_tile(gated(x, x * (x * x).mul_add(0.07135482, 1.5957691))));
    }

    /// This block's tile of `a` times the transpose of `b`.
    fn row_products<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        a: &Tensor<E, { [-1, -1] }>,
        b: &Tensor<E, { [-1, -1] }>,
        a_tile: Shape<{ [BM, BK] }>,
        b_tile: Shape<{ [BN, BK] }>,
    ) -> Tile<f32, { [BM, BN] }> {
        let (row, column, _) = get_tile_block_id();
        let a_tiles = a.partition(a_tile);
        let b_tiles = b.partition(b_tile);
        let mut acc: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        for k in 0..num_tiles(&a_tiles, 1) {
            acc = mma(a_tiles.load([row, k]), b_tiles.load([column, k]).transpose(), acc);
        }
        acc
    }

    /// `b` is stored [N, K], as a linear layer's weights are.
    #[cutile::entry(preconditions = (
        dim(a, 1) == dim(b, 1), dim(c, 0) == dim(a, 0), dim(c, 1) == dim(b, 0),
    ))]
    fn gemm_transposed<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        c: &mut Tensor<E, { [BM, BN] }>,
        a: &Tensor<E, { [-1, -1] }>,
        b: &Tensor<E, { [-1, -1] }>,
    ) {
        c.store(convert_tile(row_products(a, b, const_shape![BM, BK], const_shape![BN, BK])));
    }

    /// The same on 8-bit floats; `scale` is the product of the two quantization scales.
    #[cutile::entry(preconditions = (
        dim(a, 1) == dim(b, 1), dim(c, 0) == dim(a, 0), dim(c, 1) == dim(b, 0),
    ))]
    fn gemm_fp8<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        c: &mut Tensor<E, { [BM, BN] }>,
        a: &Tensor<f8e4m3fn, { [-1, -1] }>,
        b: &Tensor<f8e4m3fn, { [-1, -1] }>,
        scale: f32,
    ) {
        let product = row_products(a, b, const_shape![BM, BK], const_shape![BN, BK]);
        c.store(convert_tile(product * scale));
    }

    /// `gemm_fp8` with the whole sum left to the tensor cores, which may keep only 14 bits of it.
    #[cutile::entry(preconditions = (
        dim(a, 1) == dim(b, 1), dim(c, 0) == dim(a, 0), dim(c, 1) == dim(b, 0),
    ))]
    fn gemm_fp8_fast<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        c: &mut Tensor<E, { [BM, BN] }>,
        a: &Tensor<f8e4m3fn, { [-1, -1] }>,
        b: &Tensor<f8e4m3fn, { [-1, -1] }>,
        scale: f32,
    ) {
        let (row, column, _) = get_tile_block_id();
        let a_tiles = a.partition(const_shape![BM, BK]);
        let b_tiles = b.partition(const_shape![BN, BK]);
        let mut acc: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        for k in 0..num_tiles(&a_tiles, 1) {
            let (left, right) = (a_tiles.load([row, k]), b_tiles.load([column, k]).transpose());
            acc = mmaf_with_fast_acc(left, right, acc, fast_acc::Enabled);
        }
        c.store(convert_tile(acc * scale));
    }

    #[cutile::entry(preconditions = (
        dim(c, 0) == dim(a, 0), dim(c, 0) == dim(b, 0),
        dim(a, 2) == dim(b, 1), dim(c, 1) == dim(a, 1), dim(c, 2) == dim(b, 2),
    ))]
    fn gemm_batched<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        c: &mut Tensor<E, { [1, BM, BN] }>,
        a: &Tensor<E, { [-1, -1, -1] }>,
        b: &Tensor<E, { [-1, -1, -1] }>,
    ) {
        let (batch, row, column) = get_tile_block_id();
        let a_tiles = a.partition(const_shape![1, BM, BK]);
        let b_tiles = b.partition(const_shape![1, BK, BN]);
        let mut acc: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        for k in 0..num_tiles(&a_tiles, 2) {
            let left = a_tiles.load([batch, row, k]).reshape(const_shape![BM, BK]);
            let right = b_tiles.load([batch, k, column]).reshape(const_shape![BK, BN]);
            acc = mma(left, right, acc);
        }
        c.store(convert_tile(acc.reshape(const_shape![1, BM, BN])));
    }

    /// `y = silu(x gate) * (x up)`: two products that share each tile of `x`.
    #[cutile::entry(preconditions = (
        dim(x, 1) == dim(gate, 0), dim(x, 1) == dim(up, 0),
        dim(y, 0) == dim(x, 0), dim(y, 1) == dim(gate, 1), dim(y, 1) == dim(up, 1),
    ))]
    fn gated_mlp<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
        y: &mut Tensor<E, { [BM, BN] }>,
        x: &Tensor<E, { [-1, -1] }>,
        gate: &Tensor<E, { [-1, -1] }>,
        up: &Tensor<E, { [-1, -1] }>,
    ) {
        let (row, column, _) = get_tile_block_id();
        let x_tiles = x.partition(const_shape![BM, BK]);
        let gate_tiles = gate.partition(const_shape![BK, BN]);
        let up_tiles = up.partition(const_shape![BK, BN]);
        let mut gates: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        let mut ups: Tile<f32, { [BM, BN] }> = constant(0.0, const_shape![BM, BN]);
        for k in 0..num_tiles(&x_tiles, 1) {
            let tile = x_tiles.load([row, k]);
            gates = mma(tile, gate_tiles.load([k, column]), gates);
            ups = mma(tile, up_tiles.load([k, column]), ups);
        }
        y.store(convert_tile(gated(gates * ups, gates)));
    }
}
