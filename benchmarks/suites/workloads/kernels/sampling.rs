//! Routing, sorting and sampling, without the standard library.
#[cutile::module]
mod sampling {
    use cutile::core::*;
    use crate::common::*;

    /// The K largest logits of each row by repeated argmax, and their softmax.
    #[cutile::entry]
    fn route<const BM: i32, const K: i32, const N: i32>(
        gates: &mut Tensor<f32, { [BM, K] }>, ids: &mut Tensor<i32, { [BM, K] }>, logits: &Tensor<f32, { [-1, N] }>,
    ) {
        let (wide, narrow) = (shape![BM, N], shape![BM, K]);
        let mut x = logits.load_tile(wide, [program_id(0), 0]);
        let (columns, ranks) = (down(from(0, shape![N]), wide), down(from(0, shape![K]), narrow));
        let (mut best, mut chosen) = (zeros(narrow), constant(0, narrow));
        for rank in 0..K {
            let top: Tile<f32, { [BM] }> = reduce_max(x, 1);
            let id: Tile<i32, { [BM] }> = reduce_min(select(eq_tile(x, across(top, wide)), columns, constant(N, wide)), 1);
            let here = eq_tile(ranks, rank.broadcast(narrow));
            best = select(here, across(top, narrow), best);
            chosen = select(here, across(id, narrow), chosen);
            x = hide(x, ne_tile(columns, across(id, wide)));
        }
        let weights = exp(best - across(reduce_max(best, 1), narrow));
        gates.store(weights / across(reduce_sum(weights, 1), narrow));
        ids.store(chosen);
    }

    /// Compares elements STEP apart, then half as far and so on, in runs of RUN that alternate in direction.
    fn merge<const N: i32, const RUN: i32, const STEP: i32>(x: Tile<f32, { [N] }>) -> Tile<f32, { [N] }> {
        let (pairs, half) = (shape![N / (2 * STEP), 2, STEP], shape![N / (2 * STEP), 1, STEP]);
        let low: Tile<f32, { [N / (2 * STEP), STEP] }> = reduce_min(x.reshape(pairs), 1);
        let high: Tile<f32, { [N / (2 * STEP), STEP] }> = reduce_max(x.reshape(pairs), 1);
        let i = from(0, shape![N]);
        let takes_low = eq_tile((i / STEP) & 1, (i / RUN) & 1);
        let x = select(takes_low, low.reshape(half).broadcast(pairs).reshape(shape![N]), high.reshape(half).broadcast(pairs).reshape(shape![N]));
        if STEP > 1 { merge::<N, RUN, { STEP / 2 }>(x) } else { x }
    }

    fn bitonic<const N: i32, const RUN: i32>(x: Tile<f32, { [N] }>) -> Tile<f32, { [N] }> {
        let x = merge::<N, RUN, { RUN / 2 }>(x);
        if RUN < N { bitonic::<N, { RUN * 2 }>(x) } else { x }
    }

    #[cutile::entry]
    fn sort<const N: i32>(y: &mut Tensor<f32, { [1, N] }>, x: &Tensor<f32, { [-1, N] }>) {
        y.store(bitonic::<N, 2>(load_tile_like(x, y).reshape(shape![N])).reshape(shape![1, N]));
    }

    /// Top-p sampling without a sort: 20 bisections of the cut-off, then the inverse CDF at `u`.
    #[cutile::entry]
    fn top_p<const B: i32>(token: &mut Tensor<i32, { [1] }>, probs: &Tensor<f32, { [-1, -1] }>, u: &Tensor<f32, { [-1] }>, p: f32) {
        let (row, shape) = (program_id(0), shape![B]);
        let steps = ceil_div(probs.shape()[1], B);
        let zero = constant(0.0f32, shape);
        let (mut low, mut high, mut mass) = (-32.0f32, 0.0f32, 1.0f32);
        for _ in 0..20 {
            let middle = (low + high) * 0.5;
            let mut sums = zero;
            for j in 0..steps {
                let x = probs.load_tile(shape![1, B], [row, j]).reshape(shape);
                sums += select(ge_tile(x, middle.exp2().broadcast(shape)), x, zero);
            }
            let kept: f32 = tile_to_scalar(reduce_sum(sums, 0));
            if kept >= p { low = middle; mass = kept; } else { high = middle; }
        }
        let (target, mut before) = (at(u, row) * mass, 0.0f32);
        let mut below = constant(0, shape);
        for j in 0..steps {
            let x = probs.load_tile(shape![1, B], [row, j]).reshape(shape);
            let x = select(ge_tile(x, low.exp2().broadcast(shape)), x, zero);
            below += convert_tile(lt_tile(scan_sum(x, 0, reverse::Forward, 0.0) + before, target.broadcast(shape)));
            before += tile_to_scalar(reduce_sum(x, 0));
        }
        token.store(reduce_sum(below, 0));
    }
}
