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

// CHECK-LABEL: @adds_to_a_slice
// CHECK: %[[SLICE:.*]] = memref.subview
// CHECK: linalg.generic {{.*}} ins(%[[SLICE]], {{.*}}) outs(%[[SLICE]] :
// CHECK-NOT: linalg.copy
// CHECK: return
func.func @adds_to_a_slice(%x: !x, %y: tensor<2x8xf32>, %i: index) -> !x {
  %0 = sgrad.matmul %x, %x : (!x, !x) -> !x
  %1 = sgrad.matmul %y, %x : (tensor<2x8xf32>, !x) -> tensor<2x8xf32>
  %old = tensor.extract_slice %0[%i, 0][2, 8][1, 1] : !x to tensor<2x8xf32>
  %new = sgrad.add %old, %1 : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = tensor.insert_slice %new into %0[%i, 0][2, 8][1, 1] : tensor<2x8xf32> into !x
  return %2 : !x
}

// CHECK-LABEL: @adds_an_overlapping_slice
// CHECK: linalg.copy
func.func @adds_an_overlapping_slice(%x: !x, %i: index, %j: index) -> !x {
  %0 = sgrad.matmul %x, %x : (!x, !x) -> !x
  %old = tensor.extract_slice %0[%i, 0][2, 8][1, 1] : !x to tensor<2x8xf32>
  %other = tensor.extract_slice %0[%j, 0][2, 8][1, 1] : !x to tensor<2x8xf32>
  %new = sgrad.add %old, %other : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %1 = tensor.insert_slice %new into %0[%i, 0][2, 8][1, 1] : tensor<2x8xf32> into !x
  return %1 : !x
}
