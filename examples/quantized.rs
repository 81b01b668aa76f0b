//! `a @ w.T` for weights of 4 bits, which are widened on their way to the tensor cores.

/// How many weights along K share a scale. The loops take one group at a time.
const GROUP: i32 = 128;

type Matrix<E> = Tensor<E, { [-1, -1] }>;

/// `w` is [N, K / 2] bytes of signed nibbles, the low one first, and `scales` is [K / GROUP, N].
#[cutile::entry]
fn from_nibbles<E: ElementType, const BM: i32, const BN: i32>(
    c: &mut Tensor<E, { [BM, BN] }>,
    a: &Matrix<E>,
    w: &Matrix<u8>,
    scales: &Matrix<E>,
) {
    let (row, column, _) = get_tile_block_id();
    let mut acc = constant(0.0f32, shape![BM, BN]);
    for g in 0..ceil_div(a.shape()[1], GROUP) {
        let bytes = w.load_tile(shape![BN, GROUP / 2], [column, g]);
        let nibbles: Tile<i4, { [BN * GROUP] }> = unpack(bytes.reshape(shape![BN * GROUP / 2]));
        let levels = nibbles.reshape(shape![BN, GROUP]).transpose() as E;
        let weights = levels * scales.load_tile(shape![1, BN], [g, column]);
        acc = mma(a.load_tile(shape![BM, GROUP], [row, g]), weights, acc);
    }
    c.store(acc as E);
}

/// The same in GPTQ's layout: `w` is [K / 8, N] words of nibbles, which are offset by 8.
#[cutile::entry]
fn from_gptq<E: ElementType, const BM: i32, const BN: i32>(
    c: &mut Tensor<E, { [BM, BN] }>,
    a: &Matrix<E>,
    w: &Matrix<i32>,
    scales: &Matrix<E>,
) {
    let (row, column, _) = get_tile_block_id();
    let shifts = positions(shape![1, 8, 1], 1) * 4;
    let mut acc = constant(0.0f32, shape![BM, BN]);
    for g in 0..ceil_div(a.shape()[1], GROUP) {
        let words = w.load_tile(shape![GROUP / 8, BN], [g, column]).unsqueeze(1);
        let levels = (((words >> shifts) & 15) - 8).reshape(shape![GROUP, BN]) as E;
        let weights = levels * scales.load_tile(shape![1, BN], [g, column]);
        acc = mma(a.load_tile(shape![BM, GROUP], [row, g]), weights, acc);
    }
    c.store(acc as E);
}
