// RUN: split-file %s %t
// RUN: tilery opt %t/fits.mlir --arch sm_90a --passes allocate-shared | FileCheck %s
// RUN: not tilery opt %t/large.mlir --arch sm_80 --passes allocate-shared 2>&1 \
// RUN:   | FileCheck %s --check-prefix LARGE

//--- fits.mlir
!buffer = tensor<1024xf32, #tile.shared<[[1, 2, 4, 8, 16, 32, 64, 128, 256, 512]]>>
!values = tensor<1024xf32>

// CHECK-LABEL: kernel @one_after_the_other
// CHECK-COUNT-2: allocate offset=0
func.func @one_after_the_other() {
  %a = "tile.allocate"() : () -> !buffer
  %x = "tile.load_shared"(%a) : (!buffer) -> !values
  %b = "tile.allocate"() : () -> !buffer
  %y = "tile.load_shared"(%b) : (!buffer) -> !values
  return
}

// The next trip reads the first buffer again.
// CHECK-LABEL: kernel @live_round_a_loop
// CHECK:       allocate offset=0
// CHECK:       allocate offset=4096
func.func @live_round_a_loop(%n: i32) {
  %one = "tile.constant"() {value = 1} : () -> i32
  %a = "tile.allocate"() : () -> !buffer
  scf.for %i = %one to %n step %one : i32 {
    %x = "tile.load_shared"(%a) : (!buffer) -> !values
    %b = "tile.allocate"() : () -> !buffer
    %y = "tile.load_shared"(%b) : (!buffer) -> !values
  }
  return
}

//--- large.mlir
!buffer = tensor<1024xf32, #tile.shared<[[1, 2, 4, 8, 16, 32, 64, 128, 256, 512]]>>

// LARGE: error[E0812]: the kernel needs 262144 bytes of shared memory
func.func @too_many_slots() {
  %ring = "tile.allocate"() {ring = "cp_async", slots = 64} : () -> !buffer
  return
}
