//! Linear attention and state-space scans.
#[cutile::module]
mod linear {
    use cutile::core::*;
    use crate::common::*;

    /// Gated linear attention (Mamba-2's SSD) by chunks of C: S_t = exp(g_t) S_{t-1} + k_t v_t', o_t = q_t S_t.
    /// Tensors are [heads, length, D]; a block owns BV value columns of a whole head, so LENGTH must cover it.
    #[cutile::entry]
    fn chunked<E: ElementType, const LENGTH: i32, const C: i32, const D: i32, const BV: i32>(
        o: &mut Tensor<E, { [1, LENGTH, BV] }>,
        q: &Tensor<E, { [-1, -1, D] }>, k: &Tensor<E, { [-1, -1, D] }>, v: &Tensor<E, { [-1, -1, -1] }>, g: &Tensor<f32, { [-1, -1] }>,
    ) {
        let (head, _, part) = get_tile_block_id();
        let mut out = o.partition_mut(shape![1, C, BV]);
        let mut state = zeros(shape![D, BV]);
        for i in 0..ceil_div(q.shape()[1], C) {
            let query = q.load_tile(shape![1, C, D], [head, i, 0]).reshape(shape![C, D]);
            let key = k.load_tile(shape![1, C, D], [head, i, 0]).reshape(shape![C, D]);
            let value = v.load_tile(shape![1, C, BV], [head, i, part]).reshape(shape![C, BV]);
            let gate = g.load_tile(shape![1, C], [head, i]).reshape(shape![C]);
            let decay = scan_sum(gate, 0, reverse::Forward, 0.0);
            let whole: f32 = tile_to_scalar(reduce_sum(gate, 0));
            let square = shape![C, C];
            let scores = mma(query, key.transpose(), zeros(square)) * exp(across(decay, square) - down(decay, square));
            let scores = select(causal(0, 0, square), scores, zeros(square));
            let past = mma(query, convert_tile(state), zeros(shape![C, BV])) * across(exp(decay), shape![C, BV]);
            let result = mma(convert_tile(scores), value, past);
            out.store(convert_tile(result.reshape(shape![1, C, BV])), [0, i, 0]);
            let faded: Tile<f32, { [C, BV] }> = convert_tile(value) * across(exp(whole - decay), shape![C, BV]);
            state = mma(key.transpose(), convert_tile(faded), state * whole.exp());
        }
    }

    /// A pair of floats travels as a u64, for a `scan` of one tile.
    fn join<const S: [i32; 2]>(a: Tile<f32, S>, b: Tile<f32, S>) -> Tile<u64, S> {
        let (a, b): (Tile<u32, S>, Tile<u32, S>) = (bitcast(a), bitcast(b));
        let (a, b): (Tile<u64, S>, Tile<u64, S>) = (exti(a), exti(b));
        (a << 32) | b
    }

    fn float(bits: u32) -> f32 {
        tile_to_scalar(bitcast(scalar_to_tile(bits)))
    }

    fn bits(x: f32) -> u64 {
        let word: u32 = tile_to_scalar(bitcast(scalar_to_tile(x)));
        word as u64
    }

    fn compose(l: u64, r: u64) -> u64 {
        let (la, lb, ra, rb) = (float((l >> 32) as u32), float(l as u32), float((r >> 32) as u32), float(r as u32));
        (bits(la * ra) << 32) | bits(lb * ra + rb)
    }

    /// h_t = a_t h_{t-1} + b_t along each row: the core of Mamba's selective scan.
    #[cutile::entry]
    fn recurrence<const BM: i32, const L: i32>(h: &mut Tensor<f32, { [BM, L] }>, a: &Tensor<f32, { [-1, -1] }>, b: &Tensor<f32, { [-1, -1] }>) {
        let pairs = scan(join(load_tile_like(a, h), load_tile_like(b, h)), 1, reverse::Forward, 0x3f80000000000000u64, |l, r| compose(l, r));
        let low: Tile<u32, { [BM, L] }> = convert_tile(pairs);
        h.store(bitcast(low));
    }
}
