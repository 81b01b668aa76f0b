// RUN: tilery opt %s --passes cse | FileCheck %s

!row = tensor<8xf32>
// An output `z`, an input `x` and a number `n`.
#tensors = "{\"name\":\"with_tensors\",\"parameters\":[{\"name\":\"z\",\"kind\":\"tensor\",\"element\":\"f32\",\"shape\":[64],\"tile\":[8],\"unit_axes\":[0]},{\"name\":\"x\",\"kind\":\"tensor\",\"element\":\"f32\",\"shape\":[64],\"unit_axes\":[0]},{\"name\":\"n\",\"kind\":\"scalar\",\"element\":\"i32\"}]}"

// CHECK-LABEL: kernel @pure_ops
// CHECK:       %[[A:.*]] = addi %arg0, %arg1
// CHECK-NEXT:  subi %[[A]], %[[A]]
// CHECK-NEXT:  divi %arg0, %arg1 :
// CHECK-NEXT:  divi %arg0, %arg1 unsigned
// CHECK-NEXT:  constant 0.0
// CHECK-NEXT:  constant -0.0
func.func @pure_ops(%x: i32, %y: i32) {
  %a = "tile.addi"(%x, %y) : (i32, i32) -> i32
  %b = "tile.addi"(%y, %x) : (i32, i32) -> i32
  %c = "tile.subi"(%a, %b) : (i32, i32) -> i32
  %d = "tile.divi"(%x, %y) : (i32, i32) -> i32
  %e = "tile.divi"(%x, %y) {unsigned} : (i32, i32) -> i32
  %f = "tile.constant"() {value = 0.0} : () -> f32
  %g = "tile.constant"() {value = -0.0} : () -> f32
  return
}

// CHECK-LABEL: kernel @not_out_of_a_branch
// CHECK-COUNT-2: negi
func.func @not_out_of_a_branch(%c: i1, %x: i32) {
  scf.if %c {
    %a = "tile.negi"(%x) : (i32) -> i32
  }
  %b = "tile.negi"(%x) : (i32) -> i32
  return
}

// CHECK-LABEL: kernel @with_tensors
// CHECK:       %[[A:.*]] = load_view
// CHECK-NEXT:  store_view %{{.*}}, %[[A]],
// CHECK-NEXT:  store_view %{{.*}}, %[[A]],
func.func @store_to_an_output_leaves_inputs_alone(%z: !tile.ptr, %x: !tile.ptr, %n: i32)
    attributes {tile.signature = #tensors} {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  "tile.store_view"(%zs, %a, %n) : (!tile.view, !row, i32) -> ()
  %b = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  "tile.store_view"(%zs, %b, %one) : (!tile.view, !row, i32) -> ()
  return
}

// CHECK-LABEL: kernel @raw_pointers_may_alias
// CHECK-COUNT-2: load_view
func.func @raw_pointers_may_alias(%z: !tile.ptr, %x: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  "tile.store_view"(%zs, %a, %n) : (!tile.view, !row, i32) -> ()
  %b = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  return
}

// CHECK-LABEL: kernel @with_tensors
// CHECK-COUNT-2: load_view
func.func @store_on_the_previous_trip(%z: !tile.ptr, %x: !tile.ptr, %n: i32)
    attributes {tile.signature = #tensors} {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %a = "tile.load_view"(%zs, %n) : (!tile.view, i32) -> !row
  scf.for %i = %one to %n step %one : i32 {
    %b = "tile.load_view"(%zs, %n) : (!tile.view, i32) -> !row
    %c = "tile.addf"(%a, %b) : (!row, !row) -> !row
    "tile.store_view"(%zs, %c, %i) : (!tile.view, !row, i32) -> ()
  }
  return
}

// CHECK-LABEL: kernel @with_tensors
// CHECK-COUNT-4: load_view
func.func @acquire_shows_new_writes(%z: !tile.ptr, %x: !tile.ptr, %n: i32)
    attributes {tile.signature = #tensors} {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  %b = "tile.load_view"(%zs, %n) {ordering = "acquire"} : (!tile.view, i32) -> !row
  %c = "tile.load_view"(%zs, %n) {ordering = "acquire"} : (!tile.view, i32) -> !row
  %d = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  return
}
