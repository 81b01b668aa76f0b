#[cutile::module]
mod ordering {
    use cutile::core::*;

    unsafe fn cells<const N: i32>(start: *mut i32, offsets: Tile<i32, { [N] }>) -> PointerTile<*mut i32, { [N] }> {
        pointer_to_tile(start).reshape(const_shape![1]).broadcast(const_shape![N]).offset_tile(offsets)
    }

    #[cutile::entry()]
    unsafe fn small_tile(
        sum: &mut Tensor<i32, { [1] }>,
        running: &mut Tensor<i32, { [8] }>,
        counters: *mut i32,
        x: &Tensor<i32, { [-1] }>,
    ) {
        let tile = x.load_tile(const_shape![8], [0]);
        let total: Tile<i32, { [] }> = reduce_sum(tile, 0);
        sum.store(total.reshape(const_shape![1]));
        running.store(scan_sum(tile, 0, reverse::Forward, 0));
        let lanes: Tile<i32, { [8] }> = iota(const_shape![8]);
        atomic_rmw_tko(cells(counters, lanes), tile, atomic::Add, ordering::Relaxed, scope::Device, None, None);
    }

    #[cutile::entry()]
    fn read_back_transposed(z: &mut Tensor<i32, { [32, 32] }>, scratch: &mut Tensor<i32, { [32, 32] }>) {
        let numbers: Tile<i32, { [1024] }> = iota(const_shape![1024]);
        scratch.store(numbers.reshape(const_shape![32, 32]));
        z.store(scratch.partition_permuted(const_shape![32, 32], const_array![1, 0]).load([0, 0]));
    }

    #[cutile::entry()]
    fn bump_and_broadcast(z: &mut Tensor<i32, { [1024] }>, x: &mut Tensor<i32, { [1] }>) {
        let old = x.load();
        x.store(old + constant(1, const_shape![1]));
        z.store(old.broadcast(const_shape![1024]));
    }

    /// `ones` keeps the compiler from knowing that the elements are equal.
    #[cutile::entry()]
    fn sum_on_every_trip(z: &mut Tensor<i32, { [128] }>, ones: &Tensor<i32, { [-1] }>, trips: i32) {
        let ones = ones.load_tile(const_shape![1024], [0]);
        let mut cells = z.partition_mut(const_shape![1]);
        for i in 0..trips {
            let total: Tile<i32, { [] }> = reduce_sum(ones * i.broadcast(const_shape![1024]), 0);
            cells.store(total.reshape(const_shape![1]), [i]);
        }
    }

    #[cutile::entry()]
    unsafe fn next_from_previous(x: &Tensor<f32, { [-1] }>, alias: &Tensor<f32, { [-1] }>, trips: i32) {
        let shape = const_shape![256];
        let mut written = alias.partition_full_mut(shape);
        for i in 0..trips {
            written.store(x.partition(shape).load([i]) + constant(1.0, shape), [i + 1]);
        }
    }

    /// The same, where the load feeds a matrix multiply and so invites prefetching.
    #[cutile::entry()]
    unsafe fn next_from_product(x: &Tensor<f16, { [-1, 64] }>, identity: &Tensor<f16, { [64, 64] }>, trips: i32) {
        let shape = const_shape![64, 64];
        let mut written = x.partition_full_mut(shape);
        for i in 0..trips {
            let ones: Tile<f32, { [64, 64] }> = constant(1.0, shape);
            let sum = mma(x.partition(shape).load([i, 0]), identity.partition(shape).load([0, 0]), ones);
            let next: Tile<f16, { [64, 64] }> = convert_tile(sum);
            written.store(next, [i + 1, 0]);
        }
    }

    #[cutile::entry()]
    unsafe fn pointer_into_output(z: &mut Tensor<i32, { [256] }>, address: &Tensor<i64, { [1] }>, trips: i32) {
        let address = address.load_tile(const_shape![1], [0]).reshape(const_shape![]);
        let inside: PointerTile<*mut i32, { [] }> = int_to_ptr(address);
        let shape = const_shape![256];
        let lanes: Tile<i32, { [256] }> = iota(shape);
        let mut sum = z.load();
        for i in 0..trips {
            let mirrored = cells(tile_to_pointer(inside), constant(255, shape) - lanes);
            store_ptr_tko(mirrored, lanes + i.broadcast(shape), ordering::Weak, None::<scope::Device>, None, None, Latency::<0>);
            sum = sum + z.load();
        }
        z.store(sum);
    }

    /// Row `i` starts 64 elements after row `i - 1`, so neighbouring rows share most of theirs.
    #[cutile::entry()]
    unsafe fn bump_windows(start: *mut i32, rows: i32) {
        let extents = Shape::<{ [-1, -1] }> { dims: &[rows, 1024] };
        let strides = Array::<{ [-1, -1] }> { dims: &[64, 1] };
        let windows: Tensor<i32, { [-1, -1] }> = make_tensor_view(pointer_to_tile(start), extents, strides, new_token_unordered());
        let shape = const_shape![1, 1024];
        for i in 0..rows {
            windows.partition_full_mut(shape).store(windows.load_tile(shape, [i, 0]) + constant(1, shape), [i, 0]);
        }
    }

    #[cutile::entry()]
    fn two_loops(c: &mut Tensor<f32, { [64, 64] }>, a: &Tensor<f16, { [-1, -1] }>, first: i32, second: i32) {
        let shape = const_shape![64, 64];
        let mut acc: Tile<f32, { [64, 64] }> = constant(0.0, shape);
        for k in 0..first {
            acc = mma(a.load_tile(shape, [0, k]), a.load_tile(shape, [1, k]), acc);
        }
        for k in 0..second {
            acc = mma(a.load_tile(shape, [1, k]), a.load_tile(shape, [0, k]), acc);
        }
        c.store(acc);
    }
}
