// RUN: sgrad-opt %s --sgrad-tensor-pipeline=cuda --sgrad-bufferize \
// RUN:   --sgrad-generate-loops="cuda fuse-rows" | FileCheck %s

// The host tests an argument's alignment. The loop stays for one that has none.
// CHECK-LABEL: @broadcast
// CHECK: memref.extract_aligned_pointer_as_index
// CHECK: sgrad_rt.parallel %c20
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: memref.load
// CHECK-NOT: memref.load
// CHECK: vector.store
// CHECK: else
// CHECK: scf.for
func.func @broadcast(%x: tensor<10x8xf32>, %column: tensor<10x1xf32>) -> tensor<10x8xf32> {
  %y = sgrad.mul %x, %column : (tensor<10x8xf32>, tensor<10x1xf32>) -> tensor<10x8xf32>
  return %y : tensor<10x8xf32>
}

// A pack never runs on into the next row.
// CHECK-LABEL: @narrower
// CHECK: sgrad_rt.parallel %c30
// CHECK: vector.load {{.*}} vector<2xf32>
func.func @narrower(%x: tensor<10x6xf32>, %row: tensor<6xf32>) -> tensor<10x6xf32> {
  %y = sgrad.mul %x, %row : (tensor<10x6xf32>, tensor<6xf32>) -> tensor<10x6xf32>
  return %y : tensor<10x6xf32>
}

// Its rows start one element into a vector.
// CHECK-LABEL: @shifted
// CHECK-NOT: vector.load
// CHECK: return
func.func @shifted(%x: tensor<10x12xf32>) -> tensor<10x8xf32> {
  %part = tensor.extract_slice %x[0, 1] [10, 8] [1, 1] : tensor<10x12xf32> to tensor<10x8xf32>
  %y = sgrad.neg %part : (tensor<10x8xf32>) -> tensor<10x8xf32>
  return %y : tensor<10x8xf32>
}

// Eight lanes take each row through the maximum, the sum and the quotient.
// CHECK-LABEL: @rows
// CHECK: sgrad_rt.parallel %c800
// CHECK: sgrad_rt.barrier %c8
// CHECK: math.exp
// CHECK: sgrad_rt.barrier %c8
// CHECK: arith.divf
// CHECK-NOT: sgrad_rt.parallel
func.func @rows(%x: tensor<100x64xf32>) -> tensor<100x64xf32> {
  %y = sgrad.softmax %x : (tensor<100x64xf32>) -> tensor<100x64xf32>
  return %y : tensor<100x64xf32>
}
