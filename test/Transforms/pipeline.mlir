// RUN: sgrad-opt %s --sgrad-pipeline | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>

// CHECK-DAG: llvm.mlir.global {{.*}}pipeline.mlir:[[#@LINE+9]]:8\00"
// CHECK-DAG: llvm.func @sgrad_rt_spmm(!llvm.ptr, !llvm.ptr, i64, i64, f64, f64, i64, f64, i64)
// CHECK-LABEL: llvm.func @sgrad.entry.main(%arg0: !llvm.ptr)
// CHECK: llvm.call @sgrad_rt_arguments
// CHECK: llvm.call @sgrad.body.main
// CHECK: llvm.call @sgrad_rt_results
// CHECK: llvm.call @sgrad_rt_spmm
// CHECK: llvm.call @sgrad_rt_launch
func.func @main(%a: tensor<4x4xf32, #CSR>, %x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %0 = sgrad.matmul %a, %x : (tensor<4x4xf32, #CSR>, tensor<4x2xf32>) -> tensor<4x2xf32>
  %1 = sgrad.tanh %0 : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return %1 : tensor<4x2xf32>
}
