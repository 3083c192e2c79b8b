// RUN: sgrad-opt %s --sgrad-convert-to-llvm | FileCheck %s

func.func private @kernel(%begin: index, %end: index, %x: f32) attributes {sgrad_rt.kernel} {
  return
}

// The call takes an `SgradLaunch` of 56 bytes, which the kernel's arguments follow.
// CHECK-LABEL: llvm.func @f(
// CHECK-SAME:    %[[CONTEXT:[^:]*]]: !llvm.ptr, %[[TASKS:[^:]*]]: i64, %[[WORK:[^:]*]]: i64, %[[X:[^:]*]]: f32
// CHECK:      %[[LAUNCH:.*]] = llvm.alloca
// CHECK:      %[[SLOTS:.*]] = llvm.getelementptr %[[LAUNCH]][56]
// CHECK-NEXT: llvm.store %[[X]], %[[SLOTS]]
// CHECK:      %[[ADDRESS:.*]] = llvm.mlir.addressof @kernel.run
// CHECK-NEXT: llvm.store %[[ADDRESS]], %[[LAUNCH]]
// CHECK:      llvm.getelementptr %[[LAUNCH]][24]
// CHECK-NEXT: llvm.store %[[TASKS]]
// CHECK-NEXT: llvm.getelementptr %[[LAUNCH]][32]
// CHECK-NEXT: llvm.store %[[WORK]]
// CHECK:      llvm.call @sgrad_rt_launch(%[[CONTEXT]], %[[LAUNCH]])
func.func @f(%tasks: index, %work: index, %x: f32) {
  sgrad_rt.launch @kernel(%x) tasks %tasks work %work : f32
  return
}
