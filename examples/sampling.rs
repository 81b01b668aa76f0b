//! Sorting and searching along rows, with the standard library. A row has at most BN elements.

type Matrix<E> = Tensor<E, { [-1, -1] }>;

/// This block's rows, and past their ends a value that sorts last, or first.
fn rows<E: ElementType, const S: [i32; 2]>(x: &Matrix<E>, shape: Shape<S>, fill: E) -> Tile<E, S> {
    cuda_tile_assert!(x.shape()[1] <= S[1], "BN must cover a row");
    x.load_masked(shape, [program_id(0), 0], true, fill)
}

#[cutile::entry]
fn sort_rows<E: ElementType, const BM: i32, const BN: i32>(
    values: &mut Tensor<E, { [BM, BN] }>,
    indices: &mut Tensor<i32, { [BM, BN] }>,
    x: &Matrix<E>,
) {
    let (rising, order) = sort_with_indices(rows(x, shape![BM, BN], E::NAN), 1);
    values.store(rising);
    indices.store(order);
}

#[cutile::entry]
fn top_k_of_rows<E: ElementType, const BM: i32, const BN: i32, const K: i32>(
    values: &mut Tensor<E, { [BM, K] }>,
    indices: &mut Tensor<i32, { [BM, K] }>,
    x: &Matrix<E>,
) {
    let (largest, order) = top_k(rows(x, shape![BM, BN], E::NEG_INFINITY), K, 1);
    values.store(largest);
    indices.store(order);
}

#[cutile::entry]
fn argmax_of_rows<E: ElementType, const BM: i32, const BN: i32>(indices: &mut Tensor<i32, { [BM] }>, x: &Matrix<E>) {
    indices.store(argmax(rows(x, shape![BM, BN], E::NEG_INFINITY), 1));
}

/// `y[i, j] = x[i, indices[i, j]]`.
#[cutile::entry]
fn take_from_rows<E: ElementType, I: ElementType, const BM: i32, const BN: i32>(
    y: &mut Tensor<E, { [BM, BN] }>,
    x: &Matrix<E>,
    indices: &Matrix<I>,
) {
    y.store(take_along(rows(x, shape![BM, BN], E::ZERO), load_tile_like(indices, y), 1));
}
