// RUN: sgrad-opt %s --sgrad-autodiff=func=weighted --sgrad-inline --symbol-dce --sgrad-simplify \
// RUN:   --sgrad-decompose --sgrad-split-patterns --sgrad-simplify --sgrad-fuse-edges -o %t.mlir
// RUN: sgrad-opt %t.mlir --sgrad-schedule-edges | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: sgrad-opt %t.mlir --sgrad-schedule-edges=cuda | FileCheck %s --check-prefixes=CHECK,GPU

!x = tensor<100x64xf32>
!m = tensor<9000x64xf32>
!c = tensor<9000x1xf32>
!k = tensor<9000xi64>
!w = tensor<64x64xf32>

// CHECK-LABEL: @weighted(
// CPU:     sgrad_rt.graph %arg2, %arg1
// CPU:     sgrad_rt.spmm
// CPU-NOT: sgrad_rt.edges
// GPU:     sgrad_rt.edges %{{.*}} by_node
func.func @weighted(%x: !x, %source: !k, %target: !k, %weights: !c) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %m = sgrad.mul %weights, %from : (!c, !m) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  return %y : !x
}

// Rows that are added to a number, or scaled element by element, are no such product.
// CHECK-LABEL: @near_misses(
// CHECK-NOT: sgrad_rt.spmm
func.func @near_misses(%x: !x, %source: !k, %target: !k, %weights: !c, %gates: !m) -> (!x, !x) {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %shifted = sgrad.add %weights, %from : (!c, !m) -> !m
  %y = sgrad.scatter_add %x, %target, %shifted : (!x, !k, !m) -> !x
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %gated = sgrad.mul %gates, %to : (!m, !m) -> !m
  %z = sgrad.scatter_add %x, %source, %gated : (!x, !k, !m) -> !x
  return %y, %z : !x, !x
}

// Scores are stored in the order of the loops that read them.
// CHECK-LABEL: @attention(
// CHECK:      %[[SCORES:.*]] = sgrad_rt.edges %{{.*}} by_edge
// CHECK-NEXT:   ins(%arg0 at %arg1, %arg0 at %arg2)
// CHECK-NEXT:   outs(sorted by %arg2)
// CHECK:      sgrad_rt.edges %{{.*}} by_node
// CHECK-NEXT:   ins(%[[SCORES]] sorted by %arg2)
// CHECK-NEXT:   outs(max at %arg2)
func.func @attention(%x: !x, %source: !k, %target: !k) -> !x {
  %n = arith.constant 100 : index
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %both = sgrad.mul %from, %to : (!m, !m) -> !m
  %scores = sgrad.sum %both {dims = array<i64: 1>, keep_dims = true} : (!m) -> !c
  %weights = sgrad.segment_softmax %scores, %target, %n : (!c, !k, index) -> !c
  %m = sgrad.mul %weights, %from : (!c, !m) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  return %y : !x
}

// Stored rows repay a sort by one end of a graph, but not by any other list.
// CHECK-LABEL: @stored_rows(
// CHECK: sgrad_rt.edges %{{.*}} by_edge
// CHECK: sgrad_rt.edges %{{.*}} by_node
// CHECK: sgrad_rt.edges %{{.*}} whole
func.func @stored_rows(%x: !x, %source: !k, %target: !k, %kinds: !k) -> (!m, !x, !x) {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %m = sgrad.mul %from, %to : (!m, !m) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  %z = sgrad.scatter_add %x, %kinds, %m : (!x, !k, !m) -> !x
  return %m, %y, %z : !m, !x, !x
}

// CHECK-LABEL: @products(
// CPU-COUNT-2: sgrad_rt.edges %{{.*}} tiles
// GPU:         sgrad_rt.edges %{{.*}} blocks
// GPU:         sgrad_rt.edges %{{.*}} whole
func.func @products(%x: !x, %source: !k, %target: !k, %w: !w) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %m = sgrad.matmul %from, %w : (!m, !w) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  %z = sgrad.matmul %y, %w : (!x, !w) -> !x
  return %z : !x
}

// The gradient multiplies by the transpose of the same graph.
// CHECK-LABEL: @weighted_vjp(
// CPU:     %[[GRAPH:.*]], %{{.*}} = sgrad_rt.graph
// CPU-NOT: sgrad_rt.graph
// CPU:     sgrad_rt.spmm %[[GRAPH]], {{.*}}transposed = true
