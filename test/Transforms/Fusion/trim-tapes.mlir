// RUN: sgrad-opt %s --sgrad-tensor-pipeline | FileCheck %s

!m = tensor<?x?xf32>
!k = tensor<?xi64>

func.func private @repeat(%table: !m, %rows: !k, %n: index) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %table) -> !m {
    %found = sgrad.gather %t, %rows : (!m, !k) -> !m
    %next = sgrad.scatter_add %t, %rows, %found : (!m, !k, !m) -> !m
    scf.yield %next : !m
  }
  return %0 : !m
}

// The loop is linear, so its backward pass needs no elements.
// CHECK-LABEL: @main
// CHECK: sgrad_rt.push {{.*}} : (!sgrad.tape{{(, index)+}}) ->
func.func @main(%table: !m, %rows: !k, %n: index, %g: !m) -> (!m, !m) {
  %y, %dx = sgrad.vjp @repeat(%table, %rows, %n), %g {wrt = array<i64: 0>}
      : (!m, !k, index, !m) -> (!m, !m)
  return %y, %dx : !m, !m
}
