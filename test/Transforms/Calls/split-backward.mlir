// RUN: sgrad-opt %s --sgrad-split-patterns --sgrad-split-backward | FileCheck %s

!v = tensor<?xf32>

// The view is made again from the argument, and the tape crosses in a box.
// CHECK-LABEL: @f_forward(%arg0: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<1xi1>)
// CHECK:       %[[Y:.*]] = math.exp
// CHECK:       %[[BOX:.*]] = sgrad_rt.box
// CHECK:       return %[[Y]], %arg0, %[[BOX]]
// CHECK-LABEL: @f_backward(%arg0: tensor<?xf32>, %arg1: tensor<1xi1>, %arg2: tensor<?xf32>)
// CHECK:       sgrad_rt.unbox %arg1
// CHECK:       sgrad_rt.view %arg0
// CHECK-NOT:   math.exp
func.func @f_forward(%x: !v, %dy: !v) -> (!v, !v, !v) {
  %c4 = arith.constant 4 : index
  %view = sgrad_rt.view %x, %c4 : (!v, index) -> tensor<4xf32>
  %y = math.exp %x : !v
  %empty = sgrad_rt.empty_tape : !sgrad.tape
  %tape = sgrad_rt.push %empty, %y : (!sgrad.tape, !v) -> !sgrad.tape
  sgrad_rt.suspend %y {backward = "f_backward", num_arguments = 1, num_outputs = 1} : !v
  %rest, %saved = sgrad_rt.pop %tape : (!sgrad.tape) -> (!sgrad.tape, !v)
  %dx = arith.mulf %dy, %saved : !v
  %other = tensor.cast %view : tensor<4xf32> to !v
  return %y, %dx, %other : !v, !v, !v
}
