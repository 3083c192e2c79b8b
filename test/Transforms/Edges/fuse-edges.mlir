// RUN: sgrad-opt %s --sgrad-autodiff=func=mlp --sgrad-inline --symbol-dce --sgrad-simplify \
// RUN:   --sgrad-decompose --sgrad-split-patterns --sgrad-simplify --sgrad-fuse-edges \
// RUN:   | FileCheck %s

!x = tensor<100x64xf32>
!m = tensor<9000x64xf32>
!k = tensor<9000xi64>
!w = tensor<64x64xf32>
!b = tensor<64xf32>

// Two reductions of one message share a group.
// CHECK-LABEL: @extrema(
// CHECK:      sgrad_rt.edges
// CHECK-NEXT:   ins(%arg0 at %arg1)
// CHECK-NEXT:   outs(max at %arg2, min at %arg2)
// CHECK:        math.tanh
// CHECK-NOT:    math.tanh
func.func @extrema(%x: !x, %source: !k, %target: !k) -> (!x, !x) {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %m = sgrad.tanh %from : (!m) -> !m
  %most = sgrad.scatter_reduce %x, %target, %m {kind = "max"} : (!x, !k, !m) -> !x
  %least = sgrad.scatter_reduce %x, %target, %m {kind = "min"} : (!x, !k, !m) -> !x
  return %most, %least : !x, !x
}

// A dense layer takes its bias, activation and residual with it.
// CHECK-LABEL: @dense(
// CHECK:      %[[Y:.*]] = sgrad_rt.edges
// CHECK-NEXT:   ins(%arg0 listed, %arg1 shared, %arg2 shared)
// CHECK-NEXT:   outs(listed)
// CHECK:        sgrad_rt.gemm
// CHECK:        math.tanh
// CHECK:      return %[[Y]]
func.func @dense(%x: !m, %w: !w, %bias: !b) -> !m {
  %0 = sgrad.addmm %bias, %x, %w : (!b, !m, !w) -> !m
  %1 = sgrad.tanh %0 : (!m) -> !m
  %2 = sgrad.add %1, %x : (!m, !m) -> !m
  return %2 : !m
}

// A product alone, and one with weights that no cache holds, stay as they are.
// CHECK-LABEL: @large(
// CHECK-NOT: sgrad_rt.edges
func.func @large(%x: tensor<900x512xf32>, %w: tensor<512x512xf32>, %rows: !m, %v: !w)
    -> (tensor<900x512xf32>, !m) {
  %0 = sgrad.matmul %x, %w : (tensor<900x512xf32>, tensor<512x512xf32>) -> tensor<900x512xf32>
  %1 = sgrad.tanh %0 : (tensor<900x512xf32>) -> tensor<900x512xf32>
  %2 = sgrad.matmul %rows, %v : (!m, !w) -> !m
  return %1, %2 : tensor<900x512xf32>, !m
}

// So does a layer whose rows are too narrow to repay a tile's calls.
// CHECK-LABEL: @narrow(
// CHECK-NOT: sgrad_rt.edges
func.func @narrow(%x: tensor<9000x16xf32>, %w: tensor<16x16xf32>) -> tensor<9000x16xf32> {
  %0 = sgrad.matmul %x, %w : (tensor<9000x16xf32>, tensor<16x16xf32>) -> tensor<9000x16xf32>
  %1 = sgrad.tanh %0 : (tensor<9000x16xf32>) -> tensor<9000x16xf32>
  return %1 : tensor<9000x16xf32>
}

// A sum over all rows ends a group. A narrow product is then computed again.
// CHECK-LABEL: @centred(
// CHECK:      sgrad_rt.edges
// CHECK-NEXT:   ins(%arg0 listed, %arg1 shared)
// CHECK-NEXT:   outs(sum shared)
// CHECK:      sgrad_rt.edges
// CHECK:        sgrad_rt.gemm %{{.*}} : (tensor<9000x3xf32>
// CHECK:        arith.subf
// CHECK:        sgrad_rt.gemm
func.func @centred(%x: tensor<9000x3xf32>, %w: tensor<3x64xf32>, %v: !w) -> !m {
  %0 = sgrad.matmul %x, %w : (tensor<9000x3xf32>, tensor<3x64xf32>) -> !m
  %mean = sgrad.mean %0 {dims = array<i64: 0>} : (!m) -> !b
  %1 = sgrad.sub %0, %mean : (!m, !b) -> !m
  %2 = sgrad.matmul %1, %v : (!m, !w) -> !m
  return %2 : !m
}

// CHECK-LABEL: @mlp(
// CHECK:      sgrad_rt.edges
// CHECK-NEXT:   ins(%arg0 at %arg1, %arg0 at %arg2, %arg3 shared)
// CHECK-NEXT:   outs(sum at %arg2)
func.func @mlp(%x: !x, %source: !k, %target: !k, %w: !w) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %both = sgrad.mul %from, %to : (!m, !m) -> !m
  %hidden = sgrad.matmul %both, %w : (!m, !w) -> !m
  %m = sgrad.tanh %hidden : (!m) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  %mean = sgrad.mean %y {dims = array<i64: 0>} : (!x) -> !b
  %z = sgrad.mul %y, %mean : (!x, !b) -> !x
  return %z : !x
}

// The wide product is stored if it fits. The backward pass is one group for both ends.
// CHECK-LABEL: @mlp_vjp(
// CHECK:      sgrad_rt.memory_limit
// CHECK:      %[[FORWARD:.*]]:2 = sgrad_rt.edges
// CHECK:        outs(optional [%{{.*}}], sum at %arg2)
// CHECK:      sgrad_rt.edges
// CHECK-NEXT:   ins(%[[FORWARD]]#0 optional,
// CHECK-NEXT:   outs(sum shared, sum at %arg2, sum at %arg1)
// CHECK:        scf.if
// CHECK:        } else {
// CHECK:          sgrad_rt.gemm
