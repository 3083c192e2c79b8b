// RUN: sgrad-opt %s --sgrad-tensor-pipeline=cuda | FileCheck %s
// RUN: sgrad-opt %s --sgrad-tensor-pipeline | FileCheck %s --check-prefix=CPU

!x = tensor<?x8xf32>
!k = tensor<?xi64>

// The sort runs only for a graph that is new, and the labels are no part of its key.
// CHECK-LABEL: @layer
// CHECK-SAME:  %[[SOURCE:arg1]]: tensor<?xi64>, %[[TARGET:arg2]]: tensor<?xi64>, %[[LABELS:arg3]]
// CHECK:       sgrad_rt.recall
// CHECK-NOT:   %[[LABELS]]
// CHECK-SAME:  {id =
// CHECK:       } else {
// CHECK:         sgrad_rt.group %[[TARGET]]
// CHECK:         sgrad_rt.keep
// CHECK:       sgrad_rt.pop
// CHECK-NOT:   sgrad_rt.{{group|recall}}
// CHECK:       sgrad_rt.check_range %[[LABELS]]
// CPU-LABEL:   @layer
// CPU:         sgrad_rt.graph
// CPU:         sgrad_rt.keep
// CPU:         sgrad_rt.spmm
func.func @layer(%x: !x, %source: !k {sgrad.keep}, %target: !k {sgrad.keep},
                 %labels: !k {sgrad.keep}) -> !x {
  %m = sgrad.gather %x, %source : (!x, !k) -> !x
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !x) -> !x
  %picked = sgrad.gather %y, %labels : (!x, !k) -> !x
  return %picked : !x
}

// So it does for a layer that takes its edges a block at a time.
// CHECK-LABEL: @product
// CHECK:       sgrad_rt.recall
// CHECK:         sgrad_rt.group
// CHECK:         sgrad_rt.keep
// CHECK-NOT:   sgrad_rt.group
// CHECK:       sgrad_rt.gemm
// CHECK-NOT:   sgrad_rt.group
func.func @product(%x: !x, %source: !k {sgrad.keep}, %target: !k {sgrad.keep},
                   %w: tensor<8x16xf32>, %base: tensor<?x16xf32>) -> tensor<?x16xf32> {
  %from = sgrad.gather %x, %source : (!x, !k) -> !x
  %to = sgrad.gather %x, %target : (!x, !k) -> !x
  %both = sgrad.mul %from, %to : (!x, !x) -> !x
  %m = sgrad.matmul %both, %w : (!x, tensor<8x16xf32>) -> tensor<?x16xf32>
  %y = sgrad.scatter_add %base, %target, %m
      : (tensor<?x16xf32>, !k, tensor<?x16xf32>) -> tensor<?x16xf32>
  return %y : tensor<?x16xf32>
}
