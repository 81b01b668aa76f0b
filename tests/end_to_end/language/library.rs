type Matrix<E> = Tensor<E, { [-1, -1] }>;

#[cutile::entry]
fn sorted<E: ElementType, const S: [i32; 2], const AXIS: i32>(
    plain: &mut Tensor<E, S>,
    values: &mut Tensor<E, S>,
    order: &mut Tensor<i32, S>,
    x: &Matrix<E>,
) {
    let tile = load_tile_like(x, plain);
    let (rising, indices) = tile.sort_with_indices(AXIS);
    plain.store(sort(tile, AXIS));
    values.store(rising);
    order.store(indices);
}

#[cutile::entry]
fn largest<E: ElementType, const M: i32, const N: i32, const K: i32>(
    values: &mut Tensor<E, { [M, K] }>,
    order: &mut Tensor<i32, { [M, K] }>,
    ends: &mut Tensor<i32, { [M, 2] }>,
    x: &Tensor<E, { [-1, N] }>,
) {
    let tile = x.load_tile(shape![M, N], [program_id(0), 0]);
    let (top, indices) = top_k(tile, K, 1);
    values.store(top);
    order.store(indices);
    ends.store(cat(argmin(tile, 1).unsqueeze(1), tile.argmax(1).unsqueeze(1), 1));
}

#[cutile::entry]
fn random_bits(z: &mut Tensor<u32, { [4] }>, words: &Tensor<u32, { [6] }>) {
    let [a, b, c, d] = philox4x32([words[0], words[1], words[2], words[3]], [words[4], words[5]]);
    z.store(cat(cat(a.unsqueeze(0), b.unsqueeze(0), 0), cat(c.unsqueeze(0), d.unsqueeze(0), 0), 0));
}

#[cutile::entry]
fn random_numbers(uniform: &mut Tensor<f32, { [1024] }>, normal: &mut Tensor<f32, { [1024] }>, seed: u64) {
    let offsets = arange(program_id(0) * 1024, shape![1024]);
    uniform.store(random_uniform(seed, offsets));
    normal.store(random_normal(seed + 1, offsets));
}

#[cutile::entry]
fn attend(o: &mut Tensor<f32, { [16, 16] }>, lse: &mut Tensor<f32, { [16] }>, scores: &Matrix<f32>, v: &Matrix<f32>) {
    let mut attention = Attention::new(o.shape(), 0.5);
    for j in 0..v.shape()[0] / 16 {
        attention = attention.step(scores.load_tile(shape![16, 16], [0, j]), v.load_tile(shape![16, 16], [j, 0]));
    }
    o.store(attention.output());
    lse.store(attention.log_sum_exp());
}

#[cutile::entry]
fn log2_sum_exp2(z: &mut Tensor<f32, { [16] }>, scores: &Matrix<f32>) {
    let (mut top, mut total) = (constant(f32::NEG_INFINITY, z.shape()), constant(0.0, z.shape()));
    for j in 0..scores.shape()[1] / 16 {
        (top, total, _, _) = softmax_step(top, total, scores.load_tile(shape![16, 16], [0, j]));
    }
    z.store(top + total.log2());
}
