// RUN: tilery opt %s --passes sink-reductions | FileCheck %s

!square = tensor<16x16xf32>
!row = tensor<16xf32>

// CHECK-LABEL: kernel @running_sum
// CHECK:       %[[FIRST:.*]] = select {{.*}} : tile<16x4xf32>
// CHECK-NEXT:  %[[PARTS:.*]] = for {{.*}} = %[[FIRST]])
// CHECK:       reshape {{.*}} : tile<16x2x4x2xf32>
// CHECK-NEXT:  reduce {{.*}} axis=3
// CHECK-NEXT:  reduce {{.*}} axis=1 {{.*}} : tile<16x4xf32>
// CHECK:       fma {{.*}} : tile<16x4xf32>
// CHECK:       }
// CHECK-NEXT:  reduce %[[PARTS]] axis=1
func.func @running_sum(%n: i32, %x: f32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %first = "tile.broadcast"(%x) : (f32) -> !row
  %r = scf.for %j = %one to %n step %one iter_args(%total = %first) -> !row : i32 {
    %p = "tile.mmaf"(%a, %a, %a) : (!square, !square, !square) -> !square
    %decay = "tile.reduce"(%p) {axis = 1, combiner = "maxf"} : (!square) -> !row
    %added = "tile.reduce"(%p) {axis = 1, combiner = "addf"} : (!square) -> !row
    %next = "tile.fma"(%total, %decay, %added) : (!row, !row, !row) -> !row
    scf.yield %next : !row
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!row) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @sum_is_read_in_the_loop
// CHECK-NOT:   16x4
func.func @sum_is_read_in_the_loop(%n: i32, %x: f32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %first = "tile.broadcast"(%x) : (f32) -> !row
  %r = scf.for %j = %one to %n step %one iter_args(%total = %first) -> !row : i32 {
    %p = "tile.mmaf"(%a, %a, %a) : (!square, !square, !square) -> !square
    %decay = "tile.reduce"(%p) {axis = 1, combiner = "maxf"} : (!square) -> !row
    %added = "tile.reduce"(%p) {axis = 1, combiner = "addf"} : (!square) -> !row
    %next = "tile.fma"(%total, %total, %added) : (!row, !row, !row) -> !row
    scf.yield %next : !row
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!row) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @sum_down_columns
// CHECK-NOT:   16x4
func.func @sum_down_columns(%n: i32, %x: f32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %first = "tile.broadcast"(%x) : (f32) -> !row
  %r = scf.for %j = %one to %n step %one iter_args(%total = %first) -> !row : i32 {
    %p = "tile.mmaf"(%a, %a, %a) : (!square, !square, !square) -> !square
    %decay = "tile.reduce"(%p) {axis = 1, combiner = "maxf"} : (!square) -> !row
    %added = "tile.reduce"(%p) {axis = 0, combiner = "addf"} : (!square) -> !row
    %next = "tile.fma"(%total, %decay, %added) : (!row, !row, !row) -> !row
    scf.yield %next : !row
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!row) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}
