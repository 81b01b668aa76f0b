// RUN: tilery compile %s --emit tile | tilery opt - --arch sm_90a --passes map-blocks | FileCheck %s
// The order shows in `ctas`, which multiplies the grid's axes from the fastest to the slowest.
#[cutile::module]
mod order {
    use cutile::core::*;

    fn product(
        a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>, row: i32, column: i32, steps: i32,
    ) -> Tile<f32, { [64, 64] }> {
        let shape = const_shape![64, 64];
        let mut acc: Tile<f32, { [64, 64] }> = constant(0.0, shape);
        for k in 0..steps {
            acc = mma(a.load_tile(shape, [row, k]), b.load_tile(shape, [k, column]), acc);
        }
        acc
    }

    fn at(x: &Tensor<i32, { [-1] }>, i: i32) -> i32 {
        tile_to_scalar(x.load_tile(const_shape![1], [i]).reshape(const_shape![]))
    }

    // A product runs in bands, though it has no `&mut` output.
    // CHECK-LABEL: kernel @shared_output
    // CHECK:       set ctas={{.*}}grid(1){{.*}}grid(0){{.*}}grid(2)
    // CHECK:       launch_value {{.*}}min(8, grid(1))
    #[cutile::entry()]
    unsafe fn shared_output(c: &Tensor<f32, { [-1, -1] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>, steps: i32) {
        let (i, j, _) = get_tile_block_id();
        c.partition_full_mut(const_shape![64, 64]).store(product(a, b, i, j, steps), [i, j]);
    }

    // Neighbouring rows are likely to look up the same expert.
    // CHECK-LABEL: kernel @experts
    // CHECK:       launch_value {{.*}}min(8, grid(0))
    #[cutile::entry()]
    fn experts(c: &mut Tensor<f32, { [64, 64] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>, first: &Tensor<i32, { [-1] }>, steps: i32) {
        let (i, j, _) = get_tile_block_id();
        c.store(product(a, b, i, at(first, i) + j, steps));
    }

    // The work depends on x and on what z looks up, so y, along which it is even, is banded.
    // CHECK-LABEL: kernel @ragged
    // CHECK:       set ctas={{.*}}grid(1){{.*}}grid(0){{.*}}grid(2)
    // CHECK:       launch_value {{.*}}processors(){{.*}} / 4
    #[cutile::entry()]
    unsafe fn ragged(c: &Tensor<f32, { [-1, -1] }>, a: &Tensor<f16, { [-1, -1] }>, lengths: &Tensor<i32, { [-1] }>) {
        let (x, y, z) = get_tile_block_id();
        let acc = product(a, a, y + z, y + z, min(x, at(lengths, z)));
        c.partition_full_mut(const_shape![64, 64]).store(acc, [x, y]);
    }

    // Blocks that share nothing keep the grid's own order.
    // CHECK-LABEL: kernel @apart
    // CHECK:       set ctas={{.*}}grid(0){{.*}}grid(1){{.*}}grid(2)
    // CHECK-NOT:   launch_value {{.*}}min(
    #[cutile::entry()]
    unsafe fn apart(c: &Tensor<f32, { [-1, -1] }>, a: &Tensor<f16, { [-1, -1] }>, steps: i32) {
        let (i, j, _) = get_tile_block_id();
        c.partition_full_mut(const_shape![64, 64]).store(product(a, a, i + j, i + j, steps), [i, j]);
    }
}
