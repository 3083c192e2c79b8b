// RUN: sgrad-opt %s --sgrad-sink-masks --sgrad-fuse-attention | FileCheck %s
// RUN: sgrad-opt %examples/gat/model.mlir --sgrad-tensor-pipeline | FileCheck %s --check-prefix=GAT

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#Heads = #sparse_tensor.encoding<{map = (i, j, h) -> (i: dense, j: compressed, h: dense)}>
!a = tensor<9x9xf32, #CSR>
!x = tensor<9x4xf32>
!edges = tensor<9x9x2xf32, #Heads>

// CHECK-LABEL: @dot_product
// CHECK-NOT: sgrad.softmax
// CHECK: sgrad.attention %arg0, %arg1, %{{.*}}, %arg1, %arg3, %true {p = 1.000000e-01 : f64, scale = 5.000000e-01 : f64}
func.func @dot_product(%a: !a, %x: !x, %keys: tensor<4x9xf32>, %seed: i64) -> !x {
  %two = arith.constant dense<2.0> : tensor<f32>
  %0 = sgrad.masked_matmul %x, %keys, %a : (!x, tensor<4x9xf32>, !a) -> !a
  %1 = sgrad.div %0, %two : (!a, tensor<f32>) -> !a
  %2 = sgrad.softmax %1 : (!a) -> !a
  %3 = sgrad.dropout %2, %seed {p = 0.1} : (!a, i64) -> !a
  %4 = sgrad.matmul %3, %x : (!a, !x) -> !x
  return %4 : !x
}

// CHECK-LABEL: @dot_product_heads
// CHECK-NOT: sgrad.softmax
// CHECK: sgrad.attention {{.*}} -> (tensor<9x2x4xf32>, tensor<9x2xf32>)
func.func @dot_product_heads(%mask: !edges, %q: tensor<9x1x2x4xf32>, %k: tensor<9x2x4xf32>) -> tensor<9x2x4xf32> {
  %0 = sgrad.mul %q, %k : (tensor<9x1x2x4xf32>, tensor<9x2x4xf32>) -> tensor<9x9x2x4xf32>
  %1 = sgrad.sum %0 {dims = array<i64: -1>} : (tensor<9x9x2x4xf32>) -> tensor<9x9x2xf32>
  %2 = sgrad.mask_as %1, %mask : (tensor<9x9x2xf32>, !edges) -> !edges
  %3 = sgrad.softmax %2 {dim = 1} : (!edges) -> !edges
  %4 = sgrad.aggregate %3, %k : (!edges, tensor<9x2x4xf32>) -> tensor<9x2x4xf32>
  return %4 : tensor<9x2x4xf32>
}

// CHECK-LABEL: @over_columns
// CHECK-NOT: sgrad.attention
func.func @over_columns(%a: !a, %x: !x, %keys: tensor<4x9xf32>) -> !x {
  %0 = sgrad.masked_matmul %x, %keys, %a : (!x, tensor<4x9xf32>, !a) -> !a
  %1 = sgrad.softmax %0 {dim = 0} : (!a) -> !a
  %2 = sgrad.matmul %1, %x : (!a, !x) -> !x
  return %2 : !x
}

// Both layers, forwards and backwards, with no product of per-entry weights.
// GAT: scf.for
// GAT-COUNT-2: sgrad_rt.attention %{{.*}} {additive = true, negative_slope = 2.000000e-01 : f64}
// GAT-COUNT-2: sgrad_rt.attention_backward
// GAT-NOT: sgrad_rt.sddmm
