// RUN: tilery compile %s --emit tile --generic | tilery opt - --arch sm_90a \
// RUN:   --passes choose-warps,map-blocks,prefetch-next-block | FileCheck %s

// One such block fills a multiprocessor's registers, so nothing else would be loading.
// CHECK-LABEL: kernel @large
// CHECK:       set evict_stores
// CHECK:       load_view
// CHECK:       if %
// CHECK:       prefetch
#[cutile::entry()]
fn large(z: &mut Tensor<f32, { [32768] }>, x: &Tensor<f32, { [-1] }>) {
    z.store(scan_sum(load_tile_like(x, z), 0, reverse::Forward, 0.0));
}

// CHECK-LABEL: kernel @small
// CHECK-NOT:   prefetch
#[cutile::entry()]
fn small(z: &mut Tensor<f32, { [1024] }>, x: &Tensor<f32, { [-1] }>) {
    z.store(scan_sum(load_tile_like(x, z), 0, reverse::Forward, 0.0));
}
