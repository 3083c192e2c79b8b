// RUN: sgrad-opt %s --sgrad-tensor-pipeline | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<8x8xf32, #CSR>
!x = tensor<8x4xf32>

// The transpose is built once, and the indices are checked once, if the loop runs.
// CHECK-LABEL: @main
// CHECK: scf.if
// CHECK: sgrad_rt.permute
// CHECK: sgrad_rt.check_range
// CHECK: scf.for
// CHECK-NOT: sgrad_rt.{{permute|unite|check}}
// CHECK: sgrad_rt.spmm
// CHECK-NOT: sgrad_rt.check
func.func @main(%a: !a, %x: !x, %rows: tensor<8xi64>, %n: index) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %end = scf.for %i = %c0 to %n step %c1 iter_args(%v = %x) -> !x {
    %t = sgrad.transpose %a : (!a) -> !a
    %both = sgrad.add %a, %t : (!a, !a) -> !a
    %y = sgrad.matmul %both, %v : (!a, !x) -> !x
    %z = sgrad.gather %y, %rows : (!x, tensor<8xi64>) -> !x
    scf.yield %z : !x
  }
  return %end : !x
}
