// RUN: tilery opt %s --passes dce | FileCheck %s

!row = tensor<8xf32>
!buffer = tensor<8xf32, #tile.shared<[[1, 2, 4]]>>

// CHECK-LABEL: kernel @weak_load_goes_and_its_check_stays
// CHECK:       assert
// CHECK-NEXT:  load_view {{.*}} ordering=acquire
// CHECK-NEXT:  }
func.func @weak_load_goes_and_its_check_stays(%z: !tile.ptr, %x: !tile.ptr, %n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %size = "tile.constant"() {value = 64} : () -> i32
  %zs = "tile.make_tensor_view"(%z, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %xs = "tile.make_tensor_view"(%x, %size, %one) : (!tile.ptr, i32, i32) -> !tile.view
  %valid = "tile.cmpi"(%n, %size) {predicate = "less_than", unsigned} : (i32, i32) -> i1
  "tile.assert"(%valid) {message = "", index_check} : (i1) -> ()
  %a = "tile.load_view"(%xs, %n) : (!tile.view, i32) -> !row
  %b = "tile.load_view"(%zs, %n) {ordering = "acquire"} : (!tile.view, i32) -> !row
  return
}

// CHECK-LABEL: kernel @value_that_only_feeds_itself
// CHECK:       carrying(%[[LIVE:[0-9]+]] = %arg0) : i32 {
// CHECK-NEXT:  %[[NEXT:.*]] = addi %[[LIVE]]
// CHECK-NEXT:  yield %[[NEXT]]{{$}}
func.func @value_that_only_feeds_itself(%n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %r:2 = scf.for %i = %one to %n step %one iter_args(%dead = %one, %live = %n) -> (i32, i32) : i32 {
    %a = "tile.muli"(%dead, %live) : (i32, i32) -> i32
    %b = "tile.addi"(%live, %i) : (i32, i32) -> i32
    scf.yield %a, %b : i32, i32
  }
  %f = "tile.format"(%r#1) {conversion = "%d"} : (i32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @branches
// CHECK:       {
// CHECK-NEXT:  {{^ *}}if %arg0 {
// CHECK-NEXT:  print
// CHECK-NOT:   if
func.func @branches(%c: i1, %x: i32) {
  %unused = scf.if %c -> i32 {
    "tile.print"() {text = "effect"} : () -> ()
    %a = "tile.negi"(%x) : (i32) -> i32
    scf.yield %a : i32
  } else {
    scf.yield %x : i32
  }
  scf.if %c {
    %b = "tile.negi"(%unused) : (i32) -> i32
  }
  return
}

// CHECK-LABEL: kernel @scheduling_ops_stay
// CHECK:       allocate
// CHECK-NEXT:  barrier
// CHECK-NOT:   load_shared
func.func @scheduling_ops_stay() {
  %buffer = "tile.allocate"() : () -> !buffer
  "tile.barrier"() : () -> ()
  %unused = "tile.load_shared"(%buffer) : (!buffer) -> !row
  return
}
