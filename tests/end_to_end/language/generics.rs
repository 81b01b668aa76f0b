type Row<E = i32, const N: i32 = 4> = Tile<E, { [N] }>;

struct Grid<const M: i32, const N: i32 = M, E: ?Sized = i32> {
    cells: Tile<E, { [M, N] }>,
}

struct Boxed<T = f32>(T);

trait Scale<By = Self> {
    fn scale(self, by: By) -> Self;
}

impl Scale for i32 {
    fn scale(self, by: i32) -> i32 { self * by }
}

impl Scale<bool> for i32 {
    fn scale(self, by: bool) -> i32 { if by { self } else { 0 } }
}

fn squared<T: Scale>(x: T) -> T where T: ?Sized + Copy {
    T::scale(x, x)
}

fn width<E = u8, const TIMES: i32 = 3>() -> i32 {
    E::BITS as i32 * TIMES
}

#[cutile::entry]
fn defaults(z: &mut Tensor<i32, { [-1] }>, n: i32) {
    let row: Row = n;
    let short: Row<i64, 2> = 1;
    let grid: Grid<2> = Grid { cells: constant(n, shape![2, 2]) };
    z[0] = reduce_sum(row, 0);
    z[1] = reduce_sum(short, 0) as i32;
    z[2] = reduce_sum(reduce_sum(grid.cells, 0), 0);
    z[3] = Boxed(n).0;
    z[4] = squared(n);
    z[5] = width();
    z[6] = width::<i64>();
    z[7] = width::<i16, 2>();
}

#[cutile::entry]
fn fill<E: ElementType = i64, const B: i32 = 4, const S: [i32; 1] = { [2] }, const UP: bool = true>(
    z: &mut Tensor<E, { [B] }>,
) {
    z.store(if UP { B + S[0] } else { B - S[0] } as E);
}

trait Sums {
    type Sum;
}

impl Sums for f16 { type Sum = f32; }
impl Sums for i8 { type Sum = i32; }

type Totals<E> = Tensor<<E as Sums>::Sum, { [1] }>;

#[cutile::entry]
fn total<E: Sums>(z: &mut Totals<E>, x: &Tensor<E, { [4] }>, start: E::Sum) {
    let wide: Tile<E::Sum, { [4] }> = x.load_tile(shape![4], [0]).into();
    z.store(reduce_sum(wide, 0) + start);
}

#[derive(Clone)]
struct Pair(i32, i32);

impl From<i32> for Pair {
    fn from(n: i32) -> Self { Pair(n, -n) }
}

impl<T> From<(T, T)> for Pair {
    fn from(both: (T, T)) -> Self { Self(both.0.into(), both.1.into()) }
}

impl From<Pair> for i64 {
    fn from(pair: Pair) -> i64 { i64::from(pair.0) * 100 + i64::from(pair.1) }
}

fn widened<A, B: From<A>>(x: A) -> B {
    B::from(x)
}

#[cutile::entry]
fn conversions(z: &mut Tensor<i64, { [-1] }>, bytes: &Tensor<u8, { [-1] }>, n: i32) {
    let pair: Pair = n.into();
    let mut copy = pair.clone();
    copy.1 = 0;
    z[0] = i64::from(pair);
    z[1] = widened::<_, i64>(copy);
    z[2] = i64::from(Pair::from((bytes.clone()[0], 1u8)));
    z[3] = i64::from(bytes[0].clone()) + i64::from(n > 0);
    z[4] = f64::from(f32::from(bytes[0]) / 2.0) as i64;
    let tile: Tile<i64, { [2] }> = bytes.load_tile(shape![2], [0]).clone().into();
    z[5] = reduce_sum(tile, 0);
}
