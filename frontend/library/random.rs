//! Random numbers
#[cutile::module]
mod random {
    /// Philox4x32-10: four words of random bits for each 128-bit counter.
    pub fn philox4x32<S>(counter: [Tile<u32, S>; 4], key: [u32; 2]) -> [Tile<u32, S>; 4] {
        rounds::<S, 10>(counter, key)
    }

    /// The same, with the seed as the key and each offset as the counter's low 64 bits.
    pub fn philox<I: Integer, S>(seed: u64, offsets: Tile<I, S>) -> [Tile<u32, S>; 4] {
        let counter = offsets as u64;
        philox4x32([counter as u32, (counter >> 32) as u32, 0, 0], [seed as u32, (seed >> 32) as u32])
    }

    /// A number from 0 to below 1 for each offset.
    pub fn random_uniform<I: Integer, S>(seed: u64, offsets: Tile<I, S>) -> Tile<f32, S> {
        fraction(philox(seed, offsets)[0])
    }

    /// A number from the standard normal distribution for each offset.
    pub fn random_normal<I: Integer, S>(seed: u64, offsets: Tile<I, S>) -> Tile<f32, S> {
        // Box and Muller's transform.
        let [radius, angle, _, _] = philox(seed, offsets);
        (log(1.0 - fraction(radius)) * -2.0).sqrt() * cos(fraction(angle) * f32::TAU)
    }

    /// From the top 24 bits, which an `f32` holds exactly.
    fn fraction<S>(bits: Tile<u32, S>) -> Tile<f32, S> {
        (bits >> 8) as f32 * (1.0 / 16777216.0)
    }

    fn rounds<S, const LEFT: i32>(counter: [Tile<u32, S>; 4], key: [u32; 2]) -> [Tile<u32, S>; 4] {
        const FACTORS: [u32; 2] = [0xD2511F53, 0xCD9E8D57];
        const KEY_STEPS: [u32; 2] = [0x9E3779B9, 0xBB67AE85];
        let [a, b, c, d] = counter;
        let mixed = [
            mulhii(c, FACTORS[1]) ^ b ^ key[0],
            c * FACTORS[1],
            mulhii(a, FACTORS[0]) ^ d ^ key[1],
            a * FACTORS[0],
        ];
        if LEFT == 1 {
            mixed
        } else {
            rounds::<S, { LEFT - 1 }>(mixed, [key[0] + KEY_STEPS[0], key[1] + KEY_STEPS[1]])
        }
    }
}
