//! Sorting and searching
//
// Values become integer keys in the same order, so that one network of comparisons serves every
// type. A key and its position share an integer twice as wide, which makes the order stable.
#[cutile::module]
mod sorting {
    /// The position of the first largest element along the axis. NaN is above every number, here and
    /// in sorting.
    pub fn argmax<E: Number, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> Tile<i32, { S.without(A) }> {
        // Two plain reductions take half the instructions of one over pairs. But a row that is too
        // long for one warp would be exchanged twice, or even read twice.
        const WARP_ROW: i32 = 512;
        if E::BITS == 64 || S[A] <= WARP_ROW {
            let ranks = select(x.is_greatest(A), positions(x.shape(), A), S[A]);
            let first: Tile<i32, { S.without(A) }> = reduce_min(ranks, A);
            first & (S[A] - 1)
        } else {
            // Adding zero makes the two zeros equal.
            reduce_min(paired::<i64, _, _, _>(!(x + E::ZERO).keys::<i32>(), A), A) as i32
        }
    }

    /// The position of the first smallest element, or of the first NaN.
    pub fn argmin<E: Number, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> Tile<i32, { S.without(A) }> {
        argmax(x.reversed(), A)
    }

    /// In rising order along the axis, with -0 below +0.
    pub fn sort<E: Number, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> Tile<E, S> {
        if E::BITS == 64 {
            <Tile<E, S>>::from_keys(least(x.keys::<i64>(), S[A], A))
        } else {
            <Tile<E, S>>::from_keys(least(x.keys::<i32>(), S[A], A))
        }
    }

    /// As `sort`, with the position that each element came from. Equal elements keep their order.
    pub fn sort_with_indices<E: Number, S, const A: i32>(x: Tile<E, S>, axis: Const<A>) -> (Tile<E, S>, Tile<i32, S>) {
        first(x, S[A], A, false)
    }

    /// The `k` largest elements along the axis in falling order, and their positions. `k` is a power
    /// of two. Of equal elements the earlier comes first.
    pub fn top_k<E: Number, S, const K: i32, const A: i32>(
        x: Tile<E, S>,
        k: Const<K>,
        axis: Const<A>,
    ) -> (Tile<E, { S.with(A, K) }>, Tile<i32, { S.with(A, K) }>) {
        if K < 1 || K > S[A] || K & (K - 1) != 0 {
            refuse!("`k` must be a power of two, and at most the length of the axis");
        }
        first(x, K, A, true)
    }

    fn first<E, S, const K: i32, const A: i32>(
        x: Tile<E, S>,
        k: Const<K>,
        axis: Const<A>,
        falling: bool,
    ) -> (Tile<E, { S.with(A, K) }>, Tile<i32, { S.with(A, K) }>) {
        let flip = if falling { -1 } else { 0 };
        if E::BITS == 64 {
            // No room is left for a position, so sort by the low half, then stably by the high.
            let keys = x.keys::<i64>() ^ flip as i64;
            let (_, by_low) = least_with_positions::<i64, _, _, _, _>(keys as i32 ^ i32::MIN, S[A], A);
            let high = take_along((keys >> 32) as i32, by_low, A);
            let (_, by_high) = least_with_positions::<i64, _, _, _, _>(high, K, A);
            let order = take_along(by_low, by_high, A);
            (take_along(x, order, A), order)
        } else if E::BITS <= 16 && S[A] <= 1 << 16 {
            let (keys, order) = least_with_positions::<i32, _, _, _, _>(x.keys::<i16>() ^ flip as i16, K, A);
            (<Tile<E, { S.with(A, K) }>>::from_keys(keys ^ flip as i16), order)
        } else {
            let (keys, order) = least_with_positions::<i64, _, _, _, _>(x.keys::<i32>() ^ flip, K, A);
            (<Tile<E, { S.with(A, K) }>>::from_keys(keys ^ flip), order)
        }
    }

    fn least_with_positions<Pair, T, S, const K: i32, const A: i32>(
        keys: Tile<T, S>,
        k: Const<K>,
        axis: Const<A>,
    ) -> (Tile<T, { S.with(A, K) }>, Tile<i32, { S.with(A, K) }>) {
        let pairs = least(paired::<Pair, _, _, _>(keys, A), K, A);
        ((pairs >> T::BITS) as T, pairs as i32 & (S[A] - 1))
    }

    fn paired<Pair, T, S, const A: i32>(keys: Tile<T, S>, axis: Const<A>) -> Tile<Pair, S> {
        (keys as Pair) << T::BITS | positions(keys.shape(), A) as Pair
    }

    // The bitonic network works on the flat tile, where neighbours along the axis are `UNIT` apart.
    // Its lengths are all in elements of that flat tile.

    /// The `k` least keys along the axis, in rising order.
    fn least<T, S, const K: i32, const A: i32>(keys: Tile<T, S>, k: Const<K>, axis: Const<A>) -> Tile<T, { S.with(A, K) }> {
        const UNIT: i32 = S.stride(A);
        const WHOLE: i32 = S[A] * UNIT;
        const KEPT: i32 = S.with(A, K).product();
        let runs = sort_runs(keys.reshape(shape![S.product()]), UNIT, K * UNIT, WHOLE);
        keep_least::<T, _, KEPT, UNIT, { K * UNIT }>(runs).reshape(shape![S.with(A, K)])
    }

