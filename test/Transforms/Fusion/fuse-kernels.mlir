// RUN: sgrad-opt %s --sgrad-autodiff=func=product --sgrad-tensor-pipeline \
// RUN:   | FileCheck %s --implicit-check-not=linalg.generic

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<8x8xf32, #CSR>
!x = tensor<8x4xf32>

// CHECK-LABEL: @epilogue
// CHECK: sgrad_rt.spmm %arg0, %arg1, %arg2, %arg3 {alpha = 2.000000e+00 : f64, relu = true}
func.func @epilogue(%a: !a, %x: !x, %bias: tensor<4xf32>) -> !x {
  %two = arith.constant dense<2.0> : tensor<f32>
  %0 = sgrad.matmul %a, %x : (!a, !x) -> !x
  %1 = sgrad.mul %0, %two : (!x, tensor<f32>) -> !x
  %2 = sgrad.add %1, %bias : (!x, tensor<4xf32>) -> !x
  %3 = sgrad.relu %2 : (!x) -> !x
  return %3 : !x
}

// CHECK-LABEL: @transposes
// CHECK: sgrad_rt.gemm %arg2, %arg2 {transpose_rhs = true}
// CHECK: sgrad_rt.sddmm %arg0, %arg2, %arg2
func.func @transposes(%a: !a, %x: !x) -> (tensor<8x8xf32>, !a) {
  %t = sgrad.transpose %x : (!x) -> tensor<4x8xf32>
  %0 = sgrad.matmul %x, %t : (!x, tensor<4x8xf32>) -> tensor<8x8xf32>
  %1 = sgrad.masked_matmul %x, %t, %a : (!x, tensor<4x8xf32>, !a) -> !a
  return %0, %1 : tensor<8x8xf32>, !a
}

// Both gradients come from one kernel, which applies alpha itself.
// CHECK-LABEL: @product_vjp
// CHECK: sgrad_rt.spmm_backward %arg0, %arg1, %arg2, %arg4 {alpha = 3.000000e+00 : f64}
func.func @product(%a: !a, %x: !x, %input: !x) -> !x {
  %0 = sgrad.addmm %input, %a, %x {alpha = 3.0} : (!x, !a, !x) -> !x
  return %0 : !x
}
