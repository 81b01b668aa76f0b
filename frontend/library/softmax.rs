//! Online softmax
#[cutile::module]
mod softmax {
    /// Takes more columns into each row's running maximum `top`, which starts at minus infinity, and
    /// its running sum `total`. The scores are in base 2. It yields the new `top` and `total`, these
    /// columns' weights, and the factor by which earlier weights shrink.
    pub fn softmax_step<const M: i32, const N: i32>(
        top: Tile<f32, { [M] }>,
        total: Tile<f32, { [M] }>,
        scores: Tile<f32, { [M, N] }>,
    ) -> (Tile<f32, { [M] }>, Tile<f32, { [M] }>, Tile<f32, { [M, N] }>, Tile<f32, { [M] }>) {
        scaled_step(max(top, f32::MIN), total, scores, 1.0)
    }

    /// `top` is finite, so that a row that is all masked gets weights of 0, and not NaN.
    fn scaled_step<const M: i32, const N: i32>(
        top: Tile<f32, { [M] }>,
        total: Tile<f32, { [M] }>,
        scores: Tile<f32, { [M, N] }>,
        scale: f32,
    ) -> (Tile<f32, { [M] }>, Tile<f32, { [M] }>, Tile<f32, { [M, N] }>, Tile<f32, { [M] }>) {
        let new_top = max(top, reduce_max(scores, 1) * scale);
        let weights = exp2(scores * scale - new_top.unsqueeze(1), ftz::Enabled);
        let decay = exp2(top - new_top, ftz::Enabled);
        (new_top, total * decay + reduce_sum(weights, 1), weights, decay)
    }

    /// `softmax(scores * scale) @ values` for `M` queries, taken a tile of keys at a time.
    pub struct Attention<const M: i32, const D: i32> {
        top: Tile<f32, { [M] }>,
        total: Tile<f32, { [M] }>,
        sums: Tile<f32, { [M, D] }>,
        scale: f32,
    }

    impl<const M: i32, const D: i32> Attention<M, D> {
        /// With no keys yet. The shape is the output's, and the scale must be positive.
        pub fn new(shape: Shape<{ [M, D] }>, scale: f32) -> Self {
            cuda_tile_assert!(scale > 0.0, "the scale of `Attention` must be positive");
            Self { top: f32::MIN, total: 0.0, sums: 0.0, scale: scale * f32::LOG2_E }
        }

        /// With `N` more keys. A score of minus infinity hides its key.
        pub fn step<E: AnyFloat, const N: i32>(self, scores: Tile<f32, { [M, N] }>, values: Tile<E, { [N, D] }>) -> Self {
            let (top, total, weights, decay) = scaled_step(self.top, self.total, scores, self.scale);
            let sums = mma(weights as E, values, self.sums * decay.unsqueeze(1));
            Self { top, total, sums, scale: self.scale }
        }

        /// The result so far. It is 0 for a query that has seen no key.
        pub fn output(self) -> Tile<f32, { [M, D] }> {
            self.sums / max(self.total, f32::MIN_POSITIVE).unsqueeze(1)
        }

        /// The natural logarithm of each query's sum of exponentials, by which partial results merge.
        pub fn log_sum_exp(self) -> Tile<f32, { [M] }> {
            (self.top + log2(self.total)) * f32::LN_2
        }
    }
}
