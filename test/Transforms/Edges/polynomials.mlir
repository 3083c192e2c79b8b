// A polynomial shares a tile with its gather, its weights' product and its scatter. Its
// gradient is one op, of whose results only those that are read outside are stored.

// RUN: sgrad-opt %s --sgrad-autodiff='func=main wrt=0,1' --sgrad-inline --symbol-dce \
// RUN:   --sgrad-simplify --sgrad-decompose --sgrad-drop-assumptions --sgrad-split-patterns \
// RUN:   --sgrad-simplify -o %t.mlir
// RUN: sgrad-opt %t.mlir --sgrad-fuse-edges --sgrad-schedule-edges | FileCheck %s
// RUN: sgrad-opt %t.mlir --sgrad-expand-polynomials | FileCheck %s --check-prefix=GPU

!x = tensor<50x32xf32>
!e = tensor<9000x32xf32>
!k = tensor<9000xi64>

// CHECK-LABEL: @main(
// CHECK:       sgrad_rt.edges %{{.*}} tiles
// CHECK-NEXT:  ins(
// CHECK-NEXT:  outs(sum at %{{[a-z0-9]*}})
// CHECK:       sgrad_rt.gemm
// CHECK-NEXT:  sgrad_rt.polynomial
// CHECK-NEXT:  sgrad_rt.yield

// CHECK-LABEL: @main_vjp(
// CHECK:       outs({{(sum shared, sum at %[a-z0-9]*|sum at %[a-z0-9]*, sum shared)}})
// CHECK:       :2 = sgrad_rt.polynomial

// GPU-NOT:     sgrad_rt.polynomial
// GPU:         linalg.generic
// GPU:         scf.for
// GPU-NOT:     sgrad_rt.polynomial
func.func @main(%x: !x, %w: tensor<4x16xf32>, %basis: tensor<9000x4xf32>,
                %source: !k, %target: !k) -> !x {
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !e
  %weights = sgrad.matmul %basis, %w
      : (tensor<9000x4xf32>, tensor<4x16xf32>) -> tensor<9000x16xf32>
  %m = sgrad.polynomial %x_j, %weights {
      widths = array<i64: 32, 16, 32>,
      runs = array<i64: 0, 0, 1, 16,  0, 16, 1, 16,  1, 0, 1, 16,  2, 0, 1, 16,  2, 16, 1, 16>,
      terms = array<i64: 3, 1, 2,  4, 0, 2>, coefficients = array<f64: 1.0, -1.0>, degree = 2}
      : (!e, tensor<9000x16xf32>) -> !e
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !e) -> !x
  return %y : !x
}
