// Whole kernels of kinds that the examples lack, for test_realistic_kernels.py.
type Vector<E> = Tensor<E, { [-1] }>;
type Matrix<E> = Tensor<E, { [-1, -1] }>;
type Sums<const M: i32, const N: i32> = Tile<f32, { [M, N] }>;

fn rows<E: ElementType, const M: i32, const N: i32>(
    column: Tile<E, { [M] }>,
    shape: Shape<{ [M, N] }>,
) -> Tile<E, { [M, N] }> {
    column.reshape(shape![M, 1]).broadcast(shape)
}

fn columns<E: ElementType, const M: i32, const N: i32>(
    row: Tile<E, { [N] }>,
    shape: Shape<{ [M, N] }>,
) -> Tile<E, { [M, N] }> {
    row.reshape(shape![1, N]).broadcast(shape)
}

fn count<const N: i32>(shape: Shape<{ [N] }>) -> Tile<i32, { [N] }> {
    iota(shape)
}

fn zeros<const M: i32, const N: i32>(shape: Shape<{ [M, N] }>) -> Sums<M, N> {
    constant(0.0, shape)
}

fn half<E: ElementType, const S: [i32; 2]>(tile: Tile<E, S>) -> Tile<f16, S> {
    convert_tile(tile)
}

fn at<E: ElementType>(x: &Vector<E>, i: i32) -> E {
    tile_to_scalar(x.load_tile(shape![1], [i]).reshape(shape![]))
}

fn pointers<E: ElementType, const S: [i32; 2]>(
    base: *mut E,
    offsets: Tile<i32, S>,
) -> PointerTile<*mut E, S> {
    pointer_to_tile(base).reshape(shape![1, 1]).broadcast(offsets.shape()).offset_tile(offsets)
}

/// A block owns 64 keys, and adds its share of each query's gradient atomically.
#[cutile::entry()]
unsafe fn attention_backward(
    dk: &mut Tensor<f32, { [64, 64] }>,
    dv: &mut Tensor<f32, { [64, 64] }>,
    dq: *mut f32,
    q: &Matrix<f16>,
    k: &Matrix<f16>,
    v: &Matrix<f16>,
    dout: &Matrix<f16>,
    log_sums: &Vector<f32>,
    deltas: &Vector<f32>,
) {
    let (line, s) = (shape![64], shape![64, 64]);
    let (keys, values) = (load_tile_like(k, dk), load_tile_like(v, dk));
    let (mut key_sums, mut value_sums) = (zeros(s), zeros(s));
    for i in 0..ceil_div(q.shape()[0], 64) {
        let (queries, grads) = (q.load_tile(s, [i, 0]), dout.load_tile(s, [i, 0]));
        let scores = mma(keys, queries.transpose(), zeros(s));
        let p = exp(scores - columns(log_sums.load_tile(line, [i]), s));
        value_sums = mma(half(p), grads, value_sums);
        let dp = mma(values, grads.transpose(), zeros(s));
        let ds = half(p * (dp - columns(deltas.load_tile(line, [i]), s)));
        key_sums = mma(ds, queries, key_sums);
        let places = pointers(dq, rows(count(line) + i * 64, s) * 64 + columns(count(line), s));
        let share = mma(ds.transpose(), keys, zeros(s));
        atomic_rmw_tko(places, share, atomic::AddF, ordering::Relaxed, scope::Device, None, None);
    }
    dk.store(key_sums);
    dv.store(value_sums);
}

/// An online softmax whose values are 64 + 32 wide, with an accumulator for each part.
#[cutile::entry()]
fn two_parts(
    o: &mut Tensor<f32, { [128, 64] }>,
    o_rest: &mut Tensor<f32, { [128, 32] }>,
    q: &Matrix<f16>,
    k: &Matrix<f16>,
    v: &Matrix<f16>,
) {
    let (s, wide, narrow) = (shape![128, 128], o.shape(), o_rest.shape());
    let queries = load_tile_like(q, o);
    let (mut top, mut totals) = (constant(-1e30f32, shape![128]), constant(0.0f32, shape![128]));
    let (mut sums, mut rest) = (zeros(wide), zeros(narrow));
    for j in 0..ceil_div(k.shape()[0], 128) {
        let scores = mma(queries, k.load_tile(wide, [j, 0]).transpose(), zeros(s));
        let new_top = max_tile(top, reduce_max(scores, 1));
        let (weights, decay) = (exp(scores - rows(new_top, s)), exp(top - new_top));
        top = new_top;
        totals = totals * decay + reduce_sum(weights, 1);
        sums = mma(half(weights), v.load_tile(wide, [j, 0]), sums * rows(decay, wide));
        rest = mma(half(weights), v.load_tile(narrow, [j, 2]), rest * rows(decay, narrow));
    }
    o.store(sums / rows(totals, wide));
    o_rest.store(rest / rows(totals, narrow));
}

/// Eight queries against up to four pages of 16 keys, which a table scatters over the cache.
#[cutile::entry()]
fn paged_attention(
    o: &mut Tensor<f32, { [8, 64] }>,
    q: &Matrix<f16>,
    k: &Matrix<f16>,
    v: &Matrix<f16>,
    table: &Vector<i32>,
    lengths: &Vector<i32>,
) {
    let (length, s, page) = (at(lengths, program_id(0)), shape![8, 16], shape![16, 64]);
    let queries = load_tile_like(q, o);
    let (mut sums, mut totals) = (zeros(o.shape()), constant(0.0f32, shape![8]));
    for j in 0..ceil_div(length, 16) {
        let index = [at(table, program_id(0) * 4 + j), 0];
        let scores = mma(queries, k.partition(page).load(index).transpose(), zeros(s));
        let is_key = lt_tile(columns(count(shape![16]) + j * 16, s), length.broadcast(s));
        let weights = select(is_key, exp(scores), zeros(s));
        totals = totals + reduce_sum(weights, 1);
        sums = mma(half(weights), v.partition(page).load(index), sums);
    }
    o.store(sums / rows(totals, o.shape()));
}

