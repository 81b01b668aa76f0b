// RUN: tilery opt %s --passes fuse-multiply-add | FileCheck %s

!row = tensor<8xf32>

// CHECK-LABEL: kernel @left_product_first
// CHECK:       %[[RIGHT:.*]] = mulf %arg1, %arg1
// CHECK-NEXT:  fma %arg0, %arg0, %[[RIGHT]]
func.func @left_product_first(%a: f32, %b: f32) {
  %p = "tile.mulf"(%a, %a) {fusible} : (f32, f32) -> f32
  %q = "tile.mulf"(%b, %b) {fusible} : (f32, f32) -> f32
  %s = "tile.addf"(%p, %q) {fusible} : (f32, f32) -> f32
  %f = "tile.format"(%s) {conversion = "%f"} : (f32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @negates_before_the_broadcast
// CHECK:       %[[N:.*]] = negf %arg1 : f32
// CHECK-NEXT:  %[[B:.*]] = broadcast %[[N]]
// CHECK-NEXT:  fma %{{.*}}, %{{.*}}, %[[B]]
func.func @negates_before_the_broadcast(%a: f32, %c: f32) {
  %as = "tile.broadcast"(%a) : (f32) -> !row
  %cs = "tile.broadcast"(%c) : (f32) -> !row
  %p = "tile.mulf"(%as, %as) {fusible} : (!row, !row) -> !row
  %d = "tile.subf"(%p, %cs) {fusible} : (!row, !row) -> !row
  %f = "tile.format"(%d) {conversion = "%f"} : (!row) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @subtracted_product
// CHECK:       %[[N:.*]] = negf %arg0
// CHECK-NEXT:  fma %[[N]], %arg1, %arg2
func.func @subtracted_product(%a: f32, %b: f32, %c: f32) {
  %p = "tile.mulf"(%a, %b) {fusible} : (f32, f32) -> f32
  %d = "tile.subf"(%c, %p) {fusible} : (f32, f32) -> f32
  %f = "tile.format"(%d) {conversion = "%f"} : (f32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}

// CHECK-LABEL: kernel @named_or_shared_products_stay
// CHECK-NOT:   fma
func.func @named_or_shared_products_stay(%a: f32, %b: f32) {
  %named = "tile.mulf"(%a, %b) : (f32, f32) -> f32
  %shared = "tile.mulf"(%a, %a) {fusible} : (f32, f32) -> f32
  %s = "tile.addf"(%named, %shared) {fusible} : (f32, f32) -> f32
  %t = "tile.addf"(%s, %shared) {fusible} : (f32, f32) -> f32
  %f = "tile.format"(%t) {conversion = "%f"} : (f32) -> !tile.printed
  "tile.print"(%f) {text = "{}"} : (!tile.printed) -> ()
  return
}
