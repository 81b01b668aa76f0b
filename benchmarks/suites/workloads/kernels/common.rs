//! Helpers for the other files, which do without the standard library.
#[cutile::module]
mod common {
    use cutile::core::*;

    /// `column[:, None]`, broadcast.
    fn across<T: ElementType, const M: i32, const N: i32>(column: Tile<T, { [M] }>, shape: Shape<{ [M, N] }>) -> Tile<T, { [M, N] }> {
        column.reshape(shape![M, 1]).broadcast(shape)
    }

    /// `row[None, :]`, broadcast.
    fn down<T: ElementType, const M: i32, const N: i32>(row: Tile<T, { [N] }>, shape: Shape<{ [M, N] }>) -> Tile<T, { [M, N] }> {
        row.reshape(shape![1, N]).broadcast(shape)
    }

    /// `x[i]`.
    fn at<T: ElementType>(x: &Tensor<T, { [-1] }>, i: i32) -> T {
        tile_to_scalar(x.load_tile(shape![1], [i]).reshape(shape![]))
    }

    /// `x[i, j]`.
    fn at2<T: ElementType>(x: &Tensor<T, { [-1, -1] }>, i: i32, j: i32) -> T {
        tile_to_scalar(x.load_tile(shape![1, 1], [i, j]).reshape(shape![]))
    }

    /// `first + arange(N)`.
    fn from<const N: i32>(first: i32, shape: Shape<{ [N] }>) -> Tile<i32, { [N] }> {
        iota(shape) + first
    }

    fn zeros<const M: i32, const N: i32>(shape: Shape<{ [M, N] }>) -> Tile<f32, { [M, N] }> {
        constant(0.0, shape)
    }

    /// `tl.load(base + offsets, mask)`.
    unsafe fn gather<T: ElementType, const M: i32, const N: i32>(base: *const T, offsets: Tile<i32, { [M, N] }>, mask: Tile<bool, { [M, N] }>) -> Tile<T, { [M, N] }> {
        let pointers = pointer_to_tile(base).reshape(shape![1, 1]).broadcast(shape![M, N]).offset_tile(offsets);
        load_ptr_tko(pointers, ordering::Weak, None, Some(mask), None, None, Latency::<0>).0
    }

    /// `tl.store(base + offsets, values, mask)`.
    unsafe fn scatter<T: ElementType, const M: i32, const N: i32>(base: *mut T, offsets: Tile<i32, { [M, N] }>, values: Tile<T, { [M, N] }>, mask: Tile<bool, { [M, N] }>) {
        let pointers = pointer_to_tile(base).reshape(shape![1, 1]).broadcast(shape![M, N]).offset_tile(offsets);
        store_ptr_tko(pointers, values, ordering::Weak, None, Some(mask), None, Latency::<0>);
    }

    /// `x[rows, tile * N..][..N]`.
    fn gather_rows<T: ElementType, const M: i32, const N: i32>(x: &Tensor<T, { [-1, -1] }>, rows: Tile<i32, { [M] }>, tile: i32, shape: Shape<{ [M, N] }>) -> Tile<T, { [M, N] }> {
        let view: GatherScatterView<T, { [M, N] }, 0> = make_gather_scatter_view(x, shape, padding::Zero);
        load_gather_scatter_view_tko(&view, rows, tile, new_token_unordered(), ordering::Weak, scope::TileBlock).0
    }

    /// The running maximum and sum of an online softmax, in base 2. Gives (top, total, weights, decay).
    fn softmax_step<const M: i32, const N: i32>(top: Tile<f32, { [M] }>, total: Tile<f32, { [M] }>, scores: Tile<f32, { [M, N] }>, scale: f32)
        -> (Tile<f32, { [M] }>, Tile<f32, { [M] }>, Tile<f32, { [M, N] }>, Tile<f32, { [M] }>) {
        let new_top = max_tile(top, reduce_max(scores, 1) * scale);
        let weights = exp2(scores * scale - across(new_top, scores.shape()), ftz::Enabled);
        let decay = exp2(top - new_top, ftz::Enabled);
        (new_top, total * decay + reduce_sum(weights, 1), weights, decay)
    }

    fn hide<const M: i32, const N: i32>(scores: Tile<f32, { [M, N] }>, seen: Tile<bool, { [M, N] }>) -> Tile<f32, { [M, N] }> {
        select(seen, scores, constant(f32::NEG_INFINITY, scores.shape()))
    }

    fn causal<const M: i32, const N: i32>(row: i32, column: i32, shape: Shape<{ [M, N] }>) -> Tile<bool, { [M, N] }> {
        ge_tile(across(from(row, shape![M]), shape), down(from(column, shape![N]), shape))
    }
}
