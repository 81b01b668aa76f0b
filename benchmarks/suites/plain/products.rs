//! Matrix products of several kinds. Weights are [outputs, inputs].

/// LoRA's first half. Row `a` of `tokens` lists the tokens that use adapter `a`.
#[cutile::entry]
fn shrink<const BM: i32, const BK: i32, const R: i32>(
    low: &mut Tensor<bf16, { [-1, -1] }>,
    x: &Tensor<bf16, { [-1, -1] }>,
    down: &Tensor<bf16, { [-1, -1, -1] }>,
    tokens: &Tensor<i32, { [-1, -1] }>,
) {
    let (part, adapter) = (program_id(0), program_id(1));
    let rows = tokens.load_masked(shape![1, BM], [adapter, part], true, -1).squeeze(0);
    let mut acc: Tile<f32, { [BM, R] }> = 0.0;
    for k in 0..ceil_div(x.shape()[1], BK) {
        let weights = down.load_tile(shape![1, R, BK], [adapter, 0, k]).squeeze(0);
        acc = mma(x.gather_tile(shape![BM, BK], (rows, k)), weights.transpose(), acc);
    }
    low.scatter_tile(acc as bf16, (rows, 0));
}

/// LoRA's second half, added to the base model's result.
#[cutile::entry]
fn expand<const BM: i32, const BN: i32, const R: i32>(
    y: &mut Tensor<bf16, { [-1, -1] }>,
    base: &Tensor<bf16, { [-1, -1] }>,
    low: &Tensor<bf16, { [-1, -1] }>,
    up: &Tensor<bf16, { [-1, -1, -1] }>,
    tokens: &Tensor<i32, { [-1, -1] }>,
) {
    let (column, part, adapter) = get_tile_block_id();
    let rows = tokens.load_masked(shape![1, BM], [adapter, part], true, -1).squeeze(0);
    let weights = up.load_tile(shape![1, BN, R], [adapter, column, 0]).squeeze(0);
    let before = base.gather_tile(shape![BM, BN], (rows, column)) as f32;
    let after = mma(low.gather_tile(shape![BM, R], (rows, 0)), weights.transpose(), before);
    y.scatter_tile(after as bf16, (rows, column));
}

/// For a tile of tokens and a share of the vocabulary: the logits' log-sum-exp, and the label's
/// logit if it lies in that share. The logits are never stored.
#[cutile::entry]
fn partial_losses<const BM: i32, const BN: i32, const BK: i32>(
    sums: &mut Tensor<f32, { [BM, 1] }>,
    picked: &mut Tensor<f32, { [BM, 1] }>,
    x: &Tensor<bf16, { [-1, -1] }>,
    w: &Tensor<bf16, { [-1, -1] }>,
    labels: &Tensor<i64, { [-1] }>,
) {
    let (row, share) = (program_id(0), program_id(1));
    let vocabulary = w.shape()[0];
    let tiles = ceil_div(vocabulary, BN);
    let each = ceil_div(tiles, num_programs(1));
    let label = (labels.load_tile(shape![BM], [row]) as i32).unsqueeze(1);
    let mut top: Tile<f32, { [BM] }> = f32::NEG_INFINITY;
    let mut total: Tile<f32, { [BM] }> = 0.0;
    let mut hit: Tile<f32, { [BM] }> = 0.0;
    for j in share * each..min((share + 1) * each, tiles) {
        let mut logits: Tile<f32, { [BM, BN] }> = 0.0;
        for k in 0..ceil_div(x.shape()[1], BK) {
            let weights = w.load_tile(shape![BN, BK], [j, k]);
            logits = mma(x.load_tile(shape![BM, BK], [row, k]), weights.transpose(), logits);
        }
        let words = arange(j * BN, shape![BN]).unsqueeze(0);
        hit += reduce_sum(select(words == label, logits, 0.0), 1);
        let scores = select(words < vocabulary, logits * f32::LOG2_E, f32::NEG_INFINITY);
        let step = softmax_step(top, total, scores);
        (top, total) = (step.0, step.1);
    }
    sums.store(((top + total.log2()) * f32::LN_2).unsqueeze(1));
    picked.store(hit.unsqueeze(1));
}

#[cutile::entry]
fn merge_losses<const BM: i32, const SHARES: i32>(
    losses: &mut Tensor<bf16, { [BM] }>,
    sums: &Tensor<f32, { [-1, SHARES] }>,
    picked: &Tensor<f32, { [-1, SHARES] }>,
) {
    let parts = sums.load_tile(shape![BM, SHARES], [program_id(0), 0]);
    let top = reduce_max(parts, 1);
    let whole = top + reduce_sum((parts - top.unsqueeze(1)).exp(), 1).ln();
    let hit = reduce_sum(picked.load_tile(shape![BM, SHARES], [program_id(0), 0]), 1);
    losses.store((whole - hit) as bf16);
}

