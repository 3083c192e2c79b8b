// RUN: sgrad-opt %s --sgrad-convert-to-llvm | FileCheck %s

// A list is passed as its length and its elements, and a string with a terminator.
// CHECK-DAG: @[[ORDER:.*]](dense<[3, 2, 0, 1]> : tensor<4xi64>)
// CHECK-DAG: @[[MESSAGE:.*]]("{} is odd\00")
// CHECK:     %[[LIST:.*]] = llvm.mlir.addressof @[[ORDER]]
// CHECK:     llvm.call @sgrad_rt_permute({{.*}}, %[[LIST]])
// CHECK:     %[[TEXT:.*]] = llvm.mlir.addressof @[[MESSAGE]]
// CHECK:     llvm.call @sgrad_rt_check({{.*}}, %[[TEXT]])
func.func @f(%a: !sgrad.pattern, %holds: i1, %n: index) -> !sgrad.pattern {
  %b, %rows = sgrad_rt.permute %a {order = array<i64: 2, 0, 1>}
      : (!sgrad.pattern) -> (!sgrad.pattern, memref<?xi64>)
  sgrad_rt.check %holds, %n {message = "{} is odd"} : (i1, index) -> ()
  return %b : !sgrad.pattern
}
