// RUN: tilery compile %s --emit tile --generic | tilery opt - --arch sm_90a \
// RUN:   --passes reduce-extracts | FileCheck %s

// CHECK-LABEL: kernel @one_of_many
// CHECK-NOT:   extract
// CHECK:       select
// CHECK-NEXT:  reduce {{.*}} combiner=addi
#[cutile::entry()]
fn one_of_many(z: &mut Tensor<f32, { [16] }>, x: &Tensor<f32, { [1024] }>, which: i32) {
    let whole = x.load_tile(const_shape![1024], [0]);
    z.store(extract(whole, [scalar_to_tile(which)]));
}

// CHECK-LABEL: kernel @one_of_two
// CHECK:       extract
// CHECK-NOT:   reduce
#[cutile::entry()]
fn one_of_two(z: &mut Tensor<f32, { [512] }>, x: &Tensor<f32, { [1024] }>, which: i32) {
    let whole = x.load_tile(const_shape![1024], [0]);
    z.store(extract(whole, [scalar_to_tile(which)]));
}
