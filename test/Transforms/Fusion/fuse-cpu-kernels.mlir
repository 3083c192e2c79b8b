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

!h = tensor<8x8xbf16>
func.func private @layer(%bias: !h, %x: !h, %w: !h) -> !h {
  %y = sgrad.addmm %bias, %x, %w : (!h, !h, !h) -> !h
  return %y : !h
}

// A layer and both of its gradients multiply bf16.
// CHECK-LABEL: @halves(
// CHECK-COUNT-3: sgrad_rt.gemm {{.*}} : (tensor<8x8xbf16>, tensor<8x8xbf16>)
func.func @halves(%bias: !h, %x: !h, %w: !h, %dy: !h) -> (!h, !h, !h) {
  %y, %dx, %dw = sgrad.vjp @layer(%bias, %x, %w), %dy {wrt = array<i64: 1, 2>}
      : (!h, !h, !h, !h) -> (!h, !h, !h)
  return %y, %dx, %dw : !h, !h, !h
}
