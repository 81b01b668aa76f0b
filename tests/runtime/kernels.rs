#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    fn add<E: ElementType, const B: i32>(
        z: &mut Tensor<E, { [B] }>,
        x: &Tensor<E, { [-1] }>,
        y: &Tensor<E, { [-1] }>,
    ) {
        z.store(load_tile_like(x, z) + load_tile_like(y, z));
    }

    #[cutile::entry()]
    fn copy<E: ElementType, const S: [i32; 2]>(z: &mut Tensor<E, S>, x: &Tensor<E, { [-1, -1] }>) {
        z.store(load_tile_like(x, z));
    }

    #[cutile::entry()]
    fn bump<E: ElementType, const B: i32>(x: &mut Tensor<E, { [B] }>, amount: E) {
        x.store(x.load() + amount.broadcast(const_shape![B]));
    }

    /// Copies `x`, after dawdling for `steps` steps.
    #[cutile::entry()]
    fn slow_copy(z: &mut Tensor<f32, { [64] }>, x: &Tensor<f32, { [-1] }>, steps: i32) {
        let mut seed = 1u32;
        for _ in 0..steps {
            seed = (seed ^ (seed >> 7)) * 1664525 + 1013904223;
        }
        // Always 0, but the load has to wait to find that out.
        let tile = if seed == 0 && steps == 1 { 1 } else { 0 };
        z.store(x.load_tile(const_shape![64], [tile]));
    }

    #[cutile::entry()]
    fn total(z: &mut Tensor<f32, { [1] }>, x: &Tensor<f32, { [-1] }>) {
        let sum: Tile<f32, { [1] }> = reduce_sum(x.load_tile(const_shape![64], [0]), 0);
        z.store(sum);
    }

    /// The index is a scalar, so its check moves to launch.
    #[cutile::entry()]
    fn pick(z: &mut Tensor<f32, { [4] }>, x: &Tensor<f32, { [-1] }>, index: i32) {
        z.store(x.partition(const_shape![4]).load([index]));
    }

    #[cutile::entry()]
    fn positive<const B: i32>(z: &mut Tensor<f32, { [B] }>, x: &Tensor<f32, { [-1] }>) {
        let tile = load_tile_like(x, z);
        cuda_tile_assert!(ge_tile(tile, constant(0.0, const_shape![B])), "a negative element");
        z.store(tile);
    }

    #[cutile::entry()]
    fn block_ids(z: &mut Tensor<i32, { [1, 1] }>) {
        z.store(get_tile_block_id().1.broadcast(const_shape![1, 1]));
    }

    #[cutile::entry()]
    unsafe fn fill<E: ElementType, const B: i32>(start: *mut E, length: i32, value: E) {
        let mut all: Tensor<E, { [-1] }> = make_tensor_view(
            pointer_to_tile(start),
            Shape::<{ [-1] }> { dims: &[length] },
            Array::<{ [-1] }> { dims: &[1] },
            new_token_unordered(),
        );
        let block = get_tile_block_id().0;
        all.partition_mut(const_shape![B]).store(value.broadcast(const_shape![B]), [block]);
    }

    /// Adds `y` to `x`, which is not an output.
    #[cutile::entry()]
    fn bump_shared<const B: i32>(x: &Tensor<f32, { [-1] }>, y: &Tensor<f32, { [-1] }>) {
        let sum = x.load_tile(const_shape![B], [0]) + y.load_tile(const_shape![B], [0]);
        unsafe { x.partition_full_mut(const_shape![B]).store(sum, [0]) };
    }

    #[cutile::entry()]
    unsafe fn bump_listed(table: &Tensor<i64, { [-1] }>) {
        let z: Tensor<f32, { [1] }> = load_tensor(table, [0], const_shape![1], const_array![1]);
        let mut cells = z.partition_full_mut(const_shape![1]);
        cells.store(cells.load([0]) + 1.0, [0]);
    }

    #[cutile::entry()]
    fn greet(number: i32) {
        cuda_tile_print!("hello {}\n", number);
    }

    #[cutile::entry()]
    fn mapped<const M: [i32; 2]>(mut z: MappedPartitionMut<i32, { [2, 2] }, M>) {
        for index in z.iter_indices() {
            z.store(get_tile_block_id().0.broadcast(const_shape![2, 2]), index);
        }
    }

    #[cutile::entry()]
    fn pair<const N: i32>(
        a: &mut Tensor<f32, { [4] }>,
        b: &mut Tensor<f32, { [4] }>,
        w: &Tensor<f32, { [N] }>,
    ) {
        let count: f32 = convert_scalar(N);
        a.store(count.broadcast(const_shape![4]));
        b.store(w.load_tile(const_shape![4], [0]));
    }
}
