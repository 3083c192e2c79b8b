// RUN: sgrad-opt %s --sgrad-tensor-pipeline | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: sgrad-opt %s --sgrad-tensor-pipeline=cuda | FileCheck %s --check-prefixes=CHECK,CUDA

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<8x8xf16, #CSR>
!x = tensor<8x8xf16>

// CHECK-LABEL: @sparse
// CHECK-NOT: f32
// CHECK: sgrad_rt.spmm
// CHECK-NOT: f32
// CHECK: return
func.func @sparse(%a: !a, %x: !x) -> !x {
  %0 = sgrad.matmul %a, %x : (!a, !x) -> !x
  return %0 : !x
}

// CHECK-LABEL: @dense
// CPU: sgrad_rt.gemm {{.*}} -> tensor<8x8xf32>
// CUDA: sgrad_rt.gemm %arg0, %arg0 {{.*}} -> tensor<8x8xf16>
func.func @dense(%x: !x) -> !x {
  %0 = sgrad.matmul %x, %x : (!x, !x) -> !x
  return %0 : !x
}
