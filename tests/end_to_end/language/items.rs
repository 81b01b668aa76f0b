#[cutile::module]
mod shapes {
    pub const WIDTH: i32 = 2 * HALF;
    const HALF: i32 = SIZES[1] / 4;
    const SIZES: [i32; 2] = [1, 16];
    pub type Row<E> = Tile<E, { [WIDTH] }>;

    pub fn twice<E: ElementType, const N: i32>(t: Tile<E, { [N] }>) -> Tile<E, { [2 * N] }> {
        cat(t, t, 0)
    }

    pub mod inner {
        pub fn shapes() -> i32 {
            super::WIDTH + 1
        }
    }
}

#[cutile::module]
mod items {
    use super::shapes::{self, twice as doubled, Row, WIDTH};
    use ::cutile::core::*;

    type Output = Tensor<f32, { [WIDTH] }>;

    struct Moments<E: ElementType> {
        sum: Row<E>,
        count: i32,
    }

    struct Scale(f32, f32);

    impl<E: ElementType> Moments<E> {
        fn new() -> Self {
            Self { count: 0, sum: constant(E::ZERO, shape![WIDTH]) }
        }

        fn add(self, row: Row<E>) -> Self {
            let Moments { sum, count } = self;
            Moments { sum: sum + row, count: count + 1 }
        }
    }

    trait Activation {
        const SLOPE: f32;

        fn apply(t: Row<f32>) -> Row<f32> {
            max_tile(t, t * Self::SLOPE)
        }
    }

    struct Leaky;

    impl Activation for Leaky {
        const SLOPE: f32 = 1.0 / 4.0;
    }

    trait Shifted {
        fn shifted(&self, by: Scale) -> Self;
    }

    impl<const S: [i32; 1]> Shifted for Tile<f32, S> {
        fn shifted(&self, by: Scale) -> Self {
            *self * by.0 + by.1
        }
    }

    fn activate<A: Activation>(t: Row<f32>) -> Row<f32> {
        A::apply(t) + <A as Activation>::SLOPE
    }

    #[cutile::entry]
    fn mean_row(z: &mut Output, x: &Tensor<f32, { [-1] }>) {
        let rows = x.partition(shape![WIDTH]);
        let mut moments = Moments::new();
        for k in Dim::new(num_tiles(&rows, 0)) {
            moments = moments.add(rows.load([k]));
        }
        moments.sum /= moments.count as f32;
        z.store(activate::<Leaky>(moments.sum).shifted(Scale(2.0, 1.0)));
    }

    fn compose<T>(f: impl Fn(T) -> T, x: T) -> T {
        f(f(x))
    }

    #[cutile::entry]
    fn imports<const B: i32>(z: &mut Tensor<i32, { [B * 2] }>) {
        const STEP: i32 = 10;
        fn nested(x: i32) -> i32 {
            x + STEP
        }
        let offset = shapes::inner::shapes();
        let shift = compose(|x| x + offset, compose(nested, 0));
        z.store(doubled(iota(shape![B])) + shift);
    }

    #[cutile::entry]
    fn later_use_decides(z: &mut Tensor<u8, { [4] }>, x: &Tensor<f32, { [4] }>) {
        let limit = 200;
        let narrowed = convert_tile(x.load_like(z));
        let counted = iota(z.shape());
        let sum = narrowed / 2 + counted;
        z.store(min_tile(sum, limit.broadcast(z.shape())));
    }
}
