// RUN: tilery compile %s --emit tile --generic -o %t
// RUN: tilery opt %t --arch sm_120 --passes shorten-multiplies | FileCheck %s --check-prefixes=CHECK,FIRST
// RUN: tilery opt %t --arch sm_120 --passes shorten-held-multiplies | FileCheck %s --check-prefixes=CHECK,HELD

// CHECK-LABEL: kernel @deep
// CHECK:       for
// CHECK:       %[[A:.*]] = load_view {{.*}} : tile<64x128xf16>
// CHECK:       %[[B:.*]] = load_view {{.*}} : tile<128x64xf16>
// CHECK:       mmaf %[[A]], %[[B]]
#[cutile::entry()]
fn deep(c: &mut Tensor<f32, { [64, 64] }>, a: &Tensor<f16, { [-1, -1] }>) {
    let left = a.load_tile(shape![64, 1024], [0, 0]);
    c.store(mma(left, a.load_tile(shape![1024, 64], [0, 0]), c.load()));
}

// CHECK-LABEL: kernel @fits
// CHECK-NOT:   for %
#[cutile::entry()]
fn fits(c: &mut Tensor<f32, { [64, 64] }>, a: &Tensor<f16, { [-1, -1] }>) {
    let left = a.load_tile(shape![64, 256], [0, 0]);
    c.store(mma(left, a.load_tile(shape![256, 64], [0, 0]), c.load()));
}

// A slice of a scan needs more than the same slice of its input.
// CHECK-LABEL: kernel @scanned
// CHECK:       %[[SUMS:.*]] = scan
// FIRST-NOT:   for %
// HELD:        for %
// HELD:        extract %[[SUMS]]
#[cutile::entry()]
fn scanned(c: &mut Tensor<f32, { [16, 64] }>, a: &Tensor<f16, { [-1, -1] }>) {
    let left = scan_sum(a.load_tile(shape![16, 1024], [0, 0]), 1, reverse::Forward, f16::ZERO);
    c.store(mma(left, a.load_tile(shape![1024, 64], [0, 0]), c.load()));
}
