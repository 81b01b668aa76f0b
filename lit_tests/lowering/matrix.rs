// The instructions that whole kernels end up with.
// RUN: tilery compile %s --arch sm_90a | FileCheck %s --check-prefix HOPPER
// RUN: tilery compile %s --arch sm_90a -k gemm --emit nvvm | FileCheck %s --check-prefix NVVM
// RUN: tilery compile %s --arch sm_80 \
// RUN:   | FileCheck %s --check-prefix AMPERE --implicit-check-not wgmma --implicit-check-not cp.async.bulk
#[cutile::module]
mod matrix {
    use cutile::core::*;

    fn product<E: ElementType, const M: i32, const K: i32>(
        a: &Tensor<E, { [-1, -1] }>,
        b: &Tensor<E, { [-1, -1] }>,
    ) -> Tile<f32, { [M, 128] }> {
        let (row, column, _) = get_tile_block_id();
        let mut acc: Tile<f32, { [M, 128] }> = constant(0.0, const_shape![M, 128]);
        for k in 0..ceil_div(a.shape()[1], K) {
            let left = a.load_tile(const_shape![M, K], [row, k]);
            acc = mma(left, b.load_tile(const_shape![K, 128], [k, column]), acc);
        }
        acc
    }

    // HOPPER-LABEL:   .entry gemm(
    // HOPPER-DAG:     mbarrier.init
    // HOPPER-DAG:     setmaxnreg.dec
    // HOPPER-DAG:     setmaxnreg.inc
    // HOPPER-DAG:     mbarrier.arrive.expect_tx
    // HOPPER-DAG:     cp.async.bulk.tensor.2d.shared::cluster.global
    // HOPPER-DAG:     mbarrier.try_wait.parity
    // HOPPER-DAG:     wgmma.fence
    // HOPPER-DAG:     wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16
    // HOPPER-DAG:     wgmma.commit_group
    // HOPPER-DAG:     wgmma.wait_group.sync.aligned 1
    // HOPPER-DAG:     stmatrix
    // HOPPER-DAG:     fence.proxy.async
    // HOPPER-DAG:     cp.async.bulk.tensor.2d.global.shared::cta
    // NVVM-LABEL:     llvm.func @gemm(
    // NVVM:           nvvm.setmaxregister {{ *}}decrease
    // NVVM:           nvvm.elect.sync
    // NVVM:           llvm.inline_asm {{.*}}cp.async.bulk.tensor
    // NVVM:           nvvm.setmaxregister {{ *}}increase
    // NVVM:           llvm.inline_asm {{.*}}wgmma.mma_async
    // AMPERE-LABEL:   .entry gemm(
    // AMPERE-DAG:     cp.async.cg.shared.global
    // AMPERE-DAG:     cp.async.commit_group
    // AMPERE-DAG:     cp.async.wait_group
    // AMPERE-DAG:     bar.sync
    // AMPERE-DAG:     ldmatrix.sync.aligned.m8n8.x4.shared.b16
    // AMPERE-DAG:     ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16
    // AMPERE-DAG:     mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
    #[cutile::entry(preconditions = (dim(c, 1) % 8 == 0,))]
    fn gemm(c: &mut Tensor<f16, { [128, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(convert_tile(product::<f16, 128, 64>(a, b)));
    }

    // HOPPER-LABEL:   .entry short(
    // AMPERE-LABEL:   .entry short(
    /// One warpgroup's worth of rows, of any length.
    #[cutile::entry()]
    fn short(c: &mut Tensor<f16, { [64, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(convert_tile(product::<f16, 64, 32>(a, b)));
    }

    // HOPPER-LABEL:   .entry thin(
    // HOPPER-NOT:     wgmma
    // HOPPER:         mma.sync.aligned.m16n8k16
    // HOPPER-NOT:     wgmma
    /// Too few rows for `wgmma`.
    #[cutile::entry()]
    fn thin(c: &mut Tensor<f32, { [16, 128] }>, a: &Tensor<f16, { [-1, -1] }>, b: &Tensor<f16, { [-1, -1] }>) {
        c.store(product::<f16, 16, 64>(a, b));
    }

    // HOPPER-LABEL:   .entry exact(
    // f32 never drops to tf32 unasked.
    // AMPERE-LABEL:   .entry exact(
    // AMPERE-NOT:     mma.sync
    // AMPERE:         fma.rn.f32
    // AMPERE-NOT:     mma.sync
    #[cutile::entry()]
    fn exact(c: &mut Tensor<f32, { [64, 128] }>, a: &Tensor<f32, { [-1, -1] }>, b: &Tensor<f32, { [-1, -1] }>) {
        c.store(product::<f32, 64, 8>(a, b));
    }

    // HOPPER-LABEL:   .entry eight_bits(
    // HOPPER:         wgmma.mma_async.sync.aligned.m64n{{[0-9]+}}k32.f32.e4m3.e4m3
    // AMPERE-LABEL:   .entry eight_bits(
    // AMPERE:         mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
    #[cutile::entry()]
    fn eight_bits(c: &mut Tensor<f32, { [64, 128] }>, a: &Tensor<f8e4m3fn, { [-1, -1] }>, b: &Tensor<f8e4m3fn, { [-1, -1] }>) {
        c.store(product::<f8e4m3fn, 64, 64>(a, b));
    }

    // HOPPER-LABEL:   .entry chained(
    // AMPERE-LABEL:   .entry chained(
    /// Two dependent multiplies, as in attention.
    #[cutile::entry()]
    fn chained(o: &mut Tensor<f32, { [128, 64] }>, q: &Tensor<f16, { [-1, 64] }>, k: &Tensor<f16, { [-1, 64] }>, v: &Tensor<f16, { [-1, 64] }>) {
        let query = load_tile_like(q, o);
        let zero: Tile<f32, { [128, 64] }> = constant(0.0, const_shape![128, 64]);
        let mut acc = zero;
        for j in 0..ceil_div(k.shape()[0], 64) {
            let scores = mma(query, k.load_tile(const_shape![64, 64], [j, 0]).transpose(), zero);
            let weights: Tile<f16, { [128, 64] }> = convert_tile(exp(scores));
            acc = mma(weights, v.load_tile(const_shape![64, 64], [j, 0]), acc);
        }
        o.store(acc);
    }

    // `wgmma` sees what threads stored only after a proxy fence.
    // HOPPER-LABEL:   .entry feedback(
    // HOPPER-NOT:     cp.async
    // HOPPER:         st.shared
    // HOPPER:         fence.proxy.async
    // HOPPER:         bar.sync
    // HOPPER:         wgmma.mma_async
    // AMPERE-LABEL:   .entry feedback(
    // AMPERE-NOT:     cp.async
    /// Each trip writes what the next one reads.
    #[cutile::entry()]
    unsafe fn feedback(x: &Tensor<f16, { [-1, 64] }>, trips: i32) {
        let shape = const_shape![64, 64];
        let mut written = x.partition_full_mut(shape);
        for i in 0..trips {
            let tile = x.load_tile(shape, [i, 0]);
            let square: Tile<f32, { [64, 64] }> = mma(tile, tile, constant(0.0, shape));
            let next: Tile<f16, { [64, 64] }> = convert_tile(square);
            written.store(next, [i + 1, 0]);
        }
    }
}
