// RUN: sgrad-opt %s --split-input-file --verify-diagnostics \
// RUN:   | sgrad-opt --split-input-file | FileCheck %s

!x = tensor<?x8xf32>
!s = tensor<?xf32>
!k = tensor<?xi64>
!w = tensor<8x8xf32>

// CHECK-LABEL: @every_side
// CHECK:      %[[S:.*]] = sgrad_rt.edges %arg5 by_edge
// CHECK-NEXT:   ins(%arg1 listed)
// CHECK-NEXT:   outs(sorted by %arg3 [%arg5])
// CHECK:      sgrad_rt.edges %arg5{{$}}
// CHECK-NEXT:   ins(%arg0 guarded at %arg2, %[[S]] sorted by %arg3, %arg4 shared)
// CHECK-NEXT:   outs(max at %arg3 [%arg6], sum shared, optional [%arg5], sum at %arg2 [%arg6])
func.func @every_side(%x: !x, %scores: !s, %source: !k, %target: !k, %w: !w,
                      %count: index, %n: index) -> (!x, !w, !x, !s) {
  %sorted = sgrad_rt.edges %count by_edge
      ins(%scores listed) outs(sorted by %target [%count]) : (!s, !k) -> !s {
  ^bb0(%score: !s):
    sgrad_rt.yield %score : !s
  }
  %r:4 = sgrad_rt.edges %count
      ins(%x guarded at %source, %sorted sorted by %target, %w shared)
      outs(max at %target [%n], sum shared, optional [%count], sum at %source [%n])
      : (!x, !s, !w, !k, !k, !k, !k) -> (!x, !w, !x, !s) {
  ^bb0(%row: !x, %score: !s, %weights: !w):
    %m = sgrad_rt.gemm %row, %weights : (!x, !w) -> !x
    %total = sgrad_rt.gemm %row, %m {transpose_lhs = true} : (!x, !x) -> !w
    sgrad_rt.yield %m, %total, %m, %score : !x, !w, !x, !s
  }
  return %r#0, %r#1, %r#2, %r#3 : !x, !w, !x, !s
}

// -----

!s = tensor<?xf32>
!k = tensor<?xi64>
func.func @sorted_rows_reach_the_caller(%x: !s, %target: !k, %count: index) -> !s {
  // expected-error @+1 {{has a sorted result, which 'func.return' would take for a listed one}}
  %y = sgrad_rt.edges %count ins(%x listed) outs(sorted by %target [%count]) : (!s, !k) -> !s {
  ^bb0(%row: !s):
    sgrad_rt.yield %row : !s
  }
  return %y : !s
}

// -----

!s = tensor<?xf32>
!k = tensor<?xi64>
func.func @sorted_by_the_other_end(%x: !s, %source: !k, %target: !k, %count: index) -> !s {
  %y = sgrad_rt.edges %count ins(%x listed) outs(sorted by %target [%count]) : (!s, !k) -> !s {
  ^bb0(%row: !s):
    sgrad_rt.yield %row : !s
  }
  // expected-error @+1 {{reads input 0 in another order than its rows are in}}
  %z = sgrad_rt.edges %count ins(%y sorted by %source) outs(listed [%count]) : (!s, !k) -> !s {
  ^bb0(%row: !s):
    sgrad_rt.yield %row : !s
  }
  return %z : !s
}

// -----

!s = tensor<?xf32>
!k = tensor<?xi64>
func.func @listed_rows_taken_for_sorted(%x: !s, %target: !k, %count: index) -> !s {
  // expected-error @+1 {{reads input 0 in another order than its rows are in}}
  %y = sgrad_rt.edges %count ins(%x sorted by %target) outs(listed [%count]) : (!s, !k) -> !s {
  ^bb0(%row: !s):
    sgrad_rt.yield %row : !s
  }
  return %y : !s
}

// -----

!x = tensor<?x?xf32>
func.func @one_edge_sees_another(%x: !x, %count: index) -> !x {
  %y = sgrad_rt.edges %count ins(%x listed) outs(listed [%count, %count]) : (!x) -> !x {
  ^bb0(%rows: !x):
    // expected-error @+1 {{does not work on each edge's row by itself}}
    %m = sgrad_rt.gemm %rows, %rows {transpose_rhs = true} : (!x, !x) -> !x
    sgrad_rt.yield %m : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>
func.func @a_total_is_read_too_soon(%x: !x, %count: index) -> !x {
  %y = sgrad_rt.edges %count ins(%x listed) outs(listed [%count]) : (!x) -> !x {
  ^bb0(%rows: !x):
    // expected-error @+1 {{combines all edges, so it can only be yielded}}
    %total = sgrad_rt.gemm %rows, %rows {transpose_lhs = true} : (!x, !x) -> !w
    %m = sgrad_rt.gemm %rows, %total : (!x, !w) -> !x
    sgrad_rt.yield %m : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
!w = tensor<8x8xf32>
func.func @a_tensor_without_a_side(%x: !x, %w: !w, %count: index) -> !x {
  // expected-error @+1 {{uses a tensor that is none of its inputs}}
  %y = sgrad_rt.edges %count ins(%x listed) outs(listed [%count]) : (!x) -> !x {
  ^bb0(%rows: !x):
    %m = sgrad_rt.gemm %rows, %w : (!x, !w) -> !x
    sgrad_rt.yield %m : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @rows_taken_for_a_total(%x: !x, %count: index) -> !x {
  // expected-error @+1 {{yields a value that does not fit result 0}}
  %y = sgrad_rt.edges %count ins(%x listed) outs(sum shared [%count]) : (!x) -> !x {
  ^bb0(%rows: !x):
    sgrad_rt.yield %rows : !x
  }
  return %y : !x
}

// -----

!x = tensor<?x8xf32>
func.func @a_size_is_missing(%x: !x, %count: index) -> !x {
  // expected-error @+1 {{each dynamic size of a result}}
  %y = sgrad_rt.edges %count ins(%x listed) outs(listed) : (!x) -> !x {
  ^bb0(%rows: !x):
    sgrad_rt.yield %rows : !x
  }
  return %y : !x
}