    /// Sorts each run. Unless they are whole, runs rise and fall by turns.
    fn sort_runs<T, const N: i32, const UNIT: i32, const RUN: i32, const WHOLE: i32>(
        x: Tile<T, { [N] }>,
        unit: Const<UNIT>,
        run: Const<RUN>,
        whole: Const<WHOLE>,
    ) -> Tile<T, { [N] }> {
        if RUN == UNIT { x } else { merge(sort_runs(x, UNIT, RUN / 2, WHOLE), UNIT, RUN, RUN < WHOLE) }
    }

    /// Halves the number of runs until `KEPT` elements are left. The elementwise minimum of a rising
    /// run and a falling one is bitonic, and holds the lesser half of both.
    fn keep_least<T, const N: i32, const KEPT: i32, const UNIT: i32, const RUN: i32>(x: Tile<T, { [N] }>) -> Tile<T, { [KEPT] }> {
        if N == KEPT {
            x
        } else {
            let lesser = reduce_min(x.reshape(shape![N / RUN / 2, 2, RUN]), 1).reshape(shape![N / 2]);
            keep_least::<T, _, KEPT, UNIT, RUN>(merge(lesser, UNIT, RUN, N / 2 > KEPT))
        }
    }

    /// Sorts each bitonic run.
    fn merge<T, const N: i32, const UNIT: i32, const RUN: i32>(
        x: Tile<T, { [N] }>,
        unit: Const<UNIT>,
        run: Const<RUN>,
        by_turns: bool,
    ) -> Tile<T, { [N] }> {
        exchange(x, UNIT, RUN / 2, iota(shape![N]) & (if by_turns { RUN } else { 0 }) != 0)
    }

    /// Orders each pair that is `STEP` apart, then those half as far apart, and so on.
    fn exchange<T, const N: i32, const UNIT: i32, const STEP: i32>(
        x: Tile<T, { [N] }>,
        unit: Const<UNIT>,
        step: Const<STEP>,
        falls: Tile<bool, { [N] }>,
    ) -> Tile<T, { [N] }> {
        if STEP < UNIT {
            x
        } else {
            // The two exclusive ors cancel, and leave only the move of each element's partner.
            let pairs = x.reshape(shape![N / STEP / 2, 2, STEP]);
            let both = reduce(pairs, 1, T::ZERO, |a, b| a ^ b).unsqueeze(1);
            let partner = (pairs ^ both).reshape(shape![N]);
            let wants_larger = (iota(shape![N]) & STEP != 0) ^ falls;
            exchange(select((x < partner) ^ wants_larger, x, partner), UNIT, STEP / 2, falls)
        }
    }

    impl<E: Float, S> Tile<E, S> {
        /// Read as signed, the bits of a negative float fall as it rises.
        fn keys<K>(self) -> Tile<K, S> {
            let bits = if K::BITS == E::BITS { self.to_bits() as K } else { (self as f32).to_bits() as K };
            select(self.is_nan(), K::MAX, select(bits < 0, bits ^ K::MAX, bits))
        }

        fn from_keys<K>(keys: Tile<K, S>) -> Self {
            let bits = select(keys < 0, keys ^ K::MAX, keys);
            if K::BITS == E::BITS { bitcast(bits) } else { f32::from_bits(bits as u32) as E }
        }

        fn reversed(self) -> Self {
            -self
        }

        fn is_greatest<const A: i32>(self, axis: Const<A>) -> Tile<bool, S> {
            if E::BITS == 64 {
                // No instruction takes a maximum of these that keeps NaN.
                let top: Tile<E, { S.with(A, 1) }> = reduce_max(self, A);
                let has_nan: Tile<bool, { S.with(A, 1) }> = reduce(self.is_nan(), A, false, |a, b| a | b);
                self.is_nan() | (self == select(has_nan, E::NAN, top))
            } else {
                // One comparison, with the number just below the greatest; only NaN is above infinity.
                // A row that is all `-inf` has no such element, which gives position 0.
                let top: Tile<E, { S.with(A, 1) }> = reduce(self, A, E::NEG_INFINITY, |a, b| maxf(a, b, nan::Enabled, ftz::Disabled));
                let least_step = constant(E::MIN_POSITIVE * E::EPSILON, top.shape());
                let below = min(subf(top, least_step, rounding::NegativeInf, ftz::Disabled), E::MAX);
                !(self <= select(top.is_nan(), E::INFINITY, below))
            }
        }
    }

    impl<E: Integer, S> Tile<E, S> {
        /// The least `E` becomes the least `K`.
        fn keys<K>(self) -> Tile<K, S> {
            self as K + (K::MIN - E::MIN as K)
        }

        fn from_keys<K>(keys: Tile<K, S>) -> Self {
            (keys - (K::MIN - E::MIN as K)) as E
        }

        fn reversed(self) -> Self {
            !self
        }

        fn is_greatest<const A: i32>(self, axis: Const<A>) -> Tile<bool, S> {
            let top: Tile<E, { S.with(A, 1) }> = reduce_max(self, A);
            self == top
        }
    }
}
