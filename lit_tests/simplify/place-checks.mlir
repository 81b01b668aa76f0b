// RUN: tilery opt %s --passes place-checks,dce | FileCheck %s

// CHECK-LABEL: kernel @proved
// CHECK-NOT:   {{check|assert}}
func.func @proved(%n: i32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %count = "tile.maxi"(%n, %zero) : (i32, i32) -> i32
  scf.for %i = %zero to %count step %one : i32 {
    %valid = "tile.cmpi"(%i, %count) {predicate = "less_than", unsigned} : (i32, i32) -> i1
    "tile.assert"(%valid) {message = "index", index_check} : (i1) -> ()
  }
  return
}

// CHECK-LABEL: kernel @moved_to_launch
// CHECK:       check grid(0) <= 8
// CHECK-NOT:   assert
func.func @moved_to_launch() {
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %count = "tile.constant"() {value = 8} : () -> i32
  %valid = "tile.cmpi"(%id, %count) {predicate = "less_than", unsigned} : (i32, i32) -> i1
  "tile.assert"(%valid) {message = "index", index_check} : (i1) -> ()
  return
}

// CHECK-LABEL: kernel @moved_with_its_guard
// CHECK:       check (grid(0) <= 8) | (arg0 <= 0)
// CHECK-NOT:   assert
func.func @moved_with_its_guard(%n: i32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %id = "tile.get_tile_block_id"() {axis = 0} : () -> i32
  %count = "tile.constant"() {value = 8} : () -> i32
  scf.for %i = %zero to %n step %one : i32 {
    %valid = "tile.cmpi"(%id, %count) {predicate = "less_than", unsigned} : (i32, i32) -> i1
    "tile.assert"(%valid) {message = "index", index_check} : (i1) -> ()
  }
  return
}

// CHECK-LABEL: kernel @hoisted_when_a_bound_is_data
// CHECK:       %[[EMPTY:.*]] = cmpi {{.*}} less_than_or_equal :
// CHECK-NEXT:  %[[OK:.*]] = ori %{{.*}}, %[[EMPTY]]
// CHECK-NEXT:  assert %[[OK]]
// CHECK-NEXT:  for
// CHECK-NEXT:  print
func.func @hoisted_when_a_bound_is_data(%p: !tile.ptr) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %yes = "tile.constant"() {value = 1} : () -> i1
  %n = "tile.load_ptr"(%p, %yes, %zero) : (!tile.ptr, i1, i32) -> i32
  %count = "tile.constant"() {value = 8} : () -> i32
  scf.for %i = %zero to %n step %one : i32 {
    %valid = "tile.cmpi"(%i, %count) {predicate = "less_than", unsigned} : (i32, i32) -> i1
    "tile.assert"(%valid) {message = "index", index_check} : (i1) -> ()
    "tile.print"() {text = "trip"} : () -> ()
  }
  return
}

// CHECK-LABEL: kernel @kept_under_a_guard_that_is_data
// CHECK:       for
// CHECK:       if
// CHECK:       assert
func.func @kept_under_a_guard_that_is_data(%p: !tile.ptr, %n: i32) {
  %zero = "tile.constant"() {value = 0} : () -> i32
  %one = "tile.constant"() {value = 1} : () -> i32
  %yes = "tile.constant"() {value = 1} : () -> i1
  %count = "tile.constant"() {value = 8} : () -> i32
  scf.for %i = %zero to %n step %one : i32 {
    %wanted = "tile.load_ptr"(%p, %yes, %yes) : (!tile.ptr, i1, i1) -> i1
    scf.if %wanted {
      %valid = "tile.cmpi"(%i, %count) {predicate = "less_than", unsigned} : (i32, i32) -> i1
      "tile.assert"(%valid) {message = "index", index_check} : (i1) -> ()
    }
  }
  return
}
