// Kernels that move and reduce tiles, for the tests of the block passes and of the lowering.
#[cutile::module]
mod memory {
    use cutile::core::*;

    #[cutile::entry()]
    fn copy(z: &mut Tensor<f32, { [4096] }>, x: &Tensor<f32, { [-1] }>) {
        z.store(load_tile_like(x, z));
    }

    #[cutile::entry()]
    fn transpose(z: &mut Tensor<f32, { [64, 64] }>, x: &Tensor<f32, { [-1, -1] }>) {
        let (row, column, _) = get_tile_block_id();
        z.store(x.load_tile(const_shape![64, 64], [column, row]).transpose());
    }

    #[cutile::entry()]
    fn long_sum(z: &mut Tensor<f32, { [1] }>, x: &Tensor<f32, { [-1] }>) {
        let tile = x.load_tile(const_shape![4096], [get_tile_block_id().0]);
        let total: Tile<f32, { [] }> = reduce_sum(tile, 0);
        z.store(total.reshape(const_shape![1]));
    }

    #[cutile::entry()]
    fn short_sums(z: &mut Tensor<f32, { [256] }>, x: &Tensor<f32, { [-1, 16] }>) {
        z.store(reduce_sum(x.load_tile(const_shape![256, 16], [get_tile_block_id().0, 0]), 1));
    }

    #[cutile::entry()]
    fn in_place(z: &mut Tensor<f32, { [64, 64] }>) {
        z.store(z.load() + z.load());
    }

    #[cutile::entry()]
    fn read_back(z: &mut Tensor<f32, { [64, 64] }>, y: &mut Tensor<f32, { [64, 64] }>) {
        y.store(z.load());
        z.store(y.partition_permuted(const_shape![64, 64], const_array![1, 0]).load([0, 0]));
    }
}
