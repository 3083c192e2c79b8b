// RUN: sgrad-opt %s --sgrad-check-finite | FileCheck %s

// CHECK: %[[Y:.*]] = sgrad.log
// CHECK: sgrad_rt.check_range %[[Y]], {{.*}}"'sgrad.log' op gives {}, which is not finite"
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = sgrad.log %x : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