/// Each block takes seven steps of a 2x2 grid of tiles, and adds its partial sums under a lock.
#[cutile::entry()]
unsafe fn stream_k(c: &Matrix<f32>, locks: *mut i32, a: &Matrix<f16>, b: &Matrix<f16>) {
    let (s, depth) = (shape![64, 64], ceil_div(a.shape()[1], 64));
    let (free, taken) = (scalar_to_tile(0), scalar_to_tile(1));
    let mut out = c.partition_full_mut(s);
    let (mut step, end) = (program_id(0) * 7, min(program_id(0) * 7 + 7, 4 * depth));
    while step < end {
        let (tile, first) = (step / depth, step % depth);
        let last = min(depth, first + end - step);
        let mut sums = zeros(s);
        for k in first..last {
            sums = mma(a.load_tile(s, [tile / 2, k]), b.load_tile(s, [k, tile % 2]), sums);
        }
        let lock = pointer_to_tile(locks).offset(tile);
        loop {
            let old = atomic_cas_tko(lock, free, taken, ordering::Acquire, scope::Device, None, None);
            if tile_to_scalar(old.0) == 0 {
                break;
            }
        }
        out.store(out.load([tile / 2, tile % 2]) + sums, [tile / 2, tile % 2]);
        atomic_rmw_tko(lock, free, atomic::Xchg, ordering::Release, scope::Device, None, None);
        step += last - first;
    }
}

/// One round of exchanges between elements `B` apart, towards sorted runs of length `run`.
fn exchange<const A: i32, const B: i32>(x: Sums<16, 16>, run: i32) -> Sums<16, 16> {
    let (pairs, zero) = (x.reshape(shape![16, A, 2, B]), scalar_to_tile(0));
    let a: Tile<f32, { [16, A, 1, B] }> = extract(pairs, [zero; 4]);
    let b: Tile<f32, { [16, A, 1, B] }> = extract(pairs, [zero, zero, scalar_to_tile(1), zero]);
    let rises = eq_tile((count(shape![A]) * (2 * B)) & run, constant(0, shape![A]));
    let rises = rises.reshape(shape![1, A, 1, 1]).broadcast(a.shape());
    let (low, high) = (min_tile(a, b), max_tile(a, b));
    cat(select(rises, low, high), select(rises, high, low), 2).reshape(x.shape())
}

#[cutile::entry()]
fn bitonic_sort(y: &mut Tensor<f32, { [16, 16] }>, x: &Matrix<f32>) {
    let mut tile = load_tile_like(x, y);
    for round in 1..=4 {
        let run = 1 << round;
        if run > 8 { tile = exchange::<1, 8>(tile, run); }
        if run > 4 { tile = exchange::<2, 4>(tile, run); }
        if run > 2 { tile = exchange::<4, 2>(tile, run); }
        tile = exchange::<8, 1>(tile, run);
    }
    y.store(tile);
}

/// `c += a @ b`, with weights of any type.
#[cutile::entry()]
fn accumulate<E: ElementType, const M: i32, const N: i32, const K: i32>(
    c: &mut Tensor<f32, { [M, N] }>,
    a: &Matrix<f16>,
    b: &Matrix<E>,
) {
    let mut sums = c.load();
    for k in 0..ceil_div(a.shape()[1], K) {
        let weights = half(b.load_tile(shape![K, N], [k, program_id(1)]));
        sums = mma(a.load_tile(shape![M, K], [program_id(0), k]), weights, sums);
    }
    c.store(sums);
}

/// The left operand is overwritten before it is used, so it cannot be loaded again in slices.
#[cutile::entry()]
fn consume(a: &mut Tensor<f16, { [16, 1024] }>, c: &mut Tensor<f32, { [16, 64] }>, b: &Matrix<f16>) {
    let left = a.load();
    a.store(constant(7.0, a.shape()));
    c.store(mma(left, b.load_tile(shape![1024, 64], [0, 0]), zeros(c.shape())));
}

/// Copies `x`, and counts the low four bits of `labels`.
#[cutile::entry()]
unsafe fn copy_and_count(
    y: &mut Tensor<i32, { [512, 8] }>,
    counts: &Vector<i32>,
    x: &Matrix<i32>,
    labels: &Matrix<i32>,
) {
    y.store(load_tile_like(x, y));
    let places = pointers(cast_mut(counts.as_ptr()), load_tile_like(labels, y) & 15);
    let ones = constant(1, y.shape());
    atomic_rmw_tko(places, ones, atomic::Add, ordering::Relaxed, scope::Device, None, None);
}

/// The tile is carried round a loop, so it cannot be cut up, and it alone fills the registers.
#[cutile::entry()]
fn drop_largest(y: &mut Tensor<f32, { [1, 65536] }>, n: i32) {
    let (mut tile, s) = (y.load(), y.shape());
    let places = columns(count(shape![65536]), s);
    for _ in 0..n {
        let is_top = eq_tile(tile, rows(reduce_max(tile, 1), s));
        let first = rows(reduce_min(select(is_top, places, constant(65536, s)), 1), s);
        tile = select(eq_tile(places, first), constant(f32::NEG_INFINITY, s), tile);
    }
    y.store(tile);
}
