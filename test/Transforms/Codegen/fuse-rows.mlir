// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-reuse-buffers \
// RUN:   --sgrad-generate-loops=fuse-rows | FileCheck %s

!x = tensor<?x64xf32>

// The maxima and the sums of 16 rows at a time are on the stack.
// CHECK-LABEL: @softmax
// CHECK: sgrad_rt.parallel
// CHECK-COUNT-2: memref.alloca() {{.*}} memref<16xf32>
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK: arith.divf
// CHECK-NOT: sgrad_rt.parallel
func.func @softmax(%x: !x) -> !x {
  %0 = sgrad.softmax %x : (!x) -> !x
  return %0 : !x
}

// A row of the result needs other rows' sums.
// CHECK-LABEL: @across
// CHECK-COUNT-2: sgrad_rt.parallel
func.func @across(%x: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %0 = sgrad.sum %x {dims = array<i64: 1>} : (tensor<64x64xf32>) -> tensor<64xf32>
  %1 = sgrad.add %x, %0 : (tensor<64x64xf32>, tensor<64xf32>) -> tensor<64x64xf32>
  return %1 : tensor<64x64xf32>
}

// CHECK-LABEL: @kept_dimension
// CHECK: sgrad_rt.parallel
// CHECK-NOT: sgrad_rt.parallel
func.func @kept_dimension(%x: !x) -> !x {
  %0 = sgrad.mean %x {dims = array<i64: 1>, keep_dims = true} : (!x) -> tensor<?x1xf32>
  %1 = sgrad.sub %x, %0 : (!x, tensor<?x1xf32>) -> !x
  return %1 : !x
}
