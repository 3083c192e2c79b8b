// RUN: sgrad-opt %s --sgrad-simplify | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
#CSC = #sparse_tensor.encoding<{map = (i, j) -> (j: dense, i: compressed)}>
!csr = tensor<4x5xf32, #CSR>
!csc = tensor<4x5xf32, #CSC>

// CHECK-LABEL: @round_trips
// CHECK-NEXT: return %arg0, %arg0, %arg0, %arg0
func.func @round_trips(%a: !csr) -> (!csr, !csr, !csr, !csr) {
  %0 = sgrad.convert %a : (!csr) -> !csc
  %1 = sgrad.convert %0 : (!csc) -> !csr
  %2 = sgrad.transpose %a : (!csr) -> tensor<5x4xf32, #CSR>
  %3 = sgrad.transpose %2 : (tensor<5x4xf32, #CSR>) -> !csr
  %4 = sgrad.values %a : (!csr) -> tensor<?xf32>
  %5 = sgrad.with_values %a, %4 : (!csr, tensor<?xf32>) -> !csr
  %6 = sgrad.to_dense %a : (!csr) -> tensor<4x5xf32>
  %7 = sgrad.mask_as %6, %a : (tensor<4x5xf32>, !csr) -> !csr
  return %1, %3, %5, %7 : !csr, !csr, !csr, !csr
}

// This one would change the gradient at x's zeros.
// CHECK-LABEL: @through_sparse
// CHECK-NEXT: sgrad.to_sparse
func.func @through_sparse(%x: tensor<4x5xf32>) -> tensor<4x5xf32> {
  %0 = sgrad.to_sparse %x : (tensor<4x5xf32>) -> !csr
  %1 = sgrad.to_dense %0 : (!csr) -> tensor<4x5xf32>
  return %1 : tensor<4x5xf32>
}

// CHECK-LABEL: @growing_loop
// CHECK: scf.for {{.*}} -> (tensor<?xf32>)
func.func @growing_loop(%x: tensor<2xf32>, %n: index) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = tensor.cast %x : tensor<2xf32> to tensor<?xf32>
  %end = scf.for %i = %c0 to %n step %c1 iter_args(%v = %start) -> tensor<?xf32> {
    %twice = sgrad.concat %v, %v : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %twice : tensor<?xf32>
  }
  return %end : tensor<?xf32>
}
