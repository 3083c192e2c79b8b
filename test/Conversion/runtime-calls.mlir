// RUN: sgrad-opt %s --sgrad-convert-to-llvm | FileCheck %s

!m = memref<?x8xf32>

// The attributes follow in the record's order, and an absent one has its default:
// transposed, alpha, beta, relu, negative_slope, by_columns.
// CHECK-LABEL: llvm.func @attributes(
// CHECK-SAME:    %[[CONTEXT:[^:]*]]: !llvm.ptr
// CHECK:      %[[DESCRIPTORS:.*]] = llvm.alloca
// CHECK:      %[[COUNT:.*]] = llvm.mlir.constant(3 : i64)
// CHECK-NEXT: %[[TRANSPOSED:.*]] = llvm.mlir.constant(1 : i64)
// CHECK-NEXT: %[[ALPHA:.*]] = llvm.mlir.constant(2.0{{.*}} : f64)
// CHECK-NEXT: %[[BETA:.*]] = llvm.mlir.constant(1.0{{.*}} : f64)
// CHECK-NEXT: %[[RELU:.*]] = llvm.mlir.constant(0 : i64)
// CHECK-NEXT: %[[SLOPE:.*]] = llvm.mlir.constant(5.0{{.*}} : f64)
// CHECK-NEXT: %[[BY_COLUMNS:.*]] = llvm.mlir.constant(0 : i64)
// The source location goes into the context, for errors.
// CHECK-NEXT: %[[SITE:.*]] = llvm.mlir.addressof
// CHECK-NEXT: llvm.store %[[SITE]], %[[CONTEXT]]
// CHECK-NEXT: llvm.call @sgrad_rt_spmm(%[[CONTEXT]], %[[DESCRIPTORS]], %[[COUNT]], %[[TRANSPOSED]], %[[ALPHA]], %[[BETA]], %[[RELU]], %[[SLOPE]], %[[BY_COLUMNS]])
func.func @attributes(%a: !sgrad.pattern, %v: memref<?xf32>, %x: !m) -> !m {
  %y = sgrad_rt.spmm %a, %v, %x {alpha = 2.0, negative_slope = 5.0, transposed = true}
      : (!sgrad.pattern, memref<?xf32>, !m) -> !m
  return %y : !m
}

// A descriptor has 120 bytes. A handle is at its start, and a scalar at byte 24.
// CHECK-LABEL: llvm.func @scalar_result(
// CHECK-SAME:    %[[PATTERN:[^:]*]]: !llvm.ptr) -> i64
// CHECK:      %[[BYTES:.*]] = llvm.mlir.constant(240 : i64)
// CHECK-NEXT: %[[DESCRIPTORS:.*]] = llvm.alloca %[[BYTES]]
// CHECK:      llvm.store %{{.*}}, %[[DESCRIPTORS]] : !llvm.ptr, !llvm.ptr
// CHECK:      llvm.call @sgrad_rt_level_size(
// CHECK-NEXT: %[[FIELD:.*]] = llvm.getelementptr %[[DESCRIPTORS]][144]
// CHECK-NEXT: %[[SIZE:.*]] = llvm.load %[[FIELD]]
// CHECK:      llvm.return %[[SIZE]]
func.func @scalar_result(%a: !sgrad.pattern) -> index {
  %n = sgrad_rt.level_size %a {level = 1} : (!sgrad.pattern) -> index
  return %n : index
}

// The result's descriptor says what to allocate: f64 (6) in the low half, and rank 2.
// CHECK-LABEL: llvm.func @allocation(
// CHECK:      %[[TYPE:.*]] = llvm.mlir.constant(8589934598 : i64)
// CHECK-NEXT: %[[FIELD:.*]] = llvm.getelementptr %{{.*}}[256]
// CHECK-NEXT: llvm.store %[[TYPE]], %[[FIELD]]
// CHECK:      llvm.call @sgrad_rt_allocate(
// CHECK:      llvm.call @sgrad_rt_release(
func.func @allocation(%n: index) {
  %x = memref.alloc(%n) : memref<?x3xf64>
  sgrad_rt.release %x : memref<?x3xf64>
  return
}
