// RUN: tilery opt %s --passes pack-blocks | FileCheck %s

// CHECK-LABEL: kernel @adjacent_tiles_become_one
// CHECK:       set packed=[256, 1, 1]
// CHECK:       %[[GRID:.*]] = get_num_tile_blocks axis=0
// CHECK:       %[[COVERED:.*]] = muli %[[GRID]]
// CHECK:       %[[EXTENT:.*]] = select %{{.*}}, %[[COVERED]], %arg1
// CHECK:       %[[VIEW:.*]] = make_tensor_view %arg0, %[[EXTENT]]
// CHECK:       load_view %[[VIEW]], %{{.*}} : tile<1024xf32>
// CHECK:       store_view %[[VIEW]]
func.func @adjacent_tiles_become_one(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%v, %id) : (!tile.view, i32) -> tensor<4xf32>
  %u = "tile.negf"(%t) : (tensor<4xf32>) -> tensor<4xf32>
  "tile.store_view"(%v, %u, %id) : (!tile.view, tensor<4xf32>, i32) -> ()
  return
}

// CHECK-LABEL: kernel @what_blocks_share_is_computed_once
// CHECK:       %[[SHARED:.*]] = load_view %{{.*}} : tile<32xf32>
// CHECK-NEXT:  exp %[[SHARED]] : tile<32xf32>
// CHECK:       store_view
func.func @what_blocks_share_is_computed_once(%p: !tile.ptr, %q: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %from = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %to = "tile.make_tensor_view"(%q, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%from, %one) : (!tile.view, i32) -> tensor<32xf32>
  %u = "tile.exp"(%t) : (tensor<32xf32>) -> tensor<32xf32>
  "tile.store_view"(%to, %u, %id) : (!tile.view, tensor<32xf32>, i32) -> ()
  return
}

// CHECK-LABEL: kernel @other_indices_go_through_pointers
// CHECK:       load_ptr %{{.*}} : tile<32x32xf32>
// CHECK:       store_view
func.func @other_indices_go_through_pointers(%p: !tile.ptr, %q: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %square = "tile.muli"(%id, %id) : (i32, i32) -> i32
  %from = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %to = "tile.make_tensor_view"(%q, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%from, %square) : (!tile.view, i32) -> tensor<32xf32>
  "tile.store_view"(%to, %t, %id) : (!tile.view, tensor<32xf32>, i32) -> ()
  return
}

// CHECK-LABEL: kernel @a_varying_branch_becomes_a_mask
// CHECK-NOT:   {{^ *}}if
// CHECK:       store_ptr
func.func @a_varying_branch_becomes_a_mask(%p: !tile.ptr, %n: i32, %limit: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %zeros = "tile.constant"() {value = 0.0} : () -> tensor<4xf32>
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %early = "tile.cmpi"(%id, %limit) {predicate = "less_than"} : (i32, i32) -> i1
  scf.if %early {
    "tile.store_view"(%v, %zeros, %id) : (!tile.view, tensor<4xf32>, i32) -> ()
  }
  return
}

// CHECK-LABEL: kernel @updates_of_one_address_are_merged
// CHECK:       reduce %{{.*}} combiner=addi : i32
// CHECK:       atomic_rmw %arg0, {{.*}} : i32
func.func @updates_of_one_address_are_merged(%p: !tile.ptr) {
  %yes = "tile.constant"() {value = 1} : () -> i1
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %old = "tile.atomic_rmw"(%p, %yes, %id) {mode = "add", ordering = "relaxed"} : (!tile.ptr, i1, i32) -> i32
  return
}

// CHECK-LABEL: kernel @large_enough
// CHECK-NOT:   packed
// CHECK:       tile<1024xf32>
func.func @large_enough(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %zeros = "tile.constant"() {value = 0.0} : () -> tensor<1024xf32>
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  "tile.store_view"(%v, %zeros, %id) : (!tile.view, tensor<1024xf32>, i32) -> ()
  return
}

// CHECK-LABEL: kernel @trip_counts_differ
// CHECK-NOT:   packed
// CHECK:       for
func.func @trip_counts_differ(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %zeros = "tile.constant"() {value = 0.0} : () -> tensor<4xf32>
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  scf.for %i = %id to %n step %n : i32 {
    "tile.store_view"(%v, %zeros, %id) : (!tile.view, tensor<4xf32>, i32) -> ()
  }
  return
}

// CHECK-LABEL: kernel @blocks_may_wait_for_each_other
// CHECK-NOT:   packed
// CHECK:       store_view
func.func @blocks_may_wait_for_each_other(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %flags = "tile.constant"() {value = 1} : () -> tensor<4xi32>
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  "tile.store_view"(%v, %flags, %id) {ordering = "release"} : (!tile.view, tensor<4xi32>, i32) -> ()
  return
}
