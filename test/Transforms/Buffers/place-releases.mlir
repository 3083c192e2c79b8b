// RUN: sgrad-opt %s --sgrad-place-releases | FileCheck %s

!m = memref<4x4xf32>

// An argument is borrowed, so the loop takes a reference to it. Each iteration
// gives up the one it carries, and hands its product on.
// CHECK-LABEL: @loop
// CHECK:      sgrad_rt.retain %arg0
// CHECK-NEXT: %[[END:.*]] = scf.for {{.*}} iter_args(%[[V:.*]] = %arg0)
// CHECK-NEXT:   %[[NEXT:.*]] = sgrad_rt.gemm %[[V]], %arg0
// CHECK-NEXT:   sgrad_rt.release %[[V]]
// CHECK-NEXT:   scf.yield %[[NEXT]]
// CHECK-NEXT: }
// CHECK-NEXT: sgrad_rt.retain %[[END]]
// CHECK-NEXT: return %[[END]], %[[END]]
func.func @loop(%x: !m, %n: index) -> (!m, !m) {
  %end = scf.for %i = %n to %n step %n iter_args(%v = %x) -> !m {
    %next = sgrad_rt.gemm %v, %x : (!m, !m) -> !m
    scf.yield %next : !m
  }
  return %end, %end : !m, !m
}

// CHECK-LABEL: @view
// CHECK:      %[[WHOLE:.*]] = memref.alloc
// CHECK:      memref.load
// CHECK-NEXT: sgrad_rt.release %[[WHOLE]]
func.func @view(%i: index) -> f32 {
  %whole = memref.alloc() : !m
  %flat = memref.collapse_shape %whole [[0, 1]] : !m into memref<16xf32>
  %element = memref.load %flat[%i] : memref<16xf32>
  return %element : f32
}
