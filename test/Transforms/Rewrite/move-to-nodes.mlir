// RUN: sgrad-opt %s --sgrad-move-to-nodes --sgrad-simplify | FileCheck %s

!x = tensor<10x8xf32>
!m = tensor<1000x8xf32>
!k = tensor<1000xi64>

// CHECK-LABEL: @both_ends
// CHECK-COUNT-2: sgrad.matmul {{.*}} -> tensor<10x8xf32>
// CHECK-NOT:     sgrad.matmul
// CHECK-COUNT-2: sgrad_rt.take
func.func @both_ends(%x: !x, %w: tensor<16x8xf32>, %source: !k, %target: !k) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %both = sgrad.concat %to, %from {dim = 1} : (!m, !m) -> tensor<1000x16xf32>
  %m = sgrad.matmul %both, %w : (tensor<1000x16xf32>, tensor<16x8xf32>) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  return %y : !x
}

// CHECK-LABEL: @edge_conv
// CHECK: %[[DIFFERENCE:.*]] = sgrad.sub
// CHECK: sgrad.matmul {{.*}} -> tensor<10x8xf32>
// CHECK: sgrad.matmul %[[DIFFERENCE]], {{.*}} -> tensor<1000x8xf32>
func.func @edge_conv(%x: !x, %w: tensor<16x8xf32>, %source: !k, %target: !k) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %difference = sgrad.sub %from, %to : (!m, !m) -> !m
  %both = sgrad.concat %to, %difference {dim = 1} : (!m, !m) -> tensor<1000x16xf32>
  %m = sgrad.matmul %both, %w : (tensor<1000x16xf32>, tensor<16x8xf32>) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  return %y : !x
}

// CHECK-LABEL: @lookup
// CHECK: sgrad.matmul {{.*}} -> tensor<1000x8xf32>
func.func @lookup(%x: !x, %w: tensor<8x8xf32>, %rows: !k) -> !m {
  %picked = sgrad.gather %x, %rows : (!x, !k) -> !m
  %y = sgrad.matmul %picked, %w : (!m, tensor<8x8xf32>) -> !m
  return %y : !m
}
