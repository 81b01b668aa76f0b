//! Activations
#[cutile::module]
mod activations {
    /// `1 / (1 + exp(-x))`.
    pub fn sigmoid<E: Float, S>(x: Tile<E, S>) -> Tile<E, S> {
        // In 16 bits, `exp` would overflow where the result is still far from 0.
        if E::BITS < 32 { sigmoid(x as f32) as E } else { true_div(1.0, exp(-x) + 1.0) }
    }

    /// `x * sigmoid(x)`.
    pub fn silu<E: Float, S>(x: Tile<E, S>) -> Tile<E, S> {
        if E::BITS < 32 { silu(x as f32) as E } else { true_div(x, exp(-x) + 1.0) }
    }

    /// `x / 2 * (1 + erf(x / sqrt(2)))`.
    pub fn gelu<E: Float, S>(x: Tile<E, S>) -> Tile<E, S> {
        if E::BITS < 32 { gelu(x as f32) as E } else { x * 0.5 * (erf(x * E::FRAC_1_SQRT_2) + 1.0) }
    }
}
