//! Kernels of an inference server. None needs `unsafe`.

const PAGE: i32 = 16;

type Matrix<E> = Tensor<E, { [-1, -1] }>;
type List<E> = Tensor<E, { [-1] }>;

/// Decodes against caches of [pages * PAGE, kv heads * D]. `q` is [batch * kv heads, group, D], and
/// the grid is (batch * kv heads, splits).
#[cutile::entry]
fn paged_decode<O: ElementType, E: ElementType, const G: i32, const BN: i32, const D: i32>(
    o: &mut Tensor<O, { [1, 1, G, D] }>,
    lse: &mut Tensor<f32, { [1, 1, G] }>,
    q: &Tensor<E, { [-1, -1, D] }>,
    k: &Matrix<E>,
    v: &Matrix<E>,
    table: &Matrix<i32>,
    lengths: &List<i32>,
    scale: f32,
) {
    let (id, split, _) = get_tile_block_id();
    let heads = k.shape()[1] / D;
    let (seq, head) = (id / heads, id % heads);
    let length = lengths[seq];
    let steps = ceil_div(length, BN);
    let share = ceil_div(steps, num_programs(1));
    let query = q.load_tile(shape![1, G, D], [id, 0, 0]).squeeze(0);
    let mut attention = Attention::new(shape![G, D], scale);
    for j in split * share..min(steps, (split + 1) * share) {
        let keys = arange(j * BN, shape![BN]);
        let rows = table.gather((seq, keys / PAGE)) * PAGE + keys % PAGE;
        let scores = mma(query, k.gather_tile(shape![BN, D], (rows, head)).transpose(), 0.0);
        let scores = select(keys.unsqueeze(0) < length, scores, f32::NEG_INFINITY);
        attention = attention.step(scores, v.gather_tile(shape![BN, D], (rows, head)));
    }
    o.store(attention.output().reshape(o.shape()) as O);
    lse.store(attention.log_sum_exp().reshape(lse.shape()));
}

/// Merges up to S splits of `paged_decode`.
#[cutile::entry]
fn merge_splits<E: ElementType, const S: i32, const D: i32>(
    o: &mut Tensor<E, { [1, 1, D] }>,
    parts: &Tensor<f32, { [-1, -1, -1, D] }>,
    lse: &Tensor<f32, { [-1, -1, -1] }>,
) {
    let (id, query, _) = get_tile_block_id();
    let sums = lse.load_masked(shape![1, S, 1], [id, 0, query], true, f32::NEG_INFINITY).reshape(shape![S]);
    let weights = (sums - reduce_max(sums, 0)).exp();
    let outputs = parts.load_tile(shape![1, S, 1, D], [id, 0, query, 0]).reshape(shape![S, D]);
    let merged = reduce_sum(outputs * weights.unsqueeze(1), 0) / reduce_sum(weights, 0);
    o.store(merged.reshape(o.shape()) as E);
}

/// Causal attention over packed sequences of [tokens, heads * D]. Sequence `s` starts at token
/// `starts[s]`, and the grid is (query tiles, heads, sequences).
#[cutile::entry]
fn varlen_prefill<E: ElementType, const BM: i32, const BN: i32, const D: i32>(
    o: &mut Matrix<E>,
    q: &Matrix<E>,
    k: &Matrix<E>,
    v: &Matrix<E>,
    starts: &List<i32>,
    scale: f32,
) {
    let (row, head, seq) = get_tile_block_id();
    let (start, length) = (starts[seq], starts[seq + 1] - starts[seq]);
    if row * BM >= length {
        return;
    }
    let kv_head = head / (q.shape()[1] / k.shape()[1]);
    let query = q.slice(0, start, length).load_tile(shape![BM, D], [row, head]);
    let (k, v) = (k.slice(0, start, length), v.slice(0, start, length));
    let mut attention = Attention::new(shape![BM, D], scale);
    for j in 0..ceil_div(min(length, (row + 1) * BM), BN) {
        let mut scores = mma(query, k.load_tile(shape![BN, D], [j, kv_head]).transpose(), 0.0);
        if j >= row * BM / BN {
            let seen = arange(row * BM, shape![BM]).unsqueeze(1) >= arange(j * BN, shape![BN]).unsqueeze(0);
            scores = select(seen, scores, f32::NEG_INFINITY);
        }
        attention = attention.step(scores, v.load_tile(shape![BN, D], [j, kv_head]));
    }
    o.slice_mut(0, start, length).store_at(attention.output() as E, [row, head]);
}

/// Each token times its experts' weights of [experts, N, K], scaled by its gates. `sorted` lists the
/// slots (token * top_k + choice) by expert. Each expert's are padded to BM with a slot past the last,
/// whose row is read as zeros and never written. The grid is (column tiles, row tiles).
#[cutile::entry]
fn fused_moe<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
    c: &mut Matrix<E>,
    a: &Matrix<E>,
    w: &Tensor<E, { [-1, -1, -1] }>,
    gates: &List<f32>,
    sorted: &List<i32>,
    experts: &List<i32>,
    padded: &List<i32>,
    top_k: i32,
) {
    let (column, row, _) = get_tile_block_id();
    if row * BM >= padded[0] {
        return;
    }
    let (slots, expert) = (sorted.load_tile(shape![BM], [row]), experts[row]);
    let mut acc = constant(0.0f32, shape![BM, BN]);
    for i in 0..ceil_div(w.shape()[2], BK) {
        let tokens = a.gather_tile(shape![BM, BK], (slots / top_k, i));
        let weights = w.load_tile(shape![1, BN, BK], [expert, column, i]).squeeze(0);
        acc = mma(tokens, weights.transpose(), acc);
    }
    c.scatter_tile((acc * gates.gather(slots).unsqueeze(1)) as E, (slots, column));
}
