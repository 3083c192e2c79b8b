// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-fuse-cpu-kernels --canonicalize \
// RUN:   | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<8x6xf32, #CSR>
!x = tensor<4x8xf32>
!y = tensor<4x6xf32>

// CHECK-LABEL: @dense_times_sparse
// CHECK-NOT: linalg.generic
// CHECK: %[[Y:.*]] = sgrad_rt.spmm {{.*}}by_columns = true
// CHECK-NEXT: return %[[Y]]
func.func @dense_times_sparse(%x: !x, %a: !a) -> !y {
  %y = sgrad.matmul %x, %a : (!x, !a) -> !y
  return %y : !y
}
