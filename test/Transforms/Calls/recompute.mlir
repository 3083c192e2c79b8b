// RUN: sgrad-opt %s --sgrad-decompose --sgrad-split-patterns --sgrad-split-backward=recomputes | FileCheck %s

!m = tensor<8x4xf32>
!s = tensor<8x8xf32>

// x is saved in any case, and gives y again.
// CHECK-LABEL: @cheap_forward({{.*}}) -> (tensor<8x8xf32>, tensor<8x4xf32>)
// CHECK-LABEL: @cheap_backward
// CHECK:       math.tanh
func.func @cheap_forward(%x: !m, %g: !s) -> (!s, !m, !m) {
  %y = sgrad.tanh %x : (!m) -> !m
  %z = sgrad_rt.gemm %y, %x {transpose_rhs = true} : (!m, !m) -> !s
  sgrad_rt.suspend %z {backward = "cheap_backward", num_arguments = 1, num_outputs = 1} : !s
  %a = sgrad_rt.gemm %g, %x : (!s, !m) -> !m
  %b = sgrad_rt.gemm %g, %y : (!s, !m) -> !m
  return %z, %a, %b : !s, !m, !m
}

// Saving x in place of y would gain nothing.
// CHECK-LABEL: @alone_backward
// CHECK-NOT:   math.tanh
func.func @alone_forward(%x: !m, %g: !s) -> (!s, !m) {
  %y = sgrad.tanh %x : (!m) -> !m
  %z = sgrad_rt.gemm %y, %y {transpose_rhs = true} : (!m, !m) -> !s
  sgrad_rt.suspend %z {backward = "alone_backward", num_arguments = 1, num_outputs = 1} : !s
  %b = sgrad_rt.gemm %g, %y : (!s, !m) -> !m
  return %z, %b : !s, !m
}

// A product of depth 4 is repeated, and one of depth 400 is saved.
// CHECK-LABEL: @scores_forward({{.*}}) -> (tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x4xf32>, tensor<8x400xf32>)
// CHECK-LABEL: @scores_backward
// CHECK:       sgrad_rt.gemm {{.*}} : (tensor<8x4xf32>, tensor<8x4xf32>)
// CHECK-NOT:   sgrad_rt.gemm {{.*}} : (tensor<8x400xf32>, tensor<8x400xf32>)
func.func @scores_forward(%x: !m, %wide: tensor<8x400xf32>, %g: !s) -> (!s, !m, tensor<8x400xf32>) {
  %p = sgrad_rt.gemm %x, %x {transpose_rhs = true} : (!m, !m) -> !s
  %q = sgrad_rt.gemm %wide, %wide {transpose_rhs = true} : (tensor<8x400xf32>, tensor<8x400xf32>) -> !s
  %z = sgrad.mul %p, %q : (!s, !s) -> !s
  sgrad_rt.suspend %z {backward = "scores_backward", num_arguments = 2, num_outputs = 1} : !s
  %dp = sgrad.mul %g, %q : (!s, !s) -> !s
  %dq = sgrad.mul %g, %p : (!s, !s) -> !s
  %a = sgrad_rt.gemm %dp, %x : (!s, !m) -> !m
  %b = sgrad_rt.gemm %dq, %wide : (!s, tensor<8x400xf32>) -> tensor<8x400xf32>
  return %z, %a, %b : !s, !m, tensor<8x400xf32>
}
