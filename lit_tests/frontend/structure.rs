// RUN: tilery compile %s --emit tile | FileCheck %s

#[cutile::module]
mod structure {
    use cutile::core::*;

    // CHECK-LABEL: kernel @product
    // CHECK: check extent(a, 1) == extent(b, 0) else
    // CHECK: %[[SUM:[a-z0-9_]+]] = for %[[K:[a-z0-9_]+]] = {{.*}} carrying(%[[ACC:[a-z0-9_]+]] = %{{[a-z0-9_]+}}) : tile<64x64xf32> {
    // CHECK:   %[[A:[a-z0-9_]+]] = load_view %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}}, %[[K]] : tile<64x32xf16>
    // CHECK:   %[[B:[a-z0-9_]+]] = load_view %{{[a-z0-9_]+}}, %[[K]], %{{[a-z0-9_]+}} : tile<32x64xf16>
    // CHECK:   %[[NEXT:[a-z0-9_]+]] = mmaf %[[A]], %[[B]], %[[ACC]] : tile<64x64xf32>
    // CHECK:   yield %[[NEXT]]
    // CHECK: = ftof %[[SUM]] : tile<64x64xf16>
    #[cutile::entry(preconditions = (dim(a, 1) == dim(b, 0),))]
    fn product(
        c: &mut Tensor<f16, { [64, 64] }>,
        a: &Tensor<f16, { [-1, -1] }>,
        b: &Tensor<f16, { [-1, -1] }>,
    ) {
        let (row, column, _) = get_tile_block_id();
        let (a, b) = (a.partition(const_shape![64, 32]), b.partition(const_shape![32, 64]));
        let mut acc: Tile<f32, { [64, 64] }> = constant(0.0, const_shape![64, 64]);
        for k in 0..num_tiles(&a, 1) {
            acc = mma(a.load([row, k]), b.load([k, column]), acc);
        }
        c.store(convert_tile(acc));
    }

    // CHECK-LABEL: kernel @early_return
    // CHECK: if %{{[a-z0-9_]+}} {
    // CHECK: store_view
    // CHECK-NEXT: }
    #[cutile::entry()]
    fn early_return(z: &mut Tensor<i32, { [32] }>, blocks: i32) {
        if get_tile_block_id().0 >= blocks {
            return;
        }
        z.store(iota(const_shape![32]));
    }

    fn twice<const S: [i32; 1]>(x: Tile<f32, S>) -> Tile<f32, S> {
        x + x
    }

    // Calls are inlined, and only the chosen arm of a constant `if` is compiled.
    // CHECK-LABEL: kernel @inlined
    // CHECK-NOT: {{if|exp}}
    // CHECK: = addf %[[X:[a-z0-9_]+]], %[[X]]
    // CHECK-NOT: {{if|exp}}
    #[cutile::entry()]
    fn inlined(z: &mut Tensor<f32, { [32] }>) {
        z.store(if 1 < 2 { twice(z.load()) } else { exp(z.load()) });
    }

    // CHECK-LABEL: kernel @running
    // CHECK: %[[FLIPPED:[a-z0-9_]+]] = permute %{{[a-z0-9_]+}} permutation=[1, 0] : tile<16x32xf32>
    // CHECK: = scan %[[FLIPPED]] axis=1 combiner=addf reverse : tile<16x32xf32>
    #[cutile::entry()]
    fn running(z: &mut Tensor<f32, { [16, 32] }>, x: &Tensor<f32, { [32, 16] }>) {
        let flipped = x.load_tile(const_shape![32, 16], [0, 0]).transpose();
        z.store(scan_sum(flipped, 1, reverse::Reverse, 0.0));
    }

    // CHECK-LABEL: kernel @gather
    // CHECK: param table: *f32
    // CHECK: %[[AT:[a-z0-9_]+]] = offset {{.*}} scale=4 : tile<32xptr>
    // CHECK: = load_ptr %[[AT]], {{.*}} : tile<32xf32>
    #[cutile::entry()]
    unsafe fn gather(z: &mut Tensor<f32, { [32] }>, table: *mut f32, at: &Tensor<i32, { [-1] }>) {
        let base: PointerTile<*mut f32, { [] }> = pointer_to_tile(table);
        let base = base.reshape(const_shape![1]).broadcast(const_shape![32]);
        let pointers = base.offset_tile(load_tile_like(at, z));
        let (values, _) = load_ptr_tko(
            pointers, ordering::Weak, None::<scope::TileBlock>, None, None, None, Latency::<0>,
        );
        z.store(values);
    }
}
