// RUN: tilery opt %s --passes privatize-atomics | FileCheck %s
// RUN: tilery opt %s --passes plan-counters | FileCheck %s --check-prefix=PLAN

// CHECK-LABEL: kernel @bounded_updates_are_gathered
// CHECK:       %[[BUFFER:.*]] = allocate slots=1 most_slots=64
// CHECK:       clear_counters %[[BUFFER]], %[[WINDOW:.*]] add
// CHECK:       %[[INDEX:.*]] = load_view
// CHECK:       update_counters %[[BUFFER]], %[[INDEX]]
// CHECK:       %[[SHORT:.*]] = cmpi %[[WINDOW]]
// CHECK-NEXT:  if %[[SHORT]]
// CHECK:       atomic_rmw
// CHECK:       flush_counters %[[BUFFER]], %[[WINDOW]], %arg0 add
// PLAN-LABEL:  kernel @bounded_updates_are_gathered
// PLAN:        set pack_bytes=16384
func.func @bounded_updates_are_gathered(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "relaxed"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  return
}

// CHECK-LABEL: kernel @an_unbounded_index_stays
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
// PLAN-LABEL:  kernel @an_unbounded_index_stays
// PLAN-NOT:    pack_bytes
func.func @an_unbounded_index_stays(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %all = "tile.constant"() {value = 1} : () -> tensor<2048xi1>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %all, %i) {mode = "add", ordering = "relaxed"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  return
}

// CHECK-LABEL: kernel @contiguous_updates_stay
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
func.func @contiguous_updates_stay(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %lanes = "tile.iota"() : () -> tensor<2048xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%lanes, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %lanes) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "relaxed"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  return
}

// CHECK-LABEL: kernel @a_release_stays
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
func.func @a_release_stays(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "release"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  return
}

// CHECK-LABEL: kernel @a_used_result_stays
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
func.func @a_used_result_stays(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "relaxed"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  "tile.store_view"(%view, %old, %id) : (!tile.view, tensor<2048xi32>, i32) -> ()
  return
}

// CHECK-LABEL: kernel @a_later_scatter_keeps_it
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
func.func @a_later_scatter_keeps_it(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<2048xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<2048xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<2048xi32>, tensor<2048xi32>) -> tensor<2048xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<2048x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<2048x!tile.ptr>, tensor<2048xi32>) -> tensor<2048x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "relaxed"} : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> tensor<2048xi32>
  "tile.store_ptr"(%cells, %below, %i) : (tensor<2048x!tile.ptr>, tensor<2048xi1>, tensor<2048xi32>) -> ()
  return
}

// PLAN-LABEL:  kernel @a_small_tile_stays
// CHECK-LABEL: kernel @a_small_tile_stays
// CHECK-NOT:   counters
// CHECK:       atomic_rmw
// CHECK-NOT:   counters
func.func @a_small_tile_stays(%counts: !tile.ptr, %p: !tile.ptr, %bins: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %view = "tile.make_tensor_view"(%p, %bins, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %i = "tile.load_view"(%view, %id) : (!tile.view, i32) -> tensor<64xi32>
  %end = "tile.broadcast"(%bins) : (i32) -> tensor<64xi32>
  %below = "tile.cmpi"(%i, %end) {predicate = "less_than", unsigned} : (tensor<64xi32>, tensor<64xi32>) -> tensor<64xi1>
  %base = "tile.broadcast"(%counts) : (!tile.ptr) -> tensor<64x!tile.ptr>
  %cells = "tile.offset"(%base, %i) {scale = 4} : (tensor<64x!tile.ptr>, tensor<64xi32>) -> tensor<64x!tile.ptr>
  %old = "tile.atomic_rmw"(%cells, %below, %i) {mode = "add", ordering = "relaxed"} : (tensor<64x!tile.ptr>, tensor<64xi1>, tensor<64xi32>) -> tensor<64xi32>
  return
}
