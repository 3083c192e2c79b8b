// RUN: sgrad-opt %s --sgrad-autodiff --split-input-file --verify-diagnostics | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<4x4xf32, #CSR>
!x = tensor<4x2xf32>

func.func private @layer(%bias: tensor<2xf32>, %a: !a, %x: !x) -> tensor<f32> {
  %0 = sgrad.addmm %bias, %a, %x : (tensor<2xf32>, !a, !x) -> !x
  %1 = sgrad.relu %0 : (!x) -> !x
  %2 = sgrad.matmul %a, %1 : (!a, !x) -> !x
  %3 = sgrad.sum %2 : (!x) -> tensor<f32>
  return %3 : tensor<f32>
}

// Only the wanted gradients; relu saves its result; a's two uses are summed.
// CHECK-LABEL: func.func private @layer_grad
// CHECK: %[[H:.*]] = sgrad.relu
// CHECK: %[[G:.*]] = sgrad.sum_grad
// CHECK: %[[M:.*]]:2 = sgrad.matmul_grad %[[G]], %arg1, %[[H]] {wrt = array<i64: 0, 1>}
// CHECK: %[[R:.*]] = sgrad.relu_grad %[[M]]#1, %[[H]] :
// CHECK: %[[A:.*]]:2 = sgrad.addmm_grad %[[R]], %arg0, %arg1, %arg2 {wrt = array<i64: 0, 1>}
// CHECK: %[[SUM:.*]] = sgrad.add %[[M]]#0, %[[A]]#1
// CHECK: return %{{.*}}, %[[A]]#0, %[[SUM]]
// CHECK-LABEL: func.func @main
// CHECK: call @layer_grad
func.func @main(%bias: tensor<2xf32>, %a: !a, %x: !x) -> (tensor<2xf32>, !a) {
  %r:3 = sgrad.value_and_grad @layer(%bias, %a, %x) {wrt = array<i64: 0, 1>}
      : (tensor<2xf32>, !a, !x) -> (tensor<f32>, tensor<2xf32>, !a)
  return %r#1, %r#2 : tensor<2xf32>, !a
}

// -----

!x = tensor<4xf32>

func.func private @loops(%x: !x, %n: index) -> !x {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%v = %x) -> !x {
    %s = sgrad.sin %v : (!x) -> !x
    %t = sgrad.tanh %s : (!x) -> !x
    scf.yield %t : !x
  }
  %1 = scf.for %i = %c0 to %n step %c1 iter_args(%v = %0) -> !x {
    %s = sgrad.sin %v : (!x) -> !x
    %t = sgrad.tanh %s : (!x) -> !x
    sgrad.print %t : (!x) -> ()
    scf.yield %t : !x
  } {sgrad.checkpoint}
  return %1 : !x
}

// A loop saves what its rules need, or with a checkpoint only what it carries.
// CHECK-LABEL: func.func private @loops_pullback
// CHECK: sgrad_rt.push {{.*}} -> !sgrad.tape<tensor<4xf32>, tensor<4xf32>>
// CHECK: sgrad.print
// CHECK: sgrad_rt.push {{.*}} -> !sgrad.tape<tensor<4xf32>>
// CHECK: sgrad_rt.pop
// CHECK-NEXT: sgrad.sin
// CHECK-NEXT: sgrad.tanh
// CHECK-NEXT: sgrad.tanh_grad
// CHECK: sgrad_rt.pop
// CHECK-NEXT: sgrad.tanh_grad
func.func @main(%x: !x, %n: index) -> !x {
  %r:2 = sgrad.vjp @loops(%x, %n), %x {wrt = array<i64: 0>} : (!x, index, !x) -> (!x, !x)
  return %r#1 : !x
}

// -----

func.func private @no_rule(%x: f32, %i: index) -> f32 {
  // expected-error @+1 {{cannot differentiate 'arith.bitcast': it has no derivative rule}}
  %0 = arith.bitcast %x : f32 to f32
  return %0 : f32
}

func.func @main(%x: f32, %i: index) {
  %r:2 = sgrad.value_and_grad @no_rule(%x, %i) {wrt = array<i64: 0>} : (f32, index) -> (f32, f32)
  return
}

// -----

func.func private @recursive(%x: f32) -> f32 {
  %0 = call @recursive(%x) : (f32) -> f32
  return %0 : f32
}

func.func @main(%x: f32) {
  // expected-error @+1 {{cannot differentiate a call of 'recursive': it is recursive}}
  %r:2 = sgrad.value_and_grad @recursive(%x) {wrt = array<i64: 0>} : (f32) -> (f32, f32)
  return
}

// -----

func.func @own_gradient(%x: f32) -> f32 {
  // expected-error @+1 {{it is recursive through its own gradient}}
  %r:2 = sgrad.value_and_grad @own_gradient(%x) {wrt = array<i64: 0>} : (f32) -> (f32, f32)
  return %r#1 : f32
}

// -----

func.func private @alternating(%x: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{it must write each element once, or take the sum, product, maximum or minimum}}
  %0 = linalg.reduce { arith.divf } ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

func.func @main(%x: tensor<4xf32>, %init: tensor<f32>) {
  %r:2 = sgrad.value_and_grad @alternating(%x, %init) {wrt = array<i64: 0>}
      : (tensor<4xf32>, tensor<f32>) -> (tensor<f32>, tensor<4xf32>)
  return
}

// -----

func.func private @opaque(f32) -> f32

func.func private @calls_in_a_body(%x: f32) -> tensor<f32> {
  %0 = tensor.generate {
    // expected-error @+1 {{'func.call' is not supported in a 'linalg' body}}
    %y = func.call @opaque(%x) : (f32) -> f32
    tensor.yield %y : f32
  } : tensor<f32>
  return %0 : tensor<f32>
}

func.func @main(%x: f32) {
  %r:2 = sgrad.value_and_grad @calls_in_a_body(%x) {wrt = array<i64: 0>} : (f32) -> (tensor<f32>, f32)
  return
}

// -----

!x = tensor<4xf32>

func.func private @branches(%x: !x, %use: i1) -> !x {
  %both = sgrad.sin %x : (!x) -> !x
  %one = sgrad.sqrt %both : (!x) -> !x
  %0 = scf.if %use -> !x {
    %sum = sgrad.add %one, %both : (!x, !x) -> !x
    scf.yield %sum : !x
  } else {
    scf.yield %both : !x
  }
  return %0 : !x
}

// Only the value that one branch leaves unread needs a condition.
// CHECK-LABEL: func.func private @branches_pullback
// CHECK:      scf.if
// CHECK:      scf.if
// CHECK:      scf.if
// CHECK-NEXT:   sgrad.sqrt_grad
// CHECK-NEXT:   sgrad.add
// CHECK-NEXT:   scf.yield
// CHECK-NOT:  scf.if
// CHECK:      sgrad.sin_grad
func.func @main(%x: !x, %use: i1) -> !x {
  %r:2 = sgrad.vjp @branches(%x, %use), %x {wrt = array<i64: 0>} : (!x, i1, !x) -> (!x, !x)
  return %r#1 : !x
}
