// RUN: tilery opt %s --passes split-loops | FileCheck %s

!square = tensor<16x16xf32>

// CHECK-LABEL: kernel @masked_tail
// CHECK:       %[[LOW:.*]] = mini %arg1, %arg0
// CHECK-NEXT:  %[[MID:.*]] = maxi %[[LOW]]
// CHECK-NEXT:  %[[HOT:.*]] = for {{.*}} to %[[MID]] step
// CHECK-NEXT:  mmaf
// CHECK-NEXT:  yield
// CHECK:       for %{{.*}} = %[[MID]] to %arg0 {{.*}} = %[[HOT]])
// CHECK-NEXT:  mmaf
// CHECK-NEXT:  negf
// CHECK-NEXT:  yield
func.func @masked_tail(%n: i32, %m: i32, %x: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %r = scf.for %j = %zero to %n step %one iter_args(%acc = %a) -> !square : i32 {
    %p = "tile.mmaf"(%a, %a, %acc) : (!square, !square, !square) -> !square
    %edge = "tile.cmpi"(%j, %m) {predicate = "greater_than_or_equal"} : (i32, i32) -> i1
    %next = scf.if %edge -> !square {
      %masked = "tile.negf"(%p) : (!square) -> !square
      scf.yield %masked : !square
    } else {
      scf.yield %p : !square
    }
    scf.yield %next : !square
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @masked_at_both_ends
// CHECK:       mmaf
// CHECK-NEXT:  negf
// CHECK:       mmaf
// CHECK-NEXT:  yield
// CHECK:       mmaf
// CHECK-NEXT:  negf
// CHECK-NOT:   mmaf
func.func @masked_at_both_ends(%n: i32, %m: i32, %x: f32, %k: i32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %r = scf.for %j = %zero to %n step %one iter_args(%acc = %a) -> !square : i32 {
    %p = "tile.mmaf"(%a, %a, %acc) : (!square, !square, !square) -> !square
    %head = "tile.cmpi"(%j, %k) {predicate = "less_than"} : (i32, i32) -> i1
    %tail = "tile.cmpi"(%m, %j) {predicate = "less_than_or_equal"} : (i32, i32) -> i1
    %edge = "tile.ori"(%head, %tail) : (i1, i1) -> i1
    %next = scf.if %edge -> !square {
      %masked = "tile.negf"(%p) : (!square) -> !square
      scf.yield %masked : !square
    } else {
      scf.yield %p : !square
    }
    scf.yield %next : !square
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// Late in the loop the product may wrap, and the condition flip again.
// CHECK-LABEL: kernel @may_wrap
// CHECK:       mmaf
// CHECK-NEXT:  yield
// CHECK:       mmaf
// CHECK:       if
func.func @may_wrap(%n: i32, %m: i32, %x: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %r = scf.for %j = %zero to %n step %one iter_args(%acc = %a) -> !square : i32 {
    %p = "tile.mmaf"(%a, %a, %acc) : (!square, !square, !square) -> !square
    %width = "tile.constant"() {value = 64} : () -> i32
    %column = "tile.muli"(%j, %width) : (i32, i32) -> i32
    %edge = "tile.cmpi"(%column, %m) {predicate = "greater_than"} : (i32, i32) -> i1
    %next = scf.if %edge -> !square {
      %masked = "tile.negf"(%p) : (!square) -> !square
      scf.yield %masked : !square
    } else {
      scf.yield %p : !square
    }
    scf.yield %next : !square
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @flips_twice
// CHECK:       for
// CHECK-NOT:   for %
func.func @flips_twice(%n: i32, %m: i32, %x: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %r = scf.for %j = %zero to %n step %one iter_args(%acc = %a) -> !square : i32 {
    %p = "tile.mmaf"(%a, %a, %acc) : (!square, !square, !square) -> !square
    %edge = "tile.cmpi"(%j, %m) {predicate = "equal"} : (i32, i32) -> i1
    %next = scf.if %edge -> !square {
      %masked = "tile.negf"(%p) : (!square) -> !square
      scf.yield %masked : !square
    } else {
      scf.yield %p : !square
    }
    scf.yield %next : !square
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @no_matrix_multiply
// CHECK:       for
// CHECK-NOT:   for %
func.func @no_matrix_multiply(%n: i32, %m: i32, %x: f32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.broadcast"(%x) : (f32) -> !square
  %r = scf.for %j = %zero to %n step %one iter_args(%acc = %a) -> !square : i32 {
    %p = "tile.addf"(%a, %acc) : (!square, !square) -> !square
    %edge = "tile.cmpi"(%j, %m) {predicate = "greater_than_or_equal"} : (i32, i32) -> i1
    %next = scf.if %edge -> !square {
      %masked = "tile.negf"(%p) : (!square) -> !square
      scf.yield %masked : !square
    } else {
      scf.yield %p : !square
    }
    scf.yield %next : !square
  }
  %f = "tile.format"(%r) {conversion = "%f"} : (!square) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}
