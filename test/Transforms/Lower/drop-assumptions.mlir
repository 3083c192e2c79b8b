// RUN: sgrad-opt %s --sgrad-drop-assumptions | FileCheck %s

// CHECK-LABEL: @flags
// CHECK-NEXT: arith.addi %arg0, %arg0 : i32
// CHECK-NEXT: arith.mulf %arg1, %arg1 fastmath<reassoc> : f32
func.func @flags(%n: i32, %x: f32) -> (i32, f32) {
  %0 = arith.addi %n, %n overflow<nsw, nuw> : i32
  %1 = arith.mulf %x, %x fastmath<reassoc, nnan, ninf> : f32
  return %0, %1 : i32, f32
}

// CHECK-LABEL: @shift
// CHECK: %[[BOUNDED:.*]] = arith.minui %arg1, %c31_i32
// CHECK: arith.shli %arg0, %[[BOUNDED]]
// CHECK: arith.select
func.func @shift(%n: i32, %amount: i32) -> i32 {
  %0 = arith.shli %n, %amount : i32
  return %0 : i32
}
