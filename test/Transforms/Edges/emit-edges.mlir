// RUN: sgrad-opt %s --sgrad-autodiff=func=gated --sgrad-tensor-pipeline \
// RUN:   | FileCheck %s --implicit-check-not='tensor<9000x8xf32>' --implicit-check-not=sgrad_rt.scatter
// RUN: sgrad-opt %s --sgrad-tensor-pipeline=cuda | FileCheck %s --check-prefix=GPU

!x = tensor<10x8xf32>
!m = tensor<9000x8xf32>
!k = tensor<9000xi64>

// CHECK-LABEL: @gated(
// CHECK:      sgrad_rt.group %arg2
// CHECK:      scf.for
// CHECK:      math.tanh
// CHECK:      arith.mulf
// CHECK:      arith.addf
// CHECK-NEXT: scf.yield
func.func @gated(%x: !x, %source: !k, %target: !k) -> !x {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %gate = sgrad.tanh %to : (!m) -> !m
  %m = sgrad.mul %gate, %from : (!m, !m) -> !m
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
  return %y : !x
}

// Two reductions of one message share a loop.
// CHECK-LABEL: @extrema(
// CHECK:     sgrad_rt.group
// CHECK-NOT: sgrad_rt.group
// CHECK:     :2 = scf.for
// CHECK:     arith.maximumf
// CHECK:     arith.minimumf
func.func @extrema(%x: !x, %source: !k, %target: !k) -> (!x, !x) {
  %m = sgrad.gather %x, %source : (!x, !k) -> !m
  %most = sgrad.scatter_reduce %x, %target, %m {kind = "max"} : (!x, !k, !m) -> !x
  %least = sgrad.scatter_reduce %x, %target, %m {kind = "min"} : (!x, !k, !m) -> !x
  return %most, %least : !x, !x
}

// A pattern's rows need no sort.
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
// CHECK-LABEL: @softmax(
// CHECK:     sgrad_rt.group {{.*}} {sorted = true}
// CHECK-NOT: sgrad_rt.group
func.func @softmax(%a: tensor<9x9xf32, #CSR>) -> tensor<9x9xf32, #CSR> {
  %y = sgrad.softmax %a : (tensor<9x9xf32, #CSR>) -> tensor<9x9xf32, #CSR>
  return %y : tensor<9x9xf32, #CSR>
}

// On the CPU a product on the edges goes by tiles, with no sort. A GPU takes a block
// of edges at a time, and one sort serves all blocks.
// CHECK-LABEL: @mlp(
// CHECK-NOT: sgrad_rt.group
// CHECK:     sgrad_rt.pack %arg3
// CHECK:     sgrad_rt.tiles {{.*}}body = @tile0
// GPU-LABEL: @mlp(
// GPU:       sgrad_rt.group
// GPU:       scf.for
// GPU:         sgrad_rt.gemm {{.*}} -> tensor<?x16xf32>
// GPU-NOT:     sgrad_rt.group
// GPU-LABEL: @propagate(
func.func @mlp(%x: !x, %source: !k, %target: !k, %w: tensor<8x16xf32>,
               %base: tensor<10x16xf32>) -> tensor<10x16xf32> {
  %from = sgrad.gather %x, %source : (!x, !k) -> !m
  %to = sgrad.gather %x, %target : (!x, !k) -> !m
  %both = sgrad.mul %from, %to : (!m, !m) -> !m
  %m = sgrad.matmul %both, %w : (!m, tensor<8x16xf32>) -> tensor<9000x16xf32>
  %y = sgrad.scatter_add %base, %target, %m
      : (tensor<10x16xf32>, !k, tensor<9000x16xf32>) -> tensor<10x16xf32>
  return %y : tensor<10x16xf32>
}

// The sort leaves a loop.
// CHECK-LABEL: @propagate(
// CHECK:     sgrad_rt.graph
// CHECK:     scf.for {{.*}} -> (tensor<10x8xf32>)
// CHECK-NOT: sgrad_rt.graph
func.func @propagate(%x: !x, %source: !k, %target: !k, %steps: index) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %steps step %c1 iter_args(%h = %x) -> !x {
    %m = sgrad.gather %h, %source : (!x, !k) -> !m
    %next = sgrad.scatter_add %x, %target, %m : (!x, !k, !m) -> !x
    scf.yield %next : !x
  }
  return %y : !x
}

// The backward pass groups by target and by source, once each.
// CHECK-LABEL: @gated_vjp(
// CHECK-COUNT-2: sgrad_rt.group
// CHECK-NOT:     sgrad_rt.group

// Both gathers and their product are one loop nest.
// CHECK-LABEL: @tile0(
// CHECK:       linalg.generic
// CHECK-NOT:   linalg.generic
// CHECK:       sgrad_rt.packed_gemm
