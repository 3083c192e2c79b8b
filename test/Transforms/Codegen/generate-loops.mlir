// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-generate-loops | FileCheck %s
// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-generate-loops=cuda \
// RUN:   | FileCheck %s --check-prefix=CUDA
// RUN: sgrad-opt %s --sgrad-tensor-pipeline --sgrad-bufferize --sgrad-generate-loops --sgrad-outline-kernels \
// RUN:   | FileCheck %s --check-prefix=OUTLINE

// Contiguous dimensions become one loop, so that a narrow one still vectorises.
// CHECK-LABEL: @collapsed
// CHECK: sgrad_rt.parallel %c700
// CHECK-COUNT-1: scf.for
// CHECK-NOT: scf.for
// CHECK: math.exp
// OUTLINE-LABEL: @collapsed
// OUTLINE: sgrad_rt.launch @kernel0(
// OUTLINE-NEXT: memref.alloc
// OUTLINE: sgrad_rt.launch @kernel0(
func.func @collapsed(%x: tensor<100x7xf32>, %y: tensor<700xf32>) -> (tensor<100x7xf32>, tensor<700xf32>) {
  %0 = sgrad.exp %x : (tensor<100x7xf32>) -> tensor<100x7xf32>
  %1 = sgrad.exp %y : (tensor<700xf32>) -> tensor<700xf32>
  return %0, %1 : tensor<100x7xf32>, tensor<700xf32>
}

// CHECK-LABEL: @staged
// CHECK: memref.alloc() : memref<64xf64>
// CHECK: arith.addf {{.*}} fastmath<reassoc> : f64
// CUDA-LABEL: @staged
// CUDA: memref.alloc() : memref<1x2048xf64>
// CUDA: sgrad_rt.parallel %c65536
// CUDA-COUNT-5: sgrad_rt.exchange
// CUDA: sgrad_rt.parallel %c32
func.func @staged(%x: tensor<10000000xf32>) -> tensor<f32> {
  %0 = sgrad.sum %x : (tensor<10000000xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
