// RUN: tilery compile %s --emit tile | FileCheck %s

#[cutile::module]
mod floats {
    use cutile::core::*;

    // CHECK-LABEL: kernel @extremes
    // CHECK-DAG: %[[X:[a-z0-9_]+]] = load_view {{.*}} : tile<128xf32>
    // CHECK-DAG: %[[TOP:[a-z0-9_]+]] = maxf %[[X]], %{{[a-z0-9_]+}} : tile<128xf32>
    // CHECK-DAG: %[[LOW:[a-z0-9_]+]] = minf %[[TOP]], %{{[a-z0-9_]+}} propagate_nan ftz : tile<128xf32>
    // CHECK: store_view %{{[a-z0-9_]+}}, %[[LOW]],
    #[cutile::entry()]
    fn extremes(z: &mut Tensor<f32, { [128] }>, low: f32, high: f32) {
        let x = z.load();
        let raised = maxf(x, low.broadcast(x.shape()), nan::Disabled, ftz::Disabled);
        z.store(minf(raised, high.broadcast(x.shape()), nan::Enabled, ftz::Enabled));
    }

    // CHECK-LABEL: kernel @named
    // CHECK: %[[PRODUCT:[a-z0-9_]+]] = mulf %[[X:[a-z0-9_]+]], %[[Y:[a-z0-9_]+]] : tile<64xf32>
    // CHECK: %[[SUM:[a-z0-9_]+]] = addf %[[PRODUCT]], %[[Y]] : tile<64xf32>
    // CHECK: %[[LESS:[a-z0-9_]+]] = subf %[[SUM]], %[[X]] rounding=zero ftz : tile<64xf32>
    // CHECK: = divf %[[LESS]], %[[Y]] rounding=approx : tile<64xf32>
    #[cutile::entry()]
    fn named(z: &mut Tensor<f32, { [64] }>, y: &Tensor<f32, { [-1] }>) {
        let (x, y) = (z.load(), load_tile_like(y, z));
        let product = mulf(x, y, rounding::NearestEven, ftz::Disabled);
        let sum = addf(product, y, rounding::NearestEven, ftz::Disabled);
        let less = subf(sum, x, rounding::Zero, ftz::Enabled);
        z.store(divf(less, y, rounding::Approx, ftz::Disabled));
    }

    // CHECK-LABEL: kernel @unfused
    // CHECK: = mulf {{.*}} : tile<64xf64>
    // CHECK: = addf {{.*}} : tile<64xf64>
    #[cutile::entry()]
    fn unfused(z: &mut Tensor<f64, { [64] }>, y: &Tensor<f64, { [-1] }>) {
        let y = load_tile_like(y, z);
        z.store(z.load() * y + y);
    }

    // CHECK-LABEL: kernel @brain
    // CHECK: param z: &mut tensor<?x?xbf16> in tiles of 16x32
    // CHECK: = addf {{.*}} : tile<16x32xbf16>
    // CHECK: = mulf {{.*}} : tile<16x32xbf16>
    // CHECK: = divf {{.*}} : tile<16x32xbf16>
    // CHECK: = maxf {{.*}} : tile<16x32xbf16>
    // CHECK: = minf {{.*}} : tile<16x32xbf16>
    #[cutile::entry()]
    fn brain(z: &mut Tensor<bf16, { [16, 32] }>, y: &Tensor<bf16, { [-1, -1] }>) {
        let (x, y) = (z.load(), load_tile_like(y, z));
        z.store(min_tile(max_tile((x + y) * x / y, x), y));
    }

    // `!=` alone is true for NaN.
    // CHECK-LABEL: kernel @comparisons
    // CHECK: = cmpf %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} less_than : tile<32xi1>
    // CHECK: = cmpf %{{[a-z0-9_]+}}, %{{[a-z0-9_]+}} not_equal unordered : tile<32xi1>
    // CHECK: = select {{.*}} : tile<32xf16>
    #[cutile::entry()]
    fn comparisons(z: &mut Tensor<f16, { [32] }>, y: &Tensor<f16, { [-1] }>) {
        let (x, y) = (z.load(), load_tile_like(y, z));
        z.store(select(lt_tile(x, y) ^ ne_tile(x, y), x, y));
    }

    // CHECK-LABEL: kernel @functions
    // CHECK: = absf
    // CHECK: = sqrt %{{[a-z0-9_]+}} :
    // CHECK: = rsqrt %{{[a-z0-9_]+}} ftz :
    // CHECK: = log2
    // CHECK: = exp2 %{{[a-z0-9_]+}} :
    // CHECK: = tanh
    // CHECK: = floor
    // CHECK: = negf
    #[cutile::entry()]
    fn functions(z: &mut Tensor<f32, { [32] }>) {
        let root = sqrt(absf(z.load()), rounding::NearestEven, ftz::Disabled);
        z.store(-floor(tanh(exp2(log2(rsqrt(root, ftz::Enabled)), ftz::Disabled))));
    }
}
