// RUN: sgrad-opt %s --sgrad-convert-to-llvm | FileCheck %s --check-prefix=CPU
// RUN: sgrad-opt %s --sgrad-convert-to-llvm=cuda | FileCheck %s --check-prefix=CUDA

// Host code reaches a GPU's memory only through the runtime.
// CPU-NOT: sgrad_rt_
// CPU:     llvm.load
// CPU-NOT: sgrad_rt_
// CUDA:    llvm.call @sgrad_rt_load(
// CUDA:    llvm.call @sgrad_rt_store(
func.func @f(%from: memref<?xf32>, %to: memref<?xf32>, %i: index) {
  %x = memref.load %from[%i] : memref<?xf32>
  memref.store %x, %to[%i] : memref<?xf32>
  return
}
