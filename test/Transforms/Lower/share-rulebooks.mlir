// RUN: sgrad-opt %examples/unet/model.mlir --sgrad-tensor-pipeline | FileCheck %s

// The U-Net has six submanifold layers on three levels. With the backward pass, it
// builds one submanifold rulebook a level, and one for each way down and up.

// CHECK-LABEL: func.func @step
// CHECK:     sgrad_rt.rulebook {{.*}} subm = true
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK:     sgrad_rt.rulebook {{.*}} subm = false
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK:     sgrad_rt.rulebook {{.*}} subm = true
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK:     sgrad_rt.rulebook {{.*}} subm = false
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK:     sgrad_rt.rulebook {{.*}} subm = true
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK:     sgrad_rt.sparse_conv_kernel_grad
// CHECK-NOT: = sgrad_rt.rulebook
// CHECK-LABEL: func.func @main
