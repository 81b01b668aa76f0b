//! The backward pass of causal attention. Tensors are [batch * heads, length, D], and `lse` is the
//! forward pass's log-sum-exp. Each gradient has one owner, so there are no atomics.

type Heads<E, const D: i32> = Tensor<E, { [-1, -1, D] }>;
type PerQuery = Tensor<f32, { [-1, -1] }>;

/// Each query's `o . dout`, which the other two kernels take as `delta`.
#[cutile::entry]
fn row_dots<E: ElementType, const BM: i32, const D: i32>(
    delta: &mut Tensor<f32, { [1, BM] }>,
    o: &Heads<E, D>,
    dout: &Heads<E, D>,
) {
    let (shape, index) = (shape![1, BM, D], [program_id(0), program_id(1), 0]);
    delta.store(reduce_sum(o.load_tile(shape, index) as f32 * dout.load_tile(shape, index) as f32, 2));
}

/// The forward pass's weights, before any mask.
fn weights<const S: [i32; 2], const L: [i32; 2]>(scores: Tile<f32, S>, lse: Tile<f32, L>, scale: f32) -> Tile<f32, S> {
    exp2(scores * (scale * f32::LOG2_E) - lse * f32::LOG2_E, ftz::Enabled)
}

/// A block owns BN keys, and walks the queries that see them. Its scores have a row for each key.
#[cutile::entry]
fn key_gradients<E: ElementType, const BM: i32, const BN: i32, const D: i32>(
    dk: &mut Tensor<E, { [1, BN, D] }>,
    dv: &mut Tensor<E, { [1, BN, D] }>,
    q: &Heads<E, D>,
    k: &Heads<E, D>,
    v: &Heads<E, D>,
    dout: &Heads<E, D>,
    lse: &PerQuery,
    delta: &PerQuery,
    scale: f32,
) {
    let (head, j, _) = get_tile_block_id();
    let (key, value) = (load_tile_like(k, dk).squeeze(0), load_tile_like(v, dv).squeeze(0));
    let zeros = constant(0.0f32, shape![BN, BM]);
    let mut dkey = constant(0.0f32, shape![BN, D]);
    let mut dvalue = dkey;
    for i in j * BN / BM..ceil_div(q.shape()[1], BM) {
        let query = q.load_tile(shape![1, BM, D], [head, i, 0]).squeeze(0);
        let grad = dout.load_tile(shape![1, BM, D], [head, i, 0]).squeeze(0);
        let mut p = weights(mma(key, query.transpose(), zeros), lse.load_tile(shape![1, BM], [head, i]), scale);
        if i < ceil_div((j + 1) * BN, BM) {
            let seen = arange(j * BN, shape![BN]).unsqueeze(1) <= arange(i * BM, shape![BM]).unsqueeze(0);
            p = select(seen, p, 0.0);
        }
        dvalue = mma(p as E, grad, dvalue);
        let dp = mma(value, grad.transpose(), zeros);
        let ds = p * (dp - delta.load_tile(shape![1, BM], [head, i]));
        dkey = mma(ds as E, query, dkey);
    }
    dk.store((dkey * scale).unsqueeze(0) as E);
    dv.store(dvalue.unsqueeze(0) as E);
}

/// A block owns BM queries, and walks the keys that they see.
#[cutile::entry]
fn query_gradients<E: ElementType, const BM: i32, const BN: i32, const D: i32>(
    dq: &mut Tensor<E, { [1, BM, D] }>,
    q: &Heads<E, D>,
    k: &Heads<E, D>,
    v: &Heads<E, D>,
    dout: &Heads<E, D>,
    lse: &PerQuery,
    delta: &PerQuery,
    scale: f32,
) {
    let (head, i, _) = get_tile_block_id();
    let (query, grad) = (load_tile_like(q, dq).squeeze(0), load_tile_like(dout, dq).squeeze(0));
    let lse = lse.load_tile(shape![1, BM], [head, i]).transpose();
    let delta = delta.load_tile(shape![1, BM], [head, i]).transpose();
    let zeros = constant(0.0f32, shape![BM, BN]);
    let mut dquery = constant(0.0f32, shape![BM, D]);
    for j in 0..ceil_div(min(k.shape()[1], (i + 1) * BM), BN) {
        let key = k.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        let value = v.load_tile(shape![1, BN, D], [head, j, 0]).squeeze(0);
        let mut p = weights(mma(query, key.transpose(), zeros), lse, scale);
        if j >= i * BM / BN {
            let seen = arange(i * BM, shape![BM]).unsqueeze(1) >= arange(j * BN, shape![BN]).unsqueeze(0);
            p = select(seen, p, 0.0);
        }
        let ds = p * (mma(grad, value.transpose(), zeros) - delta);
        dquery = mma(ds as E, key, dquery);
    }
    dq.store((dquery * scale).unsqueeze(0) as E);
}
