// RUN: sgrad-opt %s --split-input-file --verify-diagnostics

func.func @rank(%a: tensor<4xf32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{'lhs' must have rank 2 or more, but has rank 1}}
  %r = sgrad_rt.gemm %a, %b
      : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @element_type(%a: tensor<4x4xi32>, %b: tensor<4x4xi32>) {
  // expected-error @below {{operand #0 must be dense tensor or contiguous memref of floats}}
  %r = sgrad_rt.gemm %a, %b
      : (tensor<4x4xi32>, tensor<4x4xi32>) -> tensor<4x4xi32>
  return
}

// -----

func.func @strided(%a: memref<4x4xf32, strided<[8, 1]>>, %b: memref<4x4xf32>) {
  // expected-error @below {{operand #0 must be dense tensor or contiguous memref of floats}}
  %r = sgrad_rt.gemm %a, %b
      : (memref<4x4xf32, strided<[8, 1]>>, memref<4x4xf32>) -> memref<4x4xf32>
  return
}

// -----

func.func @mixed_elements(%a: !sgrad.pattern, %v: tensor<?xf64>, %x: tensor<?x8xf32>) {
  // expected-error @below {{'x' has elements of 'f32', but 'values' has 'f64'}}
  %r = sgrad_rt.spmm %a, %v, %x
      : (!sgrad.pattern, tensor<?xf64>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @named_size(%a: !sgrad.pattern, %v: tensor<?xf32>, %x: tensor<?x8xf32>) {
  // expected-error @below {{'x' and 'result' have one width}}
  %r = sgrad_rt.spmm %a, %v, %x
      : (!sgrad.pattern, tensor<?xf32>, tensor<?x8xf32>) -> tensor<?x9xf32>
  return
}

// -----

func.func @named_group(%a: tensor<2x4x4xf32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{'rhs' has B = [], but 'lhs' has B = [2]}}
  %r = sgrad_rt.gemm %a, %b
      : (tensor<2x4x4xf32>, tensor<4x4xf32>) -> tensor<2x4x4xf32>
  return
}

// -----

func.func @fixed_size(%r0: !sgrad.rulebook) {
  // expected-error @below {{'result' must have the shape '3 _', but has [2, ?]}}
  %r = sgrad_rt.pairs %r0
      : (!sgrad.rulebook) -> tensor<2x?xi64>
  return
}

// -----

func.func @heads(%a: !sgrad.pattern, %v: tensor<?x2xf32>, %x: tensor<?x8xf32>) {
  // expected-error @below {{'x' has more dimensions than 'values'}}
  %r = sgrad_rt.spmm %a, %v, %x
      : (!sgrad.pattern, tensor<?x2xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  return
}

// -----

func.func @inner_size(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>) {
  // expected-error @below {{the sizes are those of a matrix product}}
  %r = sgrad_rt.gemm %a, %b {transpose_rhs = true}
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @misspelt_attribute(%a: tensor<4x4xf32>, %b: tensor<4x4xf32>) {
  // expected-error @below {{has no attribute 'transposed'}}
  %r = sgrad_rt.gemm %a, %b {transposed = true}
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @axis(%i: tensor<?xi64>, %u: tensor<?xf32>, %n: index) {
  // expected-error @below {{'updates' has a slice along 'axis' for each index}}
  %r = sgrad_rt.scatter %i, %u, %n {axis = 1}
      : (tensor<?xi64>, tensor<?xf32>, index) -> tensor<?xf32>
  return
}

// -----

func.func @sizes(%seed: i64, %n: index) {
  // expected-error @below {{'sizes' has one size for each dimension}}
  %r = sgrad_rt.uniform %seed, %n
      : (i64, index) -> tensor<?x?xf32>
  return
}

// -----

func.func @order(%a: !sgrad.pattern) {
  // expected-error @below {{'order' is a permutation}}
  %r:2 = sgrad_rt.permute %a {order = array<i64: 0, 2>}
      : (!sgrad.pattern) -> (!sgrad.pattern, tensor<?xi64>)
  return
}

// -----

func.func @placeholders(%c: i1) {
  // expected-error @below {{than there are values for}}
  sgrad_rt.check %c {message = "{}"}
      : (i1) -> ()
  return
}

// -----

func.func @tape(%t: !sgrad.tape<f32>, %x: f64) {
  // expected-error @below {{the values are what the tape's type lists}}
  %r = sgrad_rt.push %t, %x
      : (!sgrad.tape<f32>, f64) -> !sgrad.tape<f32>
  return
}
