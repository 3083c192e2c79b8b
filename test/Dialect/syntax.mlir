// RUN: sgrad-opt %s | sgrad-opt | FileCheck %s
// RUN: sgrad-opt %s --mlir-print-op-generic | sgrad-opt | FileCheck %s

// Defaults are left out, and an attribute of another dialect is kept.
// CHECK-LABEL: @attributes
// CHECK: sgrad.addmm %{{.*}} {beta = 2.000000e+00 : f64} :
// CHECK: sgrad.l1_loss %{{.*}} {host.tag, reduction = #sgrad.reduction<sum>} :
func.func @attributes(%a: tensor<4x4xf32>) {
  %0 = sgrad.addmm %a, %a, %a {alpha = 1.0, beta = 2.0}
      : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
  %1 = sgrad.l1_loss %a, %a {reduction = #sgrad.reduction<sum>, host.tag}
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<f32>
  return
}

// CHECK-LABEL: @cotangents
// CHECK-COUNT-2: sgrad.vjp @cotangents(%arg0, %arg0) {wrt = array<i64: 0>}
func.func @cotangents(%x: f32) -> f32 {
  %inside:2 = sgrad.vjp @cotangents(%x, %x) {wrt = array<i64: 0>} : (f32, f32) -> (f32, f32)
  %after:2 = sgrad.vjp @cotangents(%x), %x {wrt = array<i64: 0>} : (f32, f32) -> (f32, f32)
  return %x : f32
}
