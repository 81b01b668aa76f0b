// RUN: tilery compile %s --emit tile --generic | tilery opt - --arch sm_90a \
// RUN:   --passes prefetch-next-trip | FileCheck %s

// CHECK-LABEL: kernel @running_sum
// CHECK:       %[[FIRST:.*]] = load_view
// CHECK-NEXT:  for {{.*}}, %[[NOW:[0-9]+]] = %[[FIRST]])
// CHECK:       %[[NEXT:.*]] = load_view
// CHECK-NEXT:  %[[SUM:.*]] = addf %{{.*}}, %[[NOW]]
// CHECK-NEXT:  yield %[[SUM]], %[[NEXT]]
#[cutile::entry()]
fn running_sum(z: &mut Tensor<f32, { [1024] }>, x: &Tensor<f32, { [-1] }>, trips: i32) {
    let mut sum: Tile<f32, { [1024] }> = constant(0.0, const_shape![1024]);
    for i in 0..trips {
        sum = sum + x.load_tile(const_shape![1024], [i]);
    }
    z.store(sum);
}

// CHECK-LABEL: kernel @reads_its_own_writes
// CHECK-NOT:   load_view
// CHECK:       for
// CHECK-NOT:   carrying
#[cutile::entry()]
unsafe fn reads_its_own_writes(x: &Tensor<f32, { [-1] }>, trips: i32) {
    let mut written = x.partition_full_mut(const_shape![1024]);
    for i in 0..trips {
        written.store(x.load_tile(const_shape![1024], [i]), [i + 1]);
    }
}
