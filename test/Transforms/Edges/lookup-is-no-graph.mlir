// An MLP on the rows of one lookup is a dense layer, although its gradient scatters.
// So a GPU does not cut it into blocks, and locations play no part in that.

// RUN: sgrad-opt %s --sgrad-autodiff=func=main --sgrad-inline --symbol-dce --sgrad-simplify \
// RUN:   --sgrad-decompose --sgrad-drop-assumptions --sgrad-split-patterns --sgrad-simplify \
// RUN:   --mlir-print-debuginfo -o %t.mlir
// RUN: sgrad-opt %t.mlir --sgrad-fuse-edges --sgrad-schedule-edges=cuda | FileCheck %s
// RUN: sgrad-opt %t.mlir --strip-debuginfo --sgrad-fuse-edges --sgrad-schedule-edges=cuda \
// RUN:   | FileCheck %s

!x = tensor<9000x32xf32>
!k = tensor<9000xi64>
!w = tensor<32x32xf32>

// CHECK-LABEL: @main_vjp(
// CHECK:       sgrad_rt.edges %{{.*}} whole
// CHECK-NOT:   {{blocks|optional}}
func.func @main(%table: tensor<50x32xf32>, %ids: !k, %w: !w) -> !x {
  %rows = sgrad.gather %table, %ids : (tensor<50x32xf32>, !k) -> !x
  %r = sgrad.tanh %rows : (!x) -> !x
  %h = sgrad.matmul %r, %w : (!x, !w) -> !x
  %m = sgrad.tanh %h : (!x) -> !x
  %y = sgrad.matmul %m, %w : (!x, !w) -> !x
  return %y : !x
}
