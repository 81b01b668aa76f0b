// RUN: tilery opt %s --passes fold,dce | FileCheck %s

!row = tensor<8xf32>
!column = tensor<4x1xf32>
!square = tensor<4x8xf32>

// CHECK-LABEL: kernel @division_truncates
// CHECK:       constant -3 : i32
// CHECK-NOT:   divi
func.func @division_truncates() {
  %a = "tile.constant"() {value = -7} : () -> i32
  %b = "tile.constant"() {value = 2} : () -> i32
  %q = "tile.divi"(%a, %b) : (i32, i32) -> i32
  %f = "tile.format"(%q) {conversion = "%d"} : (i32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// Devices differ in the last bit of `exp`, so only the product folds.
// CHECK-LABEL: kernel @only_exact_floats
// CHECK:       %[[C:.*]] = constant 2.25 : f32
// CHECK-NEXT:  exp %[[C]]
func.func @only_exact_floats() {
  %a = "tile.constant"() {value = 1.5} : () -> f32
  %p = "tile.mulf"(%a, %a) : (f32, f32) -> f32
  %e = "tile.exp"(%p) : (f32) -> f32
  %f = "tile.format"(%e) {conversion = "%f"} : (f32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @constants_gather
// CHECK-NOT:   addi
// CHECK:       format %arg0
func.func @constants_gather(%x: i32) {
  %most = "tile.constant"() {value = 2147483647} : () -> i32
  %up = "tile.addi"(%x, %most) : (i32, i32) -> i32
  %down = "tile.subi"(%up, %most) : (i32, i32) -> i32
  %f = "tile.format"(%down) {conversion = "%d"} : (i32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// A block id is never negative; the argument may be.
// CHECK-LABEL: kernel @division_by_eight
// CHECK:       %[[ID:.*]] = get_tile_block_id
// CHECK:       shri %[[ID]]
// CHECK:       andi %[[ID]]
// CHECK:       divi %arg0
func.func @division_by_eight(%x: i32) {
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %eight = "tile.constant"() {value = 8} : () -> i32
  %a = "tile.divi"(%id, %eight) : (i32, i32) -> i32
  %b = "tile.remi"(%id, %eight) : (i32, i32) -> i32
  %c = "tile.divi"(%x, %eight) : (i32, i32) -> i32
  %ab = "tile.xori"(%a, %b) : (i32, i32) -> i32
  %same = "tile.cmpi"(%ab, %c) {predicate = "equal"} : (i32, i32) -> i1
  "tile.assert"(%same) {message = ""} : (i1) -> ()
  return
}

// CHECK-LABEL: kernel @assume_stays_only_if_it_adds_a_fact
// CHECK:       %[[ID:.*]] = get_tile_block_id
// CHECK-NEXT:  %[[X:.*]] = assume %arg0 lower=0
// CHECK-NEXT:  cmpi %[[ID]], %[[X]]
func.func @assume_stays_only_if_it_adds_a_fact(%x: i32) {
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %a = "tile.assume"(%id) {lower = 0} : (i32) -> i32
  %b = "tile.assume"(%x) {lower = 0} : (i32) -> i32
  %same = "tile.cmpi"(%a, %b) {predicate = "equal"} : (i32, i32) -> i1
  "tile.assert"(%same) {message = ""} : (i1) -> ()
  return
}

// CHECK-LABEL: kernel @shapes_cancel
// CHECK:       %[[X:.*]] = iota
// CHECK-NEXT:  %[[R:.*]] = reshape %[[X]] : tile<4x8xi32>
// CHECK-NEXT:  %[[T:.*]] = permute %[[R]]
// CHECK-NEXT:  format %[[X]]
// CHECK-NEXT:  format %[[T]]
func.func @shapes_cancel() {
  %x = "tile.iota"() : () -> tensor<32xi32>
  %r = "tile.reshape"(%x) : (tensor<32xi32>) -> tensor<4x8xi32>
  %t = "tile.permute"(%r) {permutation = array<i64: 1, 0>} : (tensor<4x8xi32>) -> tensor<8x4xi32>
  %u = "tile.permute"(%t) {permutation = array<i64: 1, 0>} : (tensor<8x4xi32>) -> tensor<4x8xi32>
  %y = "tile.reshape"(%u) : (tensor<4x8xi32>) -> tensor<32xi32>
  %f = "tile.format"(%y) {conversion = "%d"} : (tensor<32xi32>) -> !tile.printed
  %g = "tile.format"(%t) {conversion = "%d"} : (tensor<8x4xi32>) -> !tile.printed
  "tile.print"(%f, %g) {text = "{}{}"} : (!tile.printed, !tile.printed) -> ()
  return
}

// The product shrinks to a column; the sum of a column and a row cannot.
// CHECK-LABEL: kernel @arithmetic_before_broadcast
// CHECK:       mulf {{.*}} : tile<4x1xf32>
// CHECK:       addf {{.*}} : tile<4x8xf32>
func.func @arithmetic_before_broadcast(%scale: f32) {
  %i = "tile.iota"() : () -> tensor<4xi32>
  %c = "tile.itof"(%i) : (tensor<4xi32>) -> tensor<4xf32>
  %column = "tile.reshape"(%c) : (tensor<4xf32>) -> !column
  %j = "tile.iota"() : () -> tensor<8xi32>
  %r = "tile.itof"(%j) : (tensor<8xi32>) -> !row
  %row = "tile.reshape"(%r) : (!row) -> tensor<1x8xf32>
  %columns = "tile.broadcast"(%column) : (!column) -> !square
  %rows = "tile.broadcast"(%row) : (tensor<1x8xf32>) -> !square
  %scales = "tile.broadcast"(%scale) : (f32) -> !square
  %p = "tile.mulf"(%columns, %scales) : (!square, !square) -> !square
  %s = "tile.addf"(%p, %rows) : (!square, !square) -> !square
  %f = "tile.format"(%s) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @decided_control_flow
// CHECK:       {
// CHECK-NEXT:  print text="taken"
// CHECK-NEXT:  print text="once"
// CHECK:       for
// CHECK-NEXT:  print text="maybe"
func.func @decided_control_flow(%n: i32) {
  %yes = "tile.constant"() {value = 1} : () -> i1
  scf.if %yes {
    "tile.print"() {text = "taken"} : () -> ()
  } else {
    "tile.print"() {text = "skipped"} : () -> ()
  }
  %a = "tile.constant"() {value = 3} : () -> i32
  %b = "tile.constant"() {value = 4} : () -> i32
  scf.for %i = %b to %a step %a : i32 {
    "tile.print"() {text = "never"} : () -> ()
  }
  scf.for %i = %a to %b step %a : i32 {
    "tile.print"() {text = "once"} : () -> ()
  }
  %one = "tile.constant"() {value = 1} : () -> i32
  scf.for %i = %one to %n step %one : i32 {
    "tile.print"() {text = "maybe"} : () -> ()
  }
  return
}

// CHECK-LABEL: kernel @invariant_carry
// CHECK:       carrying(%[[SUM:[0-9]+]] = %{{[0-9]+}}) : i32
// CHECK-NEXT:  addi %[[SUM]], %arg0
func.func @invariant_carry(%n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %r:2 = scf.for %i = %one to %n step %one iter_args(%same = %n, %sum = %one) -> (i32, i32) : i32 {
    %next = "tile.addi"(%sum, %same) : (i32, i32) -> i32
    scf.yield %same, %next : i32, i32
  }
  %equal = "tile.cmpi"(%r#0, %r#1) {predicate = "equal"} : (i32, i32) -> i1
  "tile.assert"(%equal) {message = ""} : (i1) -> ()
  return
}

// `a && b` loses its branch, unless `b` has an effect.
// CHECK-LABEL: kernel @short_circuit
// CHECK:       %[[B:.*]] = cmpi
// CHECK-NEXT:  %[[BOTH:.*]] = andi %arg0, %[[B]]
// CHECK-NEXT:  if %[[BOTH]]
// CHECK-NEXT:  print
func.func @short_circuit(%a: i1, %x: i32, %y: i32) {
  %both = scf.if %a -> i1 {
    %b = "tile.cmpi"(%x, %y) {predicate = "less_than"} : (i32, i32) -> i1
    scf.yield %b : i1
  } else {
    %no = "tile.constant"() {value = 0} : () -> i1
    scf.yield %no : i1
  }
  %all = scf.if %both -> i1 {
    "tile.print"() {text = "effect"} : () -> ()
    %c = "tile.cmpi"(%x, %y) {predicate = "equal"} : (i32, i32) -> i1
    scf.yield %c : i1
  } else {
    scf.yield %both : i1
  }
  "tile.assert"(%all) {message = ""} : (i1) -> ()
  return
}
