#[cutile::module]
mod addresses {
    use cutile::core::*;

    #[cutile::entry()]
    fn read_row(z: &mut Tensor<u8, { [1, 128] }>, x: &Tensor<u8, { [-1, -1] }>, row: i32) {
        z.store(x.partition(const_shape![1, 128]).load([row, 0]));
    }

    #[cutile::entry()]
    fn read_row_65536(z: &mut Tensor<u8, { [1, 128] }>, x: &Tensor<u8, { [-1, -1] }>) {
        z.store(x.partition(const_shape![1, 128]).load([65536, 0]));
    }

    #[cutile::entry()]
    fn count_tiles(z: &mut Tensor<i32, { [1] }>, last: &mut Tensor<u8, { [64] }>, x: &Tensor<u8, { [-1] }>) {
        let tiles = x.partition(const_shape![64]);
        let count = num_tiles(&tiles, 0);
        z.store(count.broadcast(const_shape![1]));
        last.store(tiles.load([count - 1]));
    }

    /// A `LITERAL` of 0 means the argument.
    #[cutile::entry()]
    fn scaled_and_back<const LITERAL: i32>(z: &mut Tensor<f32, { [4] }>, x: &Tensor<f32, { [-1] }>, factor: i32) {
        let factor = if LITERAL > 0 { LITERAL } else { factor };
        let tiles = x.partition(const_shape![4]);
        let mut sum: Tile<f32, { [4] }> = constant(0.0, const_shape![4]);
        for i in 0..3 {
            sum = sum + tiles.load([i * factor / factor]); // wraps
        }
        z.store(sum);
    }

    #[cutile::entry()]
    fn sum_first<const LITERAL: i32>(z: &mut Tensor<f32, { [4] }>, x: &Tensor<f32, { [-1] }>, count: i32) {
        let count = if LITERAL > 0 { LITERAL } else { count };
        let tiles = x.partition(const_shape![4]);
        let mut sum: Tile<f32, { [4] }> = constant(0.0, const_shape![4]);
        for i in 0..50 {
            if i >= count {
                continue;
            }
            sum = sum + tiles.load([i]);
        }
        z.store(sum);
    }

    #[cutile::entry()]
    fn copy<E: ElementType, const M: i32, const N: i32>(z: &mut Tensor<E, { [M, N] }>, x: &Tensor<E, { [-1, -1] }>) {
        z.store(load_tile_like(x, z));
    }

    #[cutile::entry()]
    unsafe fn gather_descending<const N: i32, const LITERAL: bool>(z: &mut Tensor<f32, { [N] }>, x: *mut f32, top: i32) {
        let shape = const_shape![N];
        let lanes: Tile<i32, { [N] }> = iota(shape);
        let offsets = if LITERAL { constant(N - 1, shape) - lanes } else { top.broadcast(shape) - lanes };
        let pointers = pointer_to_tile(x).reshape(const_shape![1]).broadcast(shape).offset_tile(offsets);
        let (values, _): (Tile<f32, { [N] }>, Token) =
            load_ptr_tko(pointers, ordering::Weak, None::<scope::Device>, None, None, None, Latency::<0>);
        z.store(values);
    }

    #[cutile::entry()]
    fn padded_max<const NEG_INF: bool>(z: &mut Tensor<f32, { [1] }>, x: &Tensor<f32, { [-1] }>) {
        let tile: Tile<f32, { [4] }> = if NEG_INF {
            make_partition_view(x, const_shape![4], padding::NegInf, dim_map::Identity, get_tensor_token(x)).load([0])
        } else {
            x.partition(const_shape![4]).load([0])
        };
        let top: Tile<f32, { [] }> = reduce_max(tile, 0);
        z.store(top.reshape(const_shape![1]));
    }
}
