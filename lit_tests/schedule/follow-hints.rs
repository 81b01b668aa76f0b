// RUN: tilery compile %s --arch sm_90a --emit tile --generic \
// RUN:   | tilery opt - --passes follow-hints | FileCheck %s

// CHECK-LABEL: kernel @followed
// CHECK: set warps=2
#[cutile::entry(optimization_hints = (sm_90 = (num_worker_warps_per_cta = 2,),))]
fn followed(y: &mut Tensor<f32, { [1024] }>, x: &Tensor<f32, { [-1] }>) {
    y.store(load_tile_like(x, y));
}

// CHECK-LABEL: kernel @would_spill
// CHECK-NOT: set warps
#[cutile::entry(optimization_hints = (sm_90 = (num_worker_warps_per_cta = 1,),))]
fn would_spill(y: &mut Tensor<f32, { [16384] }>, x: &Tensor<f32, { [-1] }>) {
    y.store(load_tile_like(x, y));
}

// CHECK-LABEL: kernel @for_another_target
// CHECK-NOT: set warps
#[cutile::entry(optimization_hints = (sm_120 = (num_worker_warps_per_cta = 2,),))]
fn for_another_target(y: &mut Tensor<f32, { [1024] }>, x: &Tensor<f32, { [-1] }>) {
    y.store(load_tile_like(x, y));
}
