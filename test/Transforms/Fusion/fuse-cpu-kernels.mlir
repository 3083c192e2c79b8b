// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-fuse-cpu-kernels --canonicalize \
// RUN:   | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<8x6xf32, #CSR>
!x = tensor<4x8xf32>
!w = tensor<8x6xf32>
!y = tensor<4x6xf32>

// CHECK-LABEL: @dense_times_sparse
// CHECK-NOT: linalg.generic
// CHECK: %[[Y:.*]] = sgrad_rt.spmm {{.*}}by_columns = true
// CHECK-NEXT: return %[[Y]]
func.func @dense_times_sparse(%x: !x, %a: !a) -> !y {
  %y = sgrad.matmul %x, %a : (!x, !a) -> !y
  return %y : !y
}

// CHECK-LABEL: @linear
// CHECK-NOT: linalg.generic
// CHECK: %[[Y:.*]] = sgrad_rt.linear %arg0, %arg1, %arg2 {{.*}}relu = true
// CHECK-NEXT: return %[[Y]]
func.func @linear(%x: !x, %w: !w, %bias: tensor<6xf32>) -> !y {
  %0 = sgrad.matmul %x, %w : (!x, !w) -> !y
  %1 = sgrad.add %0, %bias : (!y, tensor<6xf32>) -> !y
  %2 = sgrad.relu %1 : (!y) -> !y
  return %2 : !y
}

// A product that is also needed without its bias stays whole.
// CHECK-LABEL: @shared
// CHECK-NOT: sgrad_rt.linear
// CHECK: sgrad_rt.gemm
// CHECK-NOT: sgrad_rt.linear
func.func @shared(%x: !x, %w: !w, %bias: tensor<6xf32>) -> (!y, !y) {
  %0 = sgrad.matmul %x, %w : (!x, !w) -> !y
  %1 = sgrad.add %0, %bias : (!y, tensor<6xf32>) -> !y
  return %0, %1 : !y, !y
}
