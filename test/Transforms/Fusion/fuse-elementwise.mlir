// RUN: sgrad-opt %s --sgrad-tensor-pipeline | FileCheck %s

!x = tensor<64x16xf32>
!c = tensor<16xf32>

// CHECK-LABEL: @bias_activation_loss
// CHECK: arith.addf
// CHECK-NOT: linalg.generic
// CHECK: math.tanh
// CHECK-NOT: linalg.generic
// CHECK: arith.mulf
// CHECK-NEXT: arith.addf %out
func.func @bias_activation_loss(%x: !x, %bias: !c, %target: !x) -> tensor<f32> {
  %0 = sgrad.bias_add %x, %bias : (!x, !c) -> !x
  %1 = sgrad.tanh %0 : (!x) -> !x
  %2 = sgrad.mse_loss %1, %target {reduction = #sgrad.reduction<sum>} : (!x, !x) -> tensor<f32>
  return %2 : tensor<f32>
}

// As in an optimiser: a value with several uses is computed once, in one pass.
// CHECK-LABEL: @several_uses
// CHECK: :2 = linalg.generic
// CHECK: math.exp
// CHECK-NOT: {{linalg.generic|math.exp}}
// CHECK: return
func.func @several_uses(%x: !x) -> (!x, !x) {
  %y = sgrad.exp %x : (!x) -> !x
  %0 = sgrad.mul %y, %y : (!x, !x) -> !x
  %1 = sgrad.sub %x, %0 : (!x, !x) -> !x
  return %y, %1 : !x, !x
}

// CHECK-LABEL: @not_once_per_row
// CHECK: math.exp
// CHECK: linalg.generic
func.func @not_once_per_row(%x: !x, %c: !c) -> !x {
  %0 = sgrad.exp %c : (!c) -> !c
  %1 = sgrad.mul %x, %0 : (!x, !c) -> !x
  return %1 : !x
}

#V = #sparse_tensor.encoding<{map = (n, c) -> (n: compressed, c: dense)}>
!v = tensor<99x16xf32, #V>

// Bias, normalisation, residual and activation are one pass over the sites.
// CHECK-LABEL: @residual_block
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : tensor<?x16xf32>)
// CHECK-NOT: outs(%{{.*}} : tensor<?x16xf32>)
// CHECK: return
func.func @residual_block(%x: !v, %c: !c) -> !v {
  %0 = sgrad.bias_add %x, %c : (!v, !c) -> !v
  %1 = sgrad.batch_norm_inference %0, %c, %c, %c, %c : (!v, !c, !c, !c, !c) -> !v
  %2 = sgrad.add %1, %x : (!v, !v) -> !v
  %3 = sgrad.relu %2 : (!v) -> !v
  return %3 : !v
}

// The gradient of a sum that keeps its dimension is a broadcast, which fuses.
// CHECK-LABEL: @kept_dimension
// CHECK: linalg.generic
// CHECK-NOT: "reduction"
// CHECK: return
func.func private @row_sums(%x: !x) -> tensor<64x1xf32> {
  %0 = sgrad.square %x : (!x) -> !x
  %1 = sgrad.sum %0 {dims = array<i64: 1>, keep_dims = true} : (!x) -> tensor<64x1xf32>
  return %1 : tensor<64x1xf32>
}
func.func @kept_dimension(%x: !x, %g: tensor<64x1xf32>) -> !x {
  %y, %dx = sgrad.vjp @row_sums(%x), %g {wrt = array<i64: 0>} : (!x, tensor<64x1xf32>) -> (tensor<64x1xf32>, !x)
  return %dx : !x
}

// The squares are not stored beside the differences, although the sum keeps its dimension.
// CHECK-LABEL: @spread
// CHECK:      arith.subf
// CHECK-NEXT: linalg.yield %{{[^,]*}} : f32
// CHECK:      arith.mulf
// CHECK-NEXT: arith.addf %out
func.func @spread(%x: !x, %y: !x) -> (!x, tensor<64x1xf32>) {
  %d = sgrad.sub %x, %y : (!x, !x) -> !x
  %squares = sgrad.square %d : (!x) -> !x
  %sums = sgrad.sum %squares {dims = array<i64: 1>, keep_dims = true} : (!x) -> tensor<64x1xf32>
  return %d, %sums : !x, tensor<64x1xf32>
}
