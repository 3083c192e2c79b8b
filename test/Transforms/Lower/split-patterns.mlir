// RUN: sgrad-opt %s --sgrad-decompose --sgrad-split-patterns --sgrad-simplify | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#COO = #sparse_tensor.encoding<{map = (i, j) -> (i: compressed(nonunique), j: singleton)}>
!csr = tensor<4x4xf32, #CSR>
!coo = tensor<4x4xf32, #COO>

// A shared pattern costs no merge, and COO is the same pattern as CSR.
// CHECK-LABEL: @shared(%arg0: !sgrad.pattern, %arg1: tensor<?xf32>) -> (!sgrad.pattern, tensor<?xf32>)
// CHECK-NOT: sgrad_rt.{{unite|align}}
// CHECK: math.sqrt
// CHECK-NOT: sgrad_rt.{{unite|align}}
// CHECK: return %arg0,
func.func @shared(%a: !csr) -> !coo {
  %0 = sgrad.sqrt %a : (!csr) -> !csr
  %1 = sgrad.convert %0 : (!csr) -> !coo
  %2 = sgrad.add %1, %a : (!coo, !csr) -> !coo
  return %2 : !coo
}

// CHECK-LABEL: @carried
// CHECK: scf.for {{.*}} -> (!sgrad.pattern, tensor<?xf32>)
// CHECK: sgrad_rt.unite
func.func @carried(%a: !csr, %b: !csr, %n: index) -> !csr {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%v = %a) -> !csr {
    %1 = sgrad.add %v, %b : (!csr, !csr) -> !csr
    scf.yield %1 : !csr
  }
  return %0 : !csr
}
