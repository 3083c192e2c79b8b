// RUN: sgrad-opt %s --sgrad-tensor-pipeline=cuda --sgrad-bufferize --sgrad-reuse-buffers \
// RUN:   --sgrad-generate-loops="cuda fuse-rows" --sgrad-merge-launches \
// RUN:   | FileCheck %s --implicit-check-not=sgrad_rt.parallel

// CHECK-LABEL: @independent
// CHECK: sgrad_rt.parallel %c34
// CHECK: math.exp
// CHECK: math.log
func.func @independent(%x: tensor<40xf32>, %y: tensor<7xf32>) -> (tensor<40xf32>, tensor<7xf32>) {
  %0 = sgrad.exp %x : (tensor<40xf32>) -> tensor<40xf32>
  %1 = sgrad.log %y : (tensor<7xf32>) -> tensor<7xf32>
  return %0, %1 : tensor<40xf32>, tensor<7xf32>
}

// The root runs where the sum ends, but the product needs all of the sums.
// CHECK-LABEL: @epilogue
// CHECK: sgrad_rt.parallel
// CHECK: sgrad_rt.exchange
// CHECK: math.sqrt
// CHECK: sgrad_rt.parallel %c1000
// CHECK: arith.mulf
func.func @epilogue(%x: tensor<100x40xf32>) -> (tensor<40xf32>, tensor<100x40xf32>) {
  %0 = sgrad.sum %x {dims = array<i64: 0>} : (tensor<100x40xf32>) -> tensor<40xf32>
  %1 = sgrad.sqrt %0 : (tensor<40xf32>) -> tensor<40xf32>
  %2 = sgrad.mul %x, %1 : (tensor<100x40xf32>, tensor<40xf32>) -> tensor<100x40xf32>
  return %1, %2 : tensor<40xf32>, tensor<100x40xf32>
}

// CHECK-LABEL: @reads_another_total
// CHECK-COUNT-2: sgrad_rt.parallel
func.func @reads_another_total(%x: tensor<4x4x100xf32>) -> tensor<4x4xf32> {
  %0 = sgrad.sum %x {dims = array<i64: 2>} : (tensor<4x4x100xf32>) -> tensor<4x4xf32>
  %1 = sgrad.transpose %0 : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = sgrad.sub %0, %1 : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %2 : tensor<4x4xf32>
}
