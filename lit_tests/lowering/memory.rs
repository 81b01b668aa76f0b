// The instructions that whole kernels end up with.
// RUN: tilery compile %s --arch sm_90a --emit nvvm \
// RUN:   | FileCheck %s --check-prefix NVVM
// RUN: tilery compile %s --arch sm_90a | FileCheck %s
// RUN: tilery compile %s --arch sm_90a -k copy --strided \
// RUN:   | FileCheck %s --check-prefix STRIDED
#[cutile::module]
mod memory {
    use cutile::core::*;

    // Interior tiles move 16 bytes at a time, and edge tiles element by element.
    // CHECK-LABEL:    .entry copy(
    // CHECK-DAG:      ld.global{{.*}}.v4.b32
    // CHECK-DAG:      st.global{{.*}}.v4.b32
    // CHECK-DAG:      @%{{.*}} st.global.b32
    // STRIDED-LABEL:  .entry copy(
    // STRIDED-NOT:    .v4
    // NVVM-LABEL:     llvm.func @copy(
    // NVVM-DAG:       nvvm.read.ptx.sreg.tid.x
    // NVVM-DAG:       nvvm.read.ptx.sreg.ctaid.x
    // NVVM-NOT:       {{nvvm.barrier|nvvm.shfl}}
    #[cutile::entry()]
    fn copy(z: &mut Tensor<f32, { [4096] }>, x: &Tensor<f32, { [-1] }>) {
        z.store(load_tile_like(x, z));
    }

    // CHECK-LABEL:    .entry transpose(
    // CHECK:          st.shared
    // CHECK:          bar.sync
    // CHECK:          {{ld.shared|ldmatrix}}
    // NVVM-LABEL:     llvm.func @transpose(
    // NVVM:           nvvm.barrier
    #[cutile::entry()]
    fn transpose(z: &mut Tensor<f32, { [64, 64] }>, x: &Tensor<f32, { [-1, -1] }>) {
        let (row, column, _) = get_tile_block_id();
        z.store(x.load_tile(const_shape![64, 64], [column, row]).transpose());
    }

    // Shuffles within a warp, and shared memory between warps.
    // CHECK-LABEL:    .entry long_sum(
    // CHECK:          shfl.sync.bfly
    // CHECK:          st.shared
    // CHECK:          bar.sync
    // NVVM-LABEL:     llvm.func @long_sum(
    // NVVM:           nvvm.shfl.sync {{ *}}bfly
    // NVVM:           nvvm.barrier
    #[cutile::entry()]
    fn long_sum(z: &mut Tensor<f32, { [1] }>, x: &Tensor<f32, { [-1] }>) {
        let tile = x.load_tile(const_shape![4096], [get_tile_block_id().0]);
        let total: Tile<f32, { [] }> = reduce_sum(tile, 0);
        z.store(total.reshape(const_shape![1]));
    }

    // CHECK-LABEL:    .entry short_sums(
    // CHECK-NOT:      {{bar.sync|st.shared}}
    #[cutile::entry()]
    fn short_sums(z: &mut Tensor<f32, { [256] }>, x: &Tensor<f32, { [-1, 16] }>) {
        z.store(reduce_sum(x.load_tile(const_shape![256, 16], [get_tile_block_id().0, 0]), 1));
    }

    // CHECK-LABEL:    .entry in_place(
    // CHECK-NOT:      bar.sync
    #[cutile::entry()]
    fn in_place(z: &mut Tensor<f32, { [64, 64] }>) {
        z.store(z.load() + z.load());
    }

    // Other threads load what one has stored, so a barrier lies between.
    // CHECK-LABEL:    .entry read_back(
    // CHECK:          st.global
    // CHECK-NOT:      ld.global
    // CHECK:          bar.sync
    // CHECK:          ld.global
    #[cutile::entry()]
    fn read_back(z: &mut Tensor<f32, { [64, 64] }>, y: &mut Tensor<f32, { [64, 64] }>) {
        y.store(z.load());
        z.store(y.partition_permuted(const_shape![64, 64], const_array![1, 0]).load([0, 0]));
    }
}
