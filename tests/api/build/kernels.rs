#[cutile::module]
mod kernels {
    use cutile::core::*;

    #[cutile::entry(preconditions = (dim(z, 1) == dim(x, 1),))]
    fn copy(z: &mut Tensor<f32, { [4, 8] }>, x: &Tensor<f16, { [-1, -1] }>) {
        let (row, column, _) = get_tile_block_id();
        z.store(convert_tile(x.partition(const_shape![4, 8]).load([row, column])));
    }

    #[cutile::entry()]
    fn pair(
        wide: &mut Tensor<i32, { [1, 2, 2, 4] }>,
        flat: &mut Tensor<i32, { [8] }>,
        fixed: &Tensor<i32, { [8] }>,
    ) {
        wide.store(constant(1, const_shape![1, 2, 2, 4]));
        flat.store(fixed.load_tile(const_shape![8], [0]));
    }

    #[cutile::entry()]
    fn mapped(z: MappedPartitionMut<f32, { [4, 8] }, { [2, 1] }>) {
        let mut z = z;
        for index in z.iter_indices() {
            z.store(constant(1.0, const_shape![4, 8]), index);
        }
    }

    /// Its parameters have names that C or the generated code would trip over.
    #[cutile::entry()]
    unsafe fn scalars(
        int: *mut f64, stream: i8, v0: u32, grid_x: i64, NULL: u64, größe: bool, class: f16,
        int64_t: f32, r#fn: f64,
    ) {
        cuda_tile_assert!(grid_x != 7, "100% \"sure\" {0} ??/ \\ */ \0 é\u{202e}");
        let sum = stream as f64 + v0 as f64 + NULL as f64 + größe as i32 as f64 + r#fn;
        let narrow: f64 = convert_scalar(class);
        let total = scalar_to_tile(sum + narrow + int64_t as f64);
        store_ptr_tko(pointer_to_tile(int), total, ordering::Weak, None::<scope::TileBlock>, None, None, Latency::<0>);
    }

    #[cutile::entry()]
    fn positive(z: &mut Tensor<f32, { [4] }>) {
        let tile = load_tile_mut(z);
        cuda_tile_assert!(gt_tile(tile, constant(0.0, const_shape![4])), "a \"%s\" element");
    }

    static TICKETS: Global<i32, { [] }> = Global::new(10);

    #[cutile::entry()]
    fn ticket(z: &mut Tensor<i32, { [4] }>) {
        let (old, _) = TICKETS.atomic_add(scalar_to_tile(1), ordering::Relaxed, scope::Device);
        z.store(old.reshape(const_shape![1]).broadcast(const_shape![4]));
    }

    /// It may fetch ahead only if the launcher finds that `to` and `from` lie apart.
    #[cutile::entry()]
    unsafe fn chain(to: &Tensor<f32, { [-1] }>, from: &Tensor<f32, { [-1] }>) {
        let mut tiles = to.partition_full_mut(const_shape![64]);
        for k in 0..2 {
            tiles.store(from.load_tile(const_shape![64], [k]), [k]);
        }
    }

    #[cutile::entry]
    fn folded(z: &mut Tensor<i32, { [1, 2, 2, 4] }>) {
        z.store(program_id(3).broadcast(z.shape()));
    }
}
