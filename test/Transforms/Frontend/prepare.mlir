// RUN: sgrad-opt %s --sgrad-prepare --split-input-file --verify-diagnostics | FileCheck %s

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>

// CHECK-LABEL: @raised
// CHECK: %[[A:.*]] = sgrad.to_sparse %arg0
// CHECK: sgrad.addmm %arg0, %[[A]], %arg0
func.func @raised(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %a = sparse_tensor.convert %x : tensor<4x4xf32> to tensor<4x4xf32, #CSR>
  %y = linalg.matmul ins(%a, %x : tensor<4x4xf32, #CSR>, tensor<4x4xf32>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sparse_operand(%a: tensor<4x4xf32, #CSR>) {
  // expected-error @+1 {{'math.exp' does not take sparse tensors}}
  %y = math.exp %a : tensor<4x4xf32, #CSR>
  return
}

// -----

// expected-error @+1 {{unsupported type 'tensor<4xf80>'}}
func.func @element(%a: tensor<4xf80>) {
  return
}

// -----

func.func @op() {
  // expected-error @+1 {{'memref.alloca' is not supported}}
  %m = memref.alloca() : memref<f32>
  return
}

// -----

// expected-error @+1 {{a module holds functions, and only functions hold other ops}}
sgrad.print {format = "nowhere"} : () -> ()

// -----

// expected-error @+1 {{'!sgrad.pattern' cannot cross the entry point 'entry'}}
func.func @entry(%rules: !sgrad.rulebook, %sites: !sgrad.pattern) {
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @advice(%a: tensor<4x4xf32, #CSR>) {
  // expected-error @+1 {{'sparse_tensor.values' is not supported; read the entries with 'sgrad.values'}}
  %v = sparse_tensor.values %a : tensor<4x4xf32, #CSR> to memref<?xf32>
  return
}

// -----

// expected-error @+1 {{'ml_program.global' is not supported; pass the value as a parameter}}
ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>
func.func @draw() -> tensor<i64> {
  %seed = ml_program.global_load @seed : tensor<i64>
  return %seed : tensor<i64>
}
