// RUN: tilery compile %s --emit tile | tilery opt - --arch sm_90a \
// RUN:   --passes choose-warps,assign-layouts,unroll-loops | FileCheck %s
#[cutile::module]
mod rounds {
    use cutile::core::*;

    fn mixed(x: Tile<i32, { [256] }>, rounds: i32) -> Tile<i32, { [256] }> {
        let mut state = x;
        for _ in 0..rounds {
            state = state * state + x;
        }
        state
    }

    // CHECK-LABEL:   kernel @short
    // CHECK-NOT:     for
    // CHECK-COUNT-3: muli
    // CHECK-NOT:     muli
    // CHECK:         store_view
    #[cutile::entry()]
    fn short(z: &mut Tensor<i32, { [256] }>) {
        z.store(mixed(z.load(), 3));
    }

    // CHECK-LABEL: kernel @long
    // CHECK:       for
    #[cutile::entry()]
    fn long(z: &mut Tensor<i32, { [256] }>) {
        z.store(mixed(z.load(), 100));
    }
}
