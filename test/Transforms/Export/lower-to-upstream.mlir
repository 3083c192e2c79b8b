// RUN: sgrad-opt %s --sgrad-lower-to-upstream | FileCheck %s --implicit-check-not=sgrad

// CHECK-LABEL: func.func @product(
// CHECK: linalg.matmul
func.func @product(%x: tensor<2x3xf32> {sgrad.name = "x"}, %w: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %y = sgrad.matmul %x, %w : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// A recursive function is lowered once as it is called, and once for its own calls.
// CHECK-LABEL: func.func @power(
// CHECK: call @[[INNER:power_[0-9]+]](
// CHECK: func.func private @[[INNER]](
// CHECK: call @[[INNER]](
func.func @power(%x: tensor<2xf32>, %again: i1) -> tensor<2xf32> {
  %no = arith.constant false
  %y = sgrad.square %x : (tensor<2xf32>) -> tensor<2xf32>
  %z = scf.if %again -> tensor<2xf32> {
    %r = func.call @power(%y, %no) : (tensor<2xf32>, i1) -> tensor<2xf32>
    scf.yield %r : tensor<2xf32>
  } else {
    scf.yield %y : tensor<2xf32>
  }
  return %z : tensor<2xf32>
}

func.func private @sine(%x: f32) -> f32 {
  %y = math.sin %x : f32
  return %y : f32
}

// A function that only asks for a gradient may hold any other op.
// CHECK: math.cos
// CHECK-LABEL: func.func @driver(
// CHECK: %[[R:.*]]:2 = call @sine_grad(
// CHECK: vector.print %[[R]]#1
func.func @driver(%x: f32) {
  %y, %slope = sgrad.value_and_grad @sine(%x) {wrt = array<i64: 0>} : (f32) -> (f32, f32)
  vector.print %slope : f32
  return
}
