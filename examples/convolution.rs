//! A convolution as a matrix product whose left operand is gathered, and never stored.

/// 3x3, with stride 1 and a border of zeros. `x` and `y` are [images * height * width, channels],
/// and `w` is [output channels, 9 taps, input channels].
#[cutile::entry]
fn convolve<E: ElementType, const BM: i32, const BN: i32, const BK: i32>(
    y: &mut Tensor<E, { [BM, BN] }>,
    x: &Tensor<E, { [-1, -1] }>,
    w: &Tensor<E, { [-1, 9, -1] }>,
    height: i32,
    width: i32,
) {
    let (row, column, _) = get_tile_block_id();
    let pixels = arange(row * BM, shape![BM]);
    let (down, across) = (pixels / width % height, pixels % width);
    let chunks = ceil_div(x.shape()[1], BK);
    let mut acc = constant(0.0f32, shape![BM, BN]);
    for k in 0..9 * chunks {
        let (tap, chunk) = (k / chunks, k % chunks);
        let (dy, dx) = (tap / 3 - 1, tap % 3 - 1);
        let inside = (down + dy >= 0) & (down + dy < height) & (across + dx >= 0) & (across + dx < width);
        // Row -1 is outside the tensor, so it is read as zeros.
        let neighbours = select(inside, pixels + (dy * width + dx), -1);
        let weights = w.load_tile(shape![BN, 1, BK], [column, tap, chunk]).squeeze(1);
        acc = mma(x.gather_tile(shape![BM, BK], (neighbours, chunk)), weights.transpose(), acc);
    }
    y.store(acc as E);
}
