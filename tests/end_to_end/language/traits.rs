#[cutile::module]
mod rules {
    pub trait Fold<Way> {
        type Folded;

        fn fold(self, way: Way) -> Self::Folded;

        fn fold_again(self, way: Way) -> (Self::Folded, Self::Folded) {
            (self.fold(way), Self::fold(self, way))
        }
    }

    pub fn folded<X: Fold<W>, W>(x: X, way: W) -> X::Folded {
        x.fold(way)
    }
}

#[cutile::module]
mod traits {
    use super::rules::{folded, Fold};

    struct Along<const AXIS: i32>;
    struct Diagonal;
    type Grid<const M: i32, const N: i32> = Tile<i32, { [M, N] }>;

    impl<const M: i32, const N: i32> Fold<Along<0>> for Grid<M, N> {
        type Folded = Tile<i32, { [N] }>;

        fn fold(self, _: Along<0>) -> Self::Folded {
            reduce_sum(self, 0)
        }
    }

    impl<const M: i32, const N: i32> Fold<Along<1>> for Grid<M, N> {
        type Folded = Tile<i32, { [M] }>;

        fn fold(self, _: Along<1>) -> Self::Folded {
            reduce_sum(self, 1)
        }
    }

    impl<const N: i32> Fold<Diagonal> for Grid<N, N> {
        type Folded = i32;

        fn fold(self, _: Diagonal) -> i32 {
            let k = iota::<i32, _>(shape![N]);
            reduce_sum(self[(k, k)], 0)
        }
    }

    impl Fold<Diagonal> for Grid<2, 4> {
        type Folded = bool;

        fn fold(self, _: Diagonal) -> bool {
            true
        }
    }

    trait Weigh<By> {
        fn weigh(self, by: By) -> i32;
    }

    impl Weigh<i64> for i32 {
        fn weigh(self, by: i64) -> i32 { 64 }
    }

    impl Weigh<i32> for i32 {
        fn weigh(self, by: i32) -> i32 { 32 }
    }

    trait Make<T> {
        fn make(self) -> T;
    }

    impl Make<bool> for Diagonal {
        fn make(self) -> bool { false }
    }

    impl Make<i32> for Diagonal {
        fn make(self) -> i32 { 5 }
    }

    trait Marked {}
    impl Marked for Diagonal {}

    trait Score {
        fn score(self) -> i32;
    }

    impl<T: Marked> Score for T {
        fn score(self) -> i32 { 1 }
    }

    impl<const AXIS: i32> Score for Along<AXIS> {
        fn score(self) -> i32 { 2 }
    }

    impl Along<7> {
        fn score(self) -> i32 { 3 }
    }

    fn pick<T>(first: bool, a: T, b: T) -> T {
        if first { a } else { b }
    }

    fn doubled<T: Copy + std::ops::Add>(a: T) -> T::Output {
        a + a
    }

    #[cutile::entry]
    fn by_tag(z: &mut Tensor<i32, { [-1] }>, x: &Tensor<i32, { [2, 4] }>) {
        let grid = x.load_tile(shape![2, 4], [0, 0]);
        z.store_at(folded(grid, Along::<0>).abs(), [0]);
        z.store_at(Fold::fold(grid, Along::<1>), [2]);
        z.store_at(grid.fold_again(Along::<1>).1, [3]);
        z[8] = folded(cat(grid, grid, 0), Diagonal);
        z[9] = <Grid<2, 4> as Fold<Diagonal>>::fold(grid, Diagonal) as i32;
    }

    #[cutile::entry]
    fn by_rusts_rules(z: &mut Tensor<i32, { [-1] }>, n: i32) {
        z[0] = n.weigh(1);
        z[1] = n.weigh(1i64);
        let made: i32 = Diagonal.make();
        z[2] = made;
        z[3] = Diagonal.score();
        z[4] = Along::<0>.score();
        z[5] = Along::<7>.score();
    }

    #[cutile::entry]
    fn any_type(z: &mut Tensor<i32, { [4] }>, x: &Tensor<i32, { [-1] }>, y: &Tensor<i32, { [-1] }>, n: i32) {
        let tile = load_tile_like(pick(n > 0, x, y), z);
        let (chosen, offset) = pick(n > 1, (doubled(tile), doubled(n)), (tile, 0));
        z.store(chosen + offset);
    }
}
