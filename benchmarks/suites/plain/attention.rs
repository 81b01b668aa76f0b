//! Attention of several kinds. Batches and heads share the first axis.

/// Multi-head latent attention's decode step: all heads share one cache, which is both the keys
/// and the values, and a rotary part that is only keys.
#[cutile::entry]
fn latent_decode<const BM: i32, const BN: i32, const D: i32, const R: i32>(
    out: &mut Tensor<bf16, { [1, BM, D] }>,
    q: &Tensor<bf16, { [-1, -1, D] }>,
    q_rotary: &Tensor<bf16, { [-1, -1, R] }>,
    cache: &Tensor<bf16, { [-1, -1, D] }>,
    cache_rotary: &Tensor<bf16, { [-1, -1, R] }>,
    scale: f32,
) {
    let (batch, heads) = (program_id(0), program_id(1));
    let length = cache.shape()[1];
    let query = q.load_tile(shape![1, BM, D], [batch, heads, 0]).squeeze(0);
    let rotary = q_rotary.load_tile(shape![1, BM, R], [batch, heads, 0]).squeeze(0);
    let mut state = Attention::new(shape![BM, D], scale);
    for j in 0..ceil_div(length, BN) {
        let latent = cache.load_tile(shape![1, BN, D], [batch, j, 0]).squeeze(0);
        let turned = cache_rotary.load_tile(shape![1, BN, R], [batch, j, 0]).squeeze(0);
        let mut scores: Tile<f32, { [BM, BN] }> = 0.0;
        scores = mma(query, latent.transpose(), scores);
        scores = mma(rotary, turned.transpose(), scores);
        let present = arange(j * BN, shape![BN]).unsqueeze(0) < length;
        state = state.step(select(present, scores, f32::NEG_INFINITY), latent);
    }
    out.store((state.output() as bf16).unsqueeze(0));
}

/// Each run of `S` queries sees only the runs of `S` keys that `chosen` lists for it.
#[cutile::entry]
fn block_sparse<const BM: i32, const BN: i32, const S: i32, const D: i32>(
    out: &mut Tensor<bf16, { [1, BM, D] }>,
    q: &Tensor<bf16, { [-1, -1, D] }>,
    k: &Tensor<bf16, { [-1, -1, D] }>,
    v: &Tensor<bf16, { [-1, -1, D] }>,
    chosen: &Tensor<i32, { [-1, -1, -1] }>,
    scale: f32,
) {
    let (head, row) = (program_id(0), program_id(1));
    let query = load_tile_like(q, out).squeeze(0);
    let mut state = Attention::new(shape![BM, D], scale);
    let parts = S / BN;
    for i in 0..chosen.shape()[2] * parts {
        let j = chosen[(head, row * BM / S, i / parts)] * parts + i % parts;
        let keys = k.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        let values = v.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        state = state.step(mma(query, keys.transpose(), constant(0.0, shape![BM, BN])), values);
    }
    out.store((state.output() as bf16).unsqueeze(0));
}

/// Causal attention whose scores are soft-capped, and then fall with distance (ALiBi).
#[cutile::entry]
fn capped_alibi<const BM: i32, const BN: i32, const D: i32>(
    out: &mut Tensor<bf16, { [1, BM, D] }>,
    q: &Tensor<bf16, { [-1, -1, D] }>,
    k: &Tensor<bf16, { [-1, -1, D] }>,
    v: &Tensor<bf16, { [-1, -1, D] }>,
    slopes: &Tensor<f32, { [-1] }>,
    scale: f32,
    cap: f32,
) {
    let (head, row) = (program_id(0), program_id(1));
    let query = load_tile_like(q, out).squeeze(0);
    let slope = slopes[head];
    let rows = arange(row * BM, shape![BM]).unsqueeze(1);
    let mut state = Attention::new(shape![BM, D], 1.0);
    for j in 0..ceil_div((row + 1) * BM, BN) {
        let keys = k.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        let values = v.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        let raw: Tile<f32, { [BM, BN] }> = mma(query, keys.transpose(), constant(0.0, shape![BM, BN]));
        let distance = rows - arange(j * BN, shape![BN]).unsqueeze(0);
        let capped = tanh_with_rounding(raw * (scale / cap), rounding::Approx) * cap;
        let scores = capped - distance as f32 * slope;
        state = state.step(select(distance >= 0, scores, f32::NEG_INFINITY), values);
    }
    out.store((state.output() as bf16).unsqueeze(0));
}
