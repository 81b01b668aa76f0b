//! Looking rows up, and looking for the nearest one.

/// Each bag's sum of the table's rows that `ids[starts[bag]..starts[bag + 1]]` lists.
#[cutile::entry]
fn embedding_bag<const BM: i32, const D: i32>(
    sums: &mut Tensor<f32, { [1, D] }>,
    table: &Tensor<f32, { [-1, D] }>,
    ids: &Tensor<i32, { [-1] }>,
    starts: &Tensor<i32, { [-1] }>,
) {
    let bag = ids[starts[program_id(0)]..starts[program_id(0) + 1]];
    let mut acc: Tile<f32, { [BM, D] }> = 0.0;
    for i in 0..ceil_div(bag.shape()[0], BM) {
        let rows = bag.load_masked(shape![BM], [i], true, -1);
        acc += table.gather_tile(shape![BM, D], (rows, 0));
    }
    sums.store(reduce_sum(acc, 0).unsqueeze(0));
}

/// The first nearest centroid of each point, given the centroids' squared norms.
#[cutile::entry]
fn nearest<const BM: i32, const BN: i32, const D: i32>(
    labels: &mut Tensor<i32, { [BM] }>,
    points: &Tensor<f16, { [-1, D] }>,
    centroids: &Tensor<f16, { [-1, D] }>,
    norms: &Tensor<f32, { [-1] }>,
) {
    let x = points.load_tile(shape![BM, D], [program_id(0), 0]);
    let mut least: Tile<f32, { [BM] }> = f32::INFINITY;
    let mut best: Tile<i32, { [BM] }> = 0;
    for j in 0..ceil_div(centroids.shape()[0], BN) {
        let c = centroids.load_tile(shape![BN, D], [j, 0]);
        let dots: Tile<f32, { [BM, BN] }> = mma(x, c.transpose(), constant(0.0, shape![BM, BN]));
        let squares = norms.load_masked(shape![BN], [j], true, f32::INFINITY);
        let distances = squares.unsqueeze(0) - dots * 2.0;
        let here = reduce_min(distances, 1);
        best = select(here < least, argmin(distances, 1) + j * BN, best);
        least = min(least, here);
    }
    labels.store(best);
}
