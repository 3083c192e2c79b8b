// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-reuse-buffers | FileCheck %s

!x = tensor<8x8xf32>

// CHECK-LABEL: @in_place
// CHECK: %[[Y:.*]] = sgrad_rt.gemm
// CHECK-NEXT: linalg.generic {{.*}} ins(%[[Y]] : {{.*}}) outs(%[[Y]] :
func.func @in_place(%x: !x) -> !x {
  %0 = sgrad.matmul %x, %x : (!x, !x) -> !x
  %1 = sgrad.elu %0 : (!x) -> !x
  return %1 : !x
}

// CHECK-LABEL: @still_needed
// CHECK: memref.alloc
func.func @still_needed(%x: !x) -> (!x, !x) {
  %0 = sgrad.matmul %x, %x : (!x, !x) -> !x
  %1 = sgrad.elu %0 : (!x) -> !x
  return %0, %1 : !x, !x
}

// CHECK-LABEL: @arguments_are_read_only
// CHECK: %[[COPY:.*]] = memref.alloc
// CHECK: memref.store %arg1, %[[COPY]]
func.func @arguments_are_read_only(%x: !x, %value: f32, %i: index) -> !x {
  %0 = tensor.insert %value into %x[%i, %i] : !x
  return %0 : !x
}
