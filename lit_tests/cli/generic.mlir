// RUN: tilery opt %s --passes= | FileCheck %s --strict-whitespace --match-full-lines
// The generic form reads back to the same IR.
// RUN: tilery opt %s --passes= --generic | tilery opt - --passes= \
// RUN:   | FileCheck %s --strict-whitespace --match-full-lines

//      CHECK:#layout0 = layout<registers=[], lanes=[1, 2, 4, 8, 16], warps=[32, 64]>
//      CHECK:kernel @forms
// CHECK-NEXT:  param arg0: *u8
// CHECK-NEXT:  param arg1: i32
// CHECK-NEXT:  set warps=4
// CHECK-NEXT:{
// CHECK-NEXT:  %0 = constant 0 : i32
// CHECK-NEXT:  %1 = constant 1 : i32
// CHECK-NEXT:  %2 = constant 1.5 : tile<128xf32, #layout0>
// CHECK-NEXT:  %3 = maxf %2, %2 propagate_nan ftz : tile<128xf32, #layout0>
// CHECK-NEXT:  %4 = reduce %3 axis=0 function="larger" : f32
// CHECK-NEXT:  %5 = for %6 = %0 to %arg1 step %1 carrying(%7 = %arg1) : i32 {
// CHECK-NEXT:    %8 = cmpi %7, %6 greater_than unsigned : i1
// CHECK-NEXT:    if %8 {
// CHECK-NEXT:      assert %8 message="zwölf\n\"lines\""
// CHECK-NEXT:    }
// CHECK-NEXT:    %9 = if %8 : i32 {
// CHECK-NEXT:      yield %7
// CHECK-NEXT:    } else {
// CHECK-NEXT:      %10 = divi %7, %6 rounding=positive_inf : i32
// CHECK-NEXT:      yield %10
// CHECK-NEXT:    }
// CHECK-NEXT:    yield %9
// CHECK-NEXT:  }
// CHECK-NEXT:  %11 = while carrying(%12 = %5) : i32 {
// CHECK-NEXT:    %13 = cmpi %12, %0 equal : i1
// CHECK-NEXT:    condition %13, %12
// CHECK-NEXT:  } do(%14) {
// CHECK-NEXT:    yield %14
// CHECK-NEXT:  }
// CHECK-NEXT:}
//      CHECK:function @larger(%0: f32, %1: f32) {
// CHECK-NEXT:  %2 = maxf %0, %1 : f32
// CHECK-NEXT:  return %2
// CHECK-NEXT:}

!row = tensor<128xf32, #tile.layout<[[], [1, 2, 4, 8, 16], [32, 64]]>>

func.func @forms(%p: !tile.ptr, %n: i32) attributes {tile.warps = 4} {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %c = "tile.constant"() {value = 1.5} : () -> !row
  %m = "tile.maxf"(%c, %c) {ftz, propagate_nan} : (!row, !row) -> !row
  %top = "tile.reduce"(%m) {axis = 0, function = "larger"} : (!row) -> f32
  %r = scf.for %i = %zero to %n step %one iter_args(%a = %n) -> i32 : i32 {
    %b = "tile.cmpi"(%a, %i) {predicate = "greater_than", unsigned} : (i32, i32) -> i1
    scf.if %b {
      "tile.assert"(%b) {message = "zwölf\n\"lines\""} : (i1) -> ()
    }
    %next = scf.if %b -> i32 {
      scf.yield %a : i32
    } else {
      %q = "tile.divi"(%a, %i) {rounding = "positive_inf"} : (i32, i32) -> i32
      scf.yield %q : i32
    }
    scf.yield %next : i32
  }
  %w = scf.while (%x = %r) : (i32) -> i32 {
    %b = "tile.cmpi"(%x, %zero) {predicate = "equal"} : (i32, i32) -> i1
    scf.condition(%b) %x : i32
  } do {
  ^bb0(%y: i32):
    scf.yield %y : i32
  }
  return
}

func.func private @larger(%a: f32, %b: f32) -> f32 {
  %m = "tile.maxf"(%a, %b) : (f32, f32) -> f32
  return %m : f32
}
