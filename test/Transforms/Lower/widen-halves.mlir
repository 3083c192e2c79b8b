// RUN: sgrad-opt %s --sgrad-widen-halves | FileCheck %s
// RUN: sgrad-opt %s --sgrad-widen-halves=skip-roundings | FileCheck %s --check-prefix=SKIP

!x = tensor<8xbf16>

// CHECK-LABEL: @chain
// CHECK-NEXT: sgrad.cast %arg0 {{.*}} -> tensor<8xf32>
// CHECK-NEXT: sgrad.tanh {{.*}} -> tensor<8xf32>
// CHECK-NEXT: sgrad.cast {{.*}} -> tensor<8xbf16>
// CHECK-NEXT: sgrad.cast {{.*}} -> tensor<8xf32>
// CHECK-NEXT: sgrad.exp
// SKIP-LABEL: @chain
// SKIP: sgrad.tanh
// SKIP-NEXT: sgrad.exp
func.func @chain(%x: !x) -> !x {
  %0 = sgrad.tanh %x : (!x) -> !x
  %1 = sgrad.exp %0 : (!x) -> !x
  return %1 : !x
}

// SKIP-LABEL: @explicit_cast
// SKIP-NEXT: sgrad.cast %arg0 : (tensor<8xf32>) -> tensor<8xbf16>
func.func @explicit_cast(%x: tensor<8xf32>) -> !x {
  %0 = sgrad.cast %x : (tensor<8xf32>) -> !x
  %1 = sgrad.exp %0 : (!x) -> !x
  return %1 : !x
}
