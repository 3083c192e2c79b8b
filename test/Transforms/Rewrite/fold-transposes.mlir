// RUN: sgrad-opt %s --sgrad-fold-transposes --sgrad-autodiff=func=main --sgrad-tensor-pipeline \
// RUN:   | FileCheck %s --implicit-check-not=sgrad_rt.permute

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>

// CHECK-LABEL: @main(
// CHECK-NEXT: sgrad_rt.spmm %arg0, %arg1, %arg2 {transposed = true}
// CHECK-LABEL: @main_vjp(
// CHECK: sgrad_rt.spmm %arg0, %arg1, %arg3 :
func.func @main(%a: tensor<4x5xf32, #CSR>, %x: tensor<4x2xf32>) -> tensor<5x2xf32> {
  %t = sgrad.transpose %a : (tensor<4x5xf32, #CSR>) -> tensor<5x4xf32, #CSR>
  %y = sgrad.matmul %t, %x : (tensor<5x4xf32, #CSR>, tensor<4x2xf32>) -> tensor<5x2xf32>
  return %y : tensor<5x2xf32>
}
