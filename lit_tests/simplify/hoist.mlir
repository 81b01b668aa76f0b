// RUN: tilery opt %s --passes hoist | FileCheck %s

!row = tensor<8xf32>
// An output `z`, an input `x` and a number `n`.
#tensors = "{\"name\":\"with_tensors\",\"parameters\":[{\"name\":\"z\",\"kind\":\"tensor\",\"element\":\"f32\",\"shape\":[64],\"tile\":[8],\"unit_axes\":[0]},{\"name\":\"x\",\"kind\":\"tensor\",\"element\":\"f32\",\"shape\":[64],\"unit_axes\":[0]},{\"name\":\"n\",\"kind\":\"scalar\",\"element\":\"i32\"}]}"

// CHECK-LABEL: kernel @out_of_both_loops
// CHECK:       muli %arg0, %arg0
// CHECK-NEXT:  for
// CHECK-NEXT:  addi
// CHECK-NEXT:  for
// CHECK-NEXT:  subi
func.func @out_of_both_loops(%n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  scf.for %i = %one to %n step %one : i32 {
    scf.for %j = %one to %n step %one : i32 {
      %a = "tile.muli"(%n, %n) : (i32, i32) -> i32
      %b = "tile.addi"(%a, %i) : (i32, i32) -> i32
      %c = "tile.subi"(%b, %j) : (i32, i32) -> i32
    }
  }
  return
}

// CHECK-LABEL: kernel @free_tiles_and_guarded_work_stay
// CHECK:       for
// CHECK-NEXT:  broadcast
// CHECK-NEXT:  if
// CHECK-NEXT:  muli
func.func @free_tiles_and_guarded_work_stay(%n: i32, %c: i1) {
  %one = "tile.constant"() {value = 1} : () -> i32
  scf.for %i = %one to %n step %one : i32 {
    %a = "tile.broadcast"(%n) : (i32) -> tensor<64x64xi32>
    scf.if %c {
      %b = "tile.muli"(%n, %n) : (i32, i32) -> i32
    }
  }
  return
}

// CHECK-LABEL: kernel @with_tensors
// CHECK:       %[[ZS:.*]] = make_tensor_view
// CHECK-NEXT:  %[[XS:.*]] = make_tensor_view
// CHECK-NEXT:  load_view %[[XS]]
// CHECK-NEXT:  for
// CHECK-NEXT:  load_view %[[ZS]]
func.func @only_loads_of_unwritten_memory(%z: !tile.ptr, %x: !tile.ptr, %n: i32)
    attributes {tile.signature = #tensors} {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  scf.for %i = %one to %n step %one : i32 {
    %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
    %b = "tile.load_view"(%zs, %n) : (!tile.view, i32) -> !row
    "tile.store_view"(%zs, %a, %i) : (!tile.view, !row, i32) -> ()
  }
  return
}

// If the loop is empty, the pointer need not be valid.
// CHECK-LABEL: kernel @raw_pointer_in_a_loop_that_may_be_empty
// CHECK:       for
// CHECK-NEXT:  load_view
// CHECK-NEXT:  }
// CHECK-NEXT:  load_view
// CHECK-NEXT:  for
func.func @raw_pointer_in_a_loop_that_may_be_empty(%z: !tile.ptr, %x: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  scf.for %i = %one to %n step %one : i32 {
    %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  }
  scf.for %i = %one to %size step %one : i32 {
    %b = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  }
  return
}
