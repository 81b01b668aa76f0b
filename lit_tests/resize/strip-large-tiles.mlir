// RUN: tilery opt %s --arch sm_80 --passes strip-large-tiles | FileCheck %s

!row = tensor<65536xf32>

// CHECK-LABEL: kernel @independent_elements_are_split
// CHECK:       set split=16
// CHECK:       get_part
// CHECK:       load_view %{{.*}} : tile<4096xf32>
// CHECK-NEXT:  negf
// CHECK-NEXT:  store_view
func.func @independent_elements_are_split(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%v, %id) : (!tile.view, i32) -> !row
  %u = "tile.negf"(%t) : (!row) -> !row
  "tile.store_view"(%v, %u, %id) : (!tile.view, !row, i32) -> ()
  return
}

// CHECK-LABEL: kernel @two_reductions_share_a_pass
// CHECK-NOT:   split
// CHECK:       for
// CHECK:       %[[CHUNK:.*]] = load_view %{{.*}} : tile<[[SIZE:[0-9]+]]xf32>
// CHECK-NOT:   reduce
// CHECK-DAG:   maxf %{{.*}}, %[[CHUNK]]
// CHECK-DAG:   minf %{{.*}}, %[[CHUNK]]
// CHECK-NEXT:  yield
// CHECK:       reduce
// CHECK-NEXT:  reduce
// CHECK:       for
// CHECK:       load_view %{{.*}} : tile<[[SIZE]]xf32>
// CHECK:       store_view
func.func @two_reductions_share_a_pass(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%v, %id) : (!tile.view, i32) -> !row
  %top = "tile.reduce"(%t) {axis = 0, combiner = "maxf"} : (!row) -> f32
  %negated = "tile.negf"(%top) : (f32) -> f32
  %bottom = "tile.reduce"(%t) {axis = 0, combiner = "minf"} : (!row) -> f32
  %span = "tile.addf"(%negated, %bottom) : (f32, f32) -> f32
  %spans = "tile.broadcast"(%span) : (f32) -> !row
  %u = "tile.mulf"(%t, %spans) : (!row, !row) -> !row
  "tile.store_view"(%v, %u, %id) : (!tile.view, !row, i32) -> ()
  return
}

// CHECK-LABEL: kernel @a_scan_carries_its_last_element
// CHECK:       for
// CHECK:       scan
// CHECK:       %[[LAST:.*]] = extract %{{.*}} : tile<1xf32>
// CHECK:       store_view
// CHECK-NEXT:  yield %[[LAST]]
func.func @a_scan_carries_its_last_element(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%v, %id) : (!tile.view, i32) -> !row
  %u = "tile.scan"(%t) {axis = 0, combiner = "addf"} : (!row) -> !row
  "tile.store_view"(%v, %u, %id) : (!tile.view, !row, i32) -> ()
  return
}

// CHECK-LABEL: kernel @the_store_may_overwrite_the_load
// CHECK-NOT:   split
// CHECK:       load_view %{{.*}} : tile<65536xf32>
// CHECK-NEXT:  store_view
func.func @the_store_may_overwrite_the_load(%p: !tile.ptr, %q: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %from = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %to = "tile.make_tensor_view"(%q, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%from, %one) : (!tile.view, i32) -> !row
  "tile.store_view"(%to, %t, %one) : (!tile.view, !row, i32) -> ()
  return
}

// CHECK-LABEL: kernel @fits_in_registers
// CHECK-NOT:   split
// CHECK:       load_view %{{.*}} : tile<32768xf16>
// CHECK-NEXT:  scan
func.func @fits_in_registers(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %v = "tile.make_tensor_view"(%p, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %t = "tile.load_view"(%v, %one) : (!tile.view, i32) -> tensor<32768xf16>
  %u = "tile.scan"(%t) {axis = 0, combiner = "addf"} : (tensor<32768xf16>) -> tensor<32768xf16>
  "tile.store_view"(%v, %u, %one) : (!tile.view, tensor<32768xf16>, i32) -> ()
  return
}

// Each trip writes where other parts wrote before, so the trips must stay in order.
// CHECK-LABEL: kernel @a_view_that_moves_is_not_split
// CHECK-NOT:   split
// CHECK:       for
// CHECK:       for
// CHECK:       store_view
func.func @a_view_that_moves_is_not_split(%p: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  scf.for %i = %one to %n step %one : i32 {
    %base = "tile.offset"(%p, %i) {scale = 4} : (!tile.ptr, i32) -> !tile.ptr
    %v = "tile.make_tensor_view"(%base, %n, %one) : (!tile.ptr, i32, i32) -> !tile.view
    %t = "tile.broadcast"(%i) : (i32) -> tensor<65536xi32>
    "tile.store_view"(%v, %t, %one) : (!tile.view, tensor<65536xi32>, i32) -> ()
  }
  return
}
