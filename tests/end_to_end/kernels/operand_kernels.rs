// Products whose operands are computed on their way from memory.

/// `w` is [N, K / 2] bytes of signed nibbles, the low one first.
#[cutile::entry]
fn nibbles<E: ElementType, const BM: i32, const BN: i32>(
    c: &mut Tensor<f32, {[BM, BN]}>,
    a: &Tensor<E, {[-1, -1]}>, w: &Tensor<u8, {[-1, -1]}>, scales: &Tensor<E, {[-1, -1]}>,
) {
    let (i, j, _) = get_tile_block_id();
    let mut acc = constant(0f32, shape![BM, BN]);
    for k in 0..ceil_div(a.shape()[1], 128) {
        let bytes = w.load_tile(shape![BN, 64], [j, k]).reshape(shape![BN * 64]);
        let levels: Tile<i4, {[BN * 128]}> = unpack(bytes);
        let weights: Tile<E, {[BN, 128]}> = convert_tile(levels.reshape(shape![BN, 128]));
        let scale = scales.load_tile(shape![1, BN], [k, j]).reshape(shape![BN, 1]);
        let right = (weights * scale.broadcast(weights.shape())).transpose();
        acc = mma(a.load_tile(shape![BM, 128], [i, k]), right, acc);
    }
    c.store(acc);
}

/// `w` is [K / 8, N] words of nibbles, each 8 more than its weight.
#[cutile::entry]
fn words<E: ElementType, const BM: i32, const BN: i32>(
    c: &mut Tensor<f32, {[BM, BN]}>,
    a: &Tensor<E, {[-1, -1]}>, w: &Tensor<i32, {[-1, -1]}>, scales: &Tensor<E, {[-1, -1]}>,
) {
    let (i, j, _) = get_tile_block_id();
    let places: Tile<i32, {[8]}> = iota(shape![8]);
    let shifts = (places * 4).reshape(shape![1, 8, 1]).broadcast(shape![16, 8, BN]);
    let mut acc = constant(0f32, shape![BM, BN]);
    for k in 0..ceil_div(a.shape()[1], 128) {
        let packed = w.load_tile(shape![16, BN], [k, j]).reshape(shape![16, 1, BN]);
        let levels = ((packed.broadcast(shifts.shape()) >> shifts) & 15) - 8;
        let weights: Tile<E, {[128, BN]}> = convert_tile(levels.reshape(shape![128, BN]));
        let right = weights * scales.load_tile(shape![1, BN], [k, j]).broadcast(weights.shape());
        acc = mma(a.load_tile(shape![BM, 128], [i, k]), right, acc);
    }
    c.store(acc);
}

/// With APART, each step's product is made from zero, doubled, and then added.
#[cutile::entry]
fn converted<I: ElementType, W: ElementType, E: ElementType, A: ElementType,
             const BM: i32, const BN: i32, const BK: i32, const APART: bool>(
    c: &mut Tensor<A, {[BM, BN]}>, a: &Tensor<I, {[-1, -1]}>, b: &Tensor<W, {[-1, -1]}>,
) {
    let (i, j, _) = get_tile_block_id();
    let mut acc = c.load();
    for k in 0..ceil_div(a.shape()[1], BK) {
        let left: Tile<E, {[BM, BK]}> = convert_tile(a.load_tile(shape![BM, BK], [i, k]));
        let right: Tile<E, {[BK, BN]}> = convert_tile(b.load_tile(shape![BK, BN], [k, j]));
        if APART {
            acc = acc + mma(left, right, constant(A::ZERO, acc.shape())) * (A::ONE + A::ONE);
        } else {
            acc = mma(left, right, acc);
        }
    }
    c.store(acc);
}

#[cutile::entry]
fn mixed_signs(c: &mut Tensor<i32, {[64, 64]}>, a: &Tensor<i8, {[-1, -1]}>, b: &Tensor<i8, {[-1, -1]}>) {
    let mut acc = c.load();
    for k in 0..ceil_div(a.shape()[1], 64) {
        let (left, right) = (a.load_tile(shape![64, 64], [0, k]), b.load_tile(shape![64, 64], [k, 0]));
        acc = mmai(left, right, acc, signedness::Unsigned, signedness::Signed);
    }
    c.store(acc);
}

#[cutile::entry]
fn widen<I: ElementType, E: ElementType>(z: &mut Tensor<E, {[256]}>, x: &Tensor<I, {[-1]}>) {
    z.store(convert_tile(load_tile_like(x, z)));
}

#[cutile::entry]
fn widen_field<E: ElementType, const MASK: i32, const LESS: i32>(
    z: &mut Tensor<E, {[256]}>, x: &Tensor<i32, {[-1]}>,
) {
    z.store(convert_tile((load_tile_like(x, z) & MASK) - LESS));
}

#[cutile::entry]
fn widen_fp4(z: &mut Tensor<bf16, {[512]}>, x: &Tensor<u8, {[-1]}>) {
    let codes: Tile<f4e2m1fn, {[512]}> = unpack(x.load_tile(shape![256], [0]));
    z.store(convert_tile(codes));
}
