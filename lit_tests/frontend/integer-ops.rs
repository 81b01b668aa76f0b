// IR integers have no sign: the source type decides which ops say `unsigned`.
// RUN: tilery compile %s --emit tile -G E=u8 | FileCheck %s -DT=i8 "-DSIGN=unsigned :"
// RUN: tilery compile %s --emit tile -G E=i32 | FileCheck %s -DT=i32 -DSIGN=:

#[cutile::module]
mod integers {
    use cutile::core::*;

    // CHECK-LABEL: kernel @sign_matters
    // CHECK: %[[A:[a-z0-9_]+]] = divi %{{[a-z0-9_]+}}, %[[Y:[a-z0-9_]+]] [[SIGN]] tile<64x[[T]]>
    // CHECK: %[[B:[a-z0-9_]+]] = remi %[[A]], %[[Y]] [[SIGN]] tile<64x[[T]]>
    // CHECK: %[[C:[a-z0-9_]+]] = shri %[[B]], %[[Y]] [[SIGN]] tile<64x[[T]]>
    // CHECK: %[[D:[a-z0-9_]+]] = maxi %[[C]], %{{[a-z0-9_]+}} [[SIGN]] tile<64x[[T]]>
    // CHECK: %[[E:[a-z0-9_]+]] = mini %[[D]], %[[Y]] [[SIGN]] tile<64x[[T]]>
    // CHECK: = cmpi %[[E]], %{{[a-z0-9_]+}} greater_than [[SIGN]] tile<64xi1>
    #[cutile::entry()]
    fn sign_matters<E: ElementType>(z: &mut Tensor<E, { [64] }>, y: &Tensor<E, { [-1] }>) {
        let (x, y) = (z.load(), load_tile_like(y, z));
        let value = min_tile(max_tile((x / y % y) >> y, x), y);
        z.store(select(gt_tile(value, x), value, y));
    }

    // CHECK-LABEL: kernel @sign_is_irrelevant
    // CHECK: = addi %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = muli %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = subi %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = shli %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = andi %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = xori %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    // CHECK: = ori %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} : tile<64x[[T]]>
    #[cutile::entry()]
    fn sign_is_irrelevant<E: ElementType>(z: &mut Tensor<E, { [64] }>, y: &Tensor<E, { [-1] }>) {
        let (x, y) = (z.load(), load_tile_like(y, z));
        z.store((((x + y) * x - y) << y) & x ^ y | x);
    }

    // CHECK-LABEL: kernel @widened
    // CHECK: = exti %{{[a-z0-9_]+}} [[SIGN]] tile<64xi64>
    #[cutile::entry()]
    fn widened<E: ElementType>(z: &mut Tensor<i64, { [64] }>, x: &Tensor<E, { [-1] }>) {
        z.store(exti(load_tile_like(x, z)));
    }

    // CHECK-LABEL: kernel @through_floats
    // CHECK: = itof %{{[a-z0-9_]+}} [[SIGN]] tile<64xf32>
    // CHECK: = ftoi %{{[a-z0-9_]+}} [[SIGN]] tile<64x[[T]]>
    #[cutile::entry()]
    fn through_floats<E: ElementType>(z: &mut Tensor<E, { [64] }>, factor: f32) {
        let x: Tile<f32, { [64] }> = convert_tile(z.load());
        z.store(convert_tile(x * factor));
    }

    // CHECK-LABEL: kernel @largest
    // CHECK: = reduce %{{[a-z0-9_]+}} axis=1 combiner=maxi [[SIGN]] tile<64x[[T]]>
    #[cutile::entry()]
    fn largest<E: ElementType>(z: &mut Tensor<E, { [64] }>, x: &Tensor<E, { [-1, 32] }>) {
        let rows = x.load_tile(const_shape![64, 32], [get_tile_block_id().0, 0]);
        z.store(reduce_max(rows, 1));
    }
}
