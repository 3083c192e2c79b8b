// RUN: sgrad-opt %s --sgrad-insert-checks | FileCheck %s

// CHECK-LABEL: @extract
// CHECK: sgrad_rt.check {{.*}}"'tensor.extract' op index {} is outside [0, 4)"
// CHECK: tensor.extract
func.func @extract(%x: tensor<4xf32>, %i: index) -> f32 {
  %0 = tensor.extract %x[%i] : tensor<4xf32>
  return %0 : f32
}

// CHECK-LABEL: @proved
// CHECK-NOT: sgrad_rt.check
// CHECK: return
func.func @proved(%x: tensor<4xf32>) -> tensor<2xf32> {
  %0 = arith.addf %x, %x : tensor<4xf32>
  %1 = tensor.extract_slice %0[1] [2] [2] : tensor<4xf32> to tensor<2xf32>
  return %1 : tensor<2xf32>
}

// A kernel cannot fail, so it passes the fault out.
// CHECK-LABEL: @in_a_kernel
// CHECK: %[[R:.*]]:2 = linalg.generic
// CHECK: sgrad_rt.check_range %[[R]]#1, {{.*}}"'arith.divsi' op cannot divide by {}"
func.func @in_a_kernel(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %0 = arith.divsi %a, %b : tensor<4xi32>
  return %0 : tensor<4xi32>
}