/// A 1-D convolution with channels last and "same" padding. `w` is [outputs, taps, inputs].
#[cutile::entry]
fn strided_convolution<const BM: i32, const BN: i32, const BK: i32>(
    y: &mut Tensor<bf16, { [1, BM, BN] }>,
    x: &Tensor<bf16, { [-1, -1, -1] }>,
    w: &Tensor<bf16, { [-1, -1, -1] }>,
    stride: i32,
) {
    let (batch, row, column) = get_tile_block_id();
    let taps = w.shape()[1];
    let mut acc: Tile<f32, { [BM, BN] }> = 0.0;
    for tap in 0..taps {
        let times = arange(row * BM, shape![BM]) * stride + tap - taps / 2;
        for k in 0..ceil_div(x.shape()[2], BK) {
            let inputs = x.gather_tile(shape![1, BM, BK], (batch, times, k)).squeeze(0);
            let weights = w.load_tile(shape![BN, 1, BK], [column, tap, k]).squeeze(1);
            acc = mma(inputs, weights.transpose(), acc);
        }
    }
    y.store((acc as bf16).unsqueeze(0));
}

/// 8-bit activations with a scale for each token, times 8-bit weights with one for each channel.
#[cutile::entry]
fn w8a8<const BM: i32, const BN: i32, const BK: i32>(
    y: &mut Tensor<bf16, { [BM, BN] }>,
    x: &Tensor<i8, { [-1, -1] }>,
    w: &Tensor<i8, { [-1, -1] }>,
    token_scales: &Tensor<f32, { [-1] }>,
    channel_scales: &Tensor<f32, { [-1] }>,
) {
    let (row, column) = (program_id(0), program_id(1));
    let mut acc: Tile<i32, { [BM, BN] }> = 0;
    for k in 0..ceil_div(x.shape()[1], BK) {
        let weights = w.load_tile(shape![BN, BK], [column, k]);
        acc = mma(x.load_tile(shape![BM, BK], [row, k]), weights.transpose(), acc);
    }
    let by_token = token_scales.load_tile(shape![BM], [row]).unsqueeze(1);
    let by_channel = channel_scales.load_tile(shape![BN], [column]).unsqueeze(0);
    y.store((acc as f32 * by_token * by_channel) as bf16);
}

/// Problem `g` multiplies the rows of `x` up to `ends[g]` by `w[g]`. A fixed number of blocks
/// walk the tiles of all the problems.
#[cutile::entry]
fn grouped<const BM: i32, const BN: i32, const BK: i32>(
    y: &mut Tensor<bf16, { [-1, -1] }>,
    x: &Tensor<bf16, { [-1, -1] }>,
    w: &Tensor<bf16, { [-1, -1, -1] }>,
    ends: &Tensor<i32, { [-1] }>,
) {
    let columns = ceil_div(w.shape()[1], BN);
    let mut tile = program_id(0);
    let mut start = 0;
    for group in 0..ends.shape()[0] {
        let length = ends[group] - start;
        let rows = ceil_div(length, BM);
        let inputs = x.slice(0, start, length);
        while tile < rows * columns {
            let (row, column) = (tile % rows, tile / rows);
            let mut acc: Tile<f32, { [BM, BN] }> = 0.0;
            for k in 0..ceil_div(x.shape()[1], BK) {
                let weights = w.load_tile(shape![1, BN, BK], [group, column, k]).squeeze(0);
                acc = mma(inputs.load_tile(shape![BM, BK], [row, k]), weights.transpose(), acc);
            }
            y.slice_mut(0, start, length).store_at(acc as bf16, [row, column]);
            tile += num_programs(0);
        }
        tile -= rows * columns;
        start += length;
    }
}

/// A fixed number of blocks walk the product's tiles, in bands of 8 rows.
#[cutile::entry]
fn persistent<const BM: i32, const BN: i32, const BK: i32>(
    y: &mut Tensor<bf16, { [-1, -1] }>,
    x: &Tensor<bf16, { [-1, -1] }>,
    w: &Tensor<bf16, { [-1, -1] }>,
) {
    let (rows, columns) = (ceil_div(x.shape()[0], BM), ceil_div(w.shape()[0], BN));
    let mut tile = program_id(0);
    while tile < rows * columns {
        let (first, within) = (tile / (8 * columns) * 8, tile % (8 * columns));
        let height = min(rows - first, 8);
        let (row, column) = (first + within % height, within / height);
        let mut acc: Tile<f32, { [BM, BN] }> = 0.0;
        for k in 0..ceil_div(x.shape()[1], BK) {
            let weights = w.load_tile(shape![BN, BK], [column, k]);
            acc = mma(x.load_tile(shape![BM, BK], [row, k]), weights.transpose(), acc);
        }
        y.store_at(acc as bf16, [row, column]);
        tile += num_programs(0);
    }
}

/// A matrix in block compressed rows, times a dense one.
#[cutile::entry]
fn sparse_times_dense<const S: i32, const BN: i32>(
    y: &mut Tensor<bf16, { [S, BN] }>,
    blocks: &Tensor<bf16, { [-1, S, S] }>,
    starts: &Tensor<i32, { [-1] }>,
    columns: &Tensor<i32, { [-1] }>,
    x: &Tensor<bf16, { [-1, -1] }>,
) {
    let (row, column) = (program_id(0), program_id(1));
    let mut acc: Tile<f32, { [S, BN] }> = 0.0;
    for i in starts[row]..starts[row + 1] {
        let block = blocks.load_tile(shape![1, S, S], [i, 0, 0]).squeeze(0);
        acc = mma(block, x.load_tile(shape![S, BN], [columns[i], column]), acc);
    }
    y.store(acc as bf16);
}
