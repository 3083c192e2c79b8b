// RUN: sgrad-opt %s --sgrad-sink-masks --verify-diagnostics | FileCheck %s
// RUN: sgrad-opt %s --sgrad-autodiff=func=outer_sum --sgrad-tensor-pipeline 2>/dev/null \
// RUN:   | FileCheck %s --check-prefix=GRADIENT

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<50000x50000xf32, #CSR>
!square = tensor<50000x50000xf32>
!column = tensor<50000x1xf32>

// CHECK-LABEL: @outer_sum
// CHECK: %[[ROW:.*]] = sgrad.sample %arg1, %arg0 {dims = array<i64: 0, 1>}
// CHECK: %[[COLUMN:.*]] = sgrad.sample
// CHECK: %[[SUM:.*]] = sgrad.add %[[ROW]], %[[COLUMN]] : (tensor<?xf32>, tensor<?xf32>)
// CHECK: %[[EXP:.*]] = math.exp %[[SUM]] : tensor<?xf32>
// CHECK: sgrad.with_values %arg0, %[[EXP]]
func.func @outer_sum(%a: !a, %s: !column) -> !a {
  %t = sgrad.transpose %s : (!column) -> tensor<1x50000xf32>
  %0 = sgrad.add %s, %t : (!column, tensor<1x50000xf32>) -> !square
  %1 = math.exp %0 : !square
  %2 = sgrad.mask_as %1, %a : (!square, !a) -> !a
  return %2 : !a
}

// A sparse factor is a mask too.
// CHECK-LABEL: @transposed_product
// CHECK: sgrad.masked_matmul
// CHECK-NOT: tensor<50000x50000xf32>
// CHECK: return
func.func @transposed_product(%a: !a, %x: tensor<50000x8xf32>, %y: tensor<8x50000xf32>) -> !a {
  %0 = sgrad.matmul %x, %y : (tensor<50000x8xf32>, tensor<8x50000xf32>) -> !square
  %1 = sgrad.transpose %0 : (!square) -> !square
  %2 = sgrad.sigmoid %1 : (!square) -> !square
  %3 = sgrad.mul %a, %2 : (!a, !square) -> !a
  return %3 : !a
}

// CHECK-LABEL: @needs_it_all
func.func @needs_it_all(%a: !a, %x: tensor<50000x8xf32>, %y: tensor<8x50000xf32>) -> !a {
  // expected-remark @+1 {{this dense temporary takes 10 GB}}
  %0 = sgrad.matmul %x, %y : (tensor<50000x8xf32>, tensor<8x50000xf32>) -> !square
  %1 = sgrad.softmax %0 : (!square) -> !square
  %2 = sgrad.mask_as %1, %a : (!square, !a) -> !a
  return %2 : !a
}

// GRADIENT: func.func @outer_sum_vjp
// GRADIENT-NOT: tensor<50000x50000xf32>
// GRADIENT-NOT: tensor<2500000000xf32>
