// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-reuse-buffers | FileCheck %s

!m = tensor<?x64xf32>
!k = tensor<?xi64>

// CHECK-LABEL: @donated
// CHECK-SAME: (%[[TABLE:[a-z0-9]+]]: memref
// CHECK-NOT: linalg.copy {{.*}}x64xf32>
// CHECK: %[[OLD:.*]] = memref.cast %[[TABLE]]
// CHECK: %[[NEW:.*]] = sgrad_rt.overwrite %[[OLD]],
// CHECK: return %[[NEW]]
func.func @donated(%table: !m {sgrad.donate}, %rows: !k, %updates: !m) -> !m {
  %0 = sgrad.scatter_add %table, %rows, %updates : (!m, !k, !m) -> !m
  return %0 : !m
}

// CHECK-LABEL: @carried
// CHECK: linalg.copy ins(%arg0
// CHECK: scf.for
// CHECK-NOT: linalg.copy {{.*}}x64xf32>
// CHECK: sgrad_rt.overwrite
// CHECK-NOT: linalg.copy {{.*}}x64xf32>
// CHECK: return
func.func @carried(%table: !m, %rows: !k, %updates: !m, %n: index) -> !m {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %table) -> !m {
    %next = sgrad.scatter_add %t, %rows, %updates : (!m, !k, !m) -> !m
    scf.yield %next : !m
  }
  return %0 : !m
}

// exp(0) is not zero, so every row changes.
// CHECK-LABEL: @everywhere
// CHECK-NOT: sgrad_rt.overwrite
// CHECK: return
func.func @everywhere(%table: !m {sgrad.donate}, %rows: !k, %updates: !m) -> !m {
  %zeros = sgrad.zeros_like %table : (!m) -> !m
  %0 = sgrad.scatter_add %zeros, %rows, %updates : (!m, !k, !m) -> !m
  %1 = sgrad.exp %0 : (!m) -> !m
  %2 = sgrad.add %table, %1 : (!m, !m) -> !m
  return %2 : !m
}
