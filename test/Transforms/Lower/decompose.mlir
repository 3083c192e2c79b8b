// RUN: sgrad-opt %s --sgrad-decompose --sgrad-simplify | FileCheck %s

// The run-time check has the verifier's words.
// CHECK-LABEL: @checked
// CHECK: sgrad_rt.check {{.*}}"'sgrad.matmul' op dimension K of 'b' is 3, but 'a' has K = {}"
// CHECK: sgrad_rt.gemm
func.func @checked(%a: tensor<2x?xf32>, %b: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %0 = sgrad.matmul %a, %b : (tensor<2x?xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @only_its_size
// CHECK-NOT: sgrad_rt.gemm
// CHECK: tensor.dim %arg0
func.func @only_its_size(%a: tensor<?x3xf32>, %b: tensor<3x4xf32>) -> index {
  %c0 = arith.constant 0 : index
  %0 = sgrad.matmul %a, %b : (tensor<?x3xf32>, tensor<3x4xf32>) -> tensor<?x4xf32>
  %1 = tensor.dim %0, %c0 : tensor<?x4xf32>
  return %1 : index
}
