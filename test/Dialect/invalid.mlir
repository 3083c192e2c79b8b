// RUN: sgrad-opt %s --split-input-file --verify-diagnostics

func.func @inner_sizes(%a: tensor<4x64xf32>, %b: tensor<48x2xf32>) {
  // expected-error @+1 {{dimension K of 'b' is 48, but 'a' has K = 64}}
  sgrad.matmul %a, %b : (tensor<4x64xf32>, tensor<48x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @operand_rank(%a: tensor<4xf32>) {
  // expected-error @+1 {{'a' has rank 1, but must have at least 2 dimensions: [B*, M, K]}}
  sgrad.matmul %a, %a : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @result_size(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{dimension 1 of the result is 4, but its type says 5}}
  sgrad.relu %a : (tensor<4x4xf32>) -> tensor<?x5xf32>
  return
}

// -----

func.func @result_rank(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{the result has rank 1, but must have rank 0}}
  sgrad.sum %a : (tensor<4x4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @result_element(%a: tensor<4xf32>) {
  // expected-error @+1 {{the result holds i32, but must hold i64}}
  sgrad.argmax %a : (tensor<4xf32>) -> tensor<i32>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sum_with_dense_is_dense(%a: tensor<4x4xf32, #CSR>, %b: tensor<4xf32>) {
  // expected-error @+1 {{the result must be dense}}
  sgrad.add %a, %b : (tensor<4x4xf32, #CSR>, tensor<4xf32>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

func.func @precisions(%a: tensor<4xf32>, %b: tensor<4xf64>) {
  // expected-error @+1 {{mixes 'f32' and 'f64'; use 'sgrad.cast'}}
  sgrad.add %a, %b : (tensor<4xf32>, tensor<4xf64>) -> tensor<4xf32>
  return
}

// -----

func.func @misspelt_attribute(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{has no attribute 'alpah'; it takes 'alpha', 'beta'}}
  sgrad.addmm %a, %a, %a {alpah = 2.0} : (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

#Ones = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed), explicitVal = 1.0 : f32}>
func.func @encoding(%a: tensor<4x4xf32, #Ones>) {
  // expected-error @+1 {{the supported ones have dense, batch, compressed and singleton levels}}
  sgrad.to_dense %a : (tensor<4x4xf32, #Ones>) -> tensor<4x4xf32>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @would_fill(%a: tensor<4x4xf32, #CSR>) {
  // expected-error @+1 {{does not map 0 to 0, so it would fill a sparse tensor}}
  sgrad.hardtanh %a {min_val = 0.5} : (tensor<4x4xf32, #CSR>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

func.func @broadcast(%a: tensor<4x3xf32>, %b: tensor<2xf32>) {
  // expected-error @+1 {{dimension 0 of 'b' is 2, but 'a' has 3; only a static 1 stretches}}
  sgrad.mul %a, %b : (tensor<4x3xf32>, tensor<2xf32>) -> tensor<4x3xf32>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sparse_never_stretches(%a: tensor<1x3xf32, #CSR>, %b: tensor<4x3xf32>) {
  // expected-error @+1 {{dimension 0 of 'b' is 4, but the sparse 'a' has 1}}
  sgrad.mul %a, %b : (tensor<1x3xf32, #CSR>, tensor<4x3xf32>) -> tensor<4x3xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sparse_divisor(%x: tensor<4x4xf32>, %a: tensor<4x4xf32, #CSR>) {
  // expected-error @+1 {{cannot divide by the zeros of a sparse 'b'}}
  sgrad.div %x, %a : (tensor<4x4xf32>, tensor<4x4xf32, #CSR>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sparse_sum_of_dense(%x: tensor<4x4x4xf32>) {
  // expected-error @+1 {{the result must be dense}}
  sgrad.sum %x {dims = array<i64: 0>} : (tensor<4x4x4xf32>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @sparse_never_stretches(%a: tensor<1x4xf32, #CSR>) {
  // expected-error @+1 {{dimension 0 of 'x' is 1, but the result has 4}}
  sgrad.broadcast %a : (tensor<1x4xf32, #CSR>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!x = tensor<4x2xf32>
func.func @padding_mask(%a: tensor<4x4xf32, #CSR>, %x: !x, %seed: i64, %on: i1, %keys: tensor<3xi1>) {
  // expected-error @+1 {{dimension 0 of 'masks' is 3, but 'mask' has 4}}
  sgrad.attention %a, %x, %x, %x, %seed, %on, %keys
      : (tensor<4x4xf32, #CSR>, !x, !x, !x, i64, i1, tensor<3xi1>) -> (!x, tensor<4xf32>)
  return
}

// -----

#Heads = #sparse_tensor.encoding<{map = (i, j, h) -> (i: dense, j: compressed, h: dense)}>
func.func @hybrid_product(%a: tensor<4x4x2xf32, #Heads>, %x: tensor<4x2x3xf32>) {
  // expected-error @+1 {{'a' has dense trailing dimensions; use 'sgrad.aggregate'}}
  sgrad.matmul %a, %x : (tensor<4x4x2xf32, #Heads>, tensor<4x2x3xf32>) -> tensor<4x4x3xf32>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @missing_size(%i: tensor<2x?xi64>, %v: tensor<?xf32>) {
  // expected-error @+1 {{needs an index for each of the result's 1 dynamic sizes, but got 0}}
  sgrad.create_coo %i, %v : (tensor<2x?xi64>, tensor<?xf32>) -> tensor<?x4xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @index_rows(%i: tensor<3x?xi64>, %v: tensor<?xf32>) {
  // expected-error @+1 {{'indices' has 3 rows, but the result has 2 sparse dimensions}}
  sgrad.create_coo %i, %v : (tensor<3x?xi64>, tensor<?xf32>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
func.func @offsets(%i: tensor<4xi64>, %v: tensor<4xf32>) {
  // expected-error @+1 {{'offsets' has 4 elements, but must have one more than the 4 rows}}
  sgrad.create_csr %i, %i, %v : (tensor<4xi64>, tensor<4xi64>, tensor<4xf32>) -> tensor<4x4xf32, #CSR>
  return
}

// -----

func.func @dimension(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{dimension -3 does not exist in 'x', which has rank 2}}
  sgrad.softmax %a {dim = -3} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @repeated_dimension(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{'dims' lists dimension -1 twice}}
  sgrad.sum %a {dims = array<i64: 1, -1>} : (tensor<4x4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @maximum_of_nothing(%a: tensor<0xf32>) {
  // expected-error @+1 {{cannot reduce over dimension 0, which is empty}}
  sgrad.max %a : (tensor<0xf32>) -> tensor<f32>
  return
}

// -----

func.func @permutation(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{'perm' must list each of the 2 dimensions of 'x' once}}
  sgrad.transpose %a {perm = array<i64: 0, 0>} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @reshape(%a: tensor<4x4xf32>) {
  // expected-error @+1 {{'x' has 16 elements, but the result has 15}}
  sgrad.reshape %a : (tensor<4x4xf32>) -> tensor<3x5xf32>
  return
}

// -----

func.func @probability(%a: tensor<4xf32>, %seed: i64) {
  // expected-error @+1 {{'p' is 1.5, which is outside [0, 1]}}
  sgrad.dropout %a, %seed {p = 1.5} : (tensor<4xf32>, i64) -> tensor<4xf32>
  return
}

// -----

func.func @window_list(%x: tensor<1x8x8xf32>) {
  // expected-error @+1 {{'stride' holds 0, which is outside [1, 1073741824]}}
  sgrad.avg_pool2d %x {kernel_size = array<i64: 2>, stride = array<i64: 1, 0>} : (tensor<1x8x8xf32>) -> tensor<1x?x?xf32>
  return
}

// -----

func.func @window_too_large(%x: tensor<1x4x8xf32>, %w: tensor<1x1x5x5xf32>) {
  // expected-error @+1 {{the window spans 5, but spatial dimension 0 has only 4 positions}}
  sgrad.conv2d %x, %w : (tensor<1x4x8xf32>, tensor<1x1x5x5xf32>) -> tensor<1x?x?xf32>
  return
}

// -----

func.func @kernel_size(%x: tensor<1x8x8xf32>, %w: tensor<1x1x5x5xf32>) {
  // expected-error @+1 {{'kernel_size' says 3, but 'weight' has 5}}
  sgrad.conv2d %x, %w {kernel_size = array<i64: 3, 3>} : (tensor<1x8x8xf32>, tensor<1x1x5x5xf32>) -> tensor<1x?x?xf32>
  return
}

// -----

#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!v = tensor<1x8x8x8x4xf32, #V>
func.func @even_submanifold(%x: !v, %k: tensor<3x2x3x4x4xf32>) {
  // expected-error @+1 {{a submanifold kernel must be odd, but has size 2}}
  %y:2 = sgrad.sparse_conv3d %x, %k {subm = true} : (!v, tensor<3x2x3x4x4xf32>) -> (!v, !sgrad.rulebook)
  return
}

// -----

#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!v = tensor<1x8x8x8x4xf32, #V>
func.func @strided_submanifold(%x: !v, %k: tensor<3x3x3x4x4xf32>) {
  // expected-error @+1 {{a submanifold stride must be 1, but is 2}}
  %y:2 = sgrad.sparse_conv3d %x, %k {subm = true, stride = array<i64: 2>} : (!v, tensor<3x3x3x4x4xf32>) -> (!v, !sgrad.rulebook)
  return
}

// -----

#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!v = tensor<?x?x?x?x4xf32, #V>
!k = tensor<1x1x1x4x4xf32>
func.func @voxel_bias(%x: !v, %k: !k, %rules: !sgrad.rulebook, %b: tensor<3xf32>) {
  // expected-error @+1 {{dimension O of 'bias' is 3, but 'kernel' has O = 4}}
  %y = sgrad.rulebook_conv %x, %k, %rules, %b : (!v, !k, !sgrad.rulebook, tensor<3xf32>) -> !v
  return
}

// -----

#V = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!v = tensor<1x2x2x2x4xf32, #V>
!k = tensor<1x1x1x4x4xf32>
func.func @generative_grid_vanishes(%x: !v, %k: !k) {
  // expected-error @+1 {{spatial dimension 0 has 2 positions and 1 taps, which leave 0}}
  %y:2 = sgrad.sparse_conv_generative3d %x, %k {padding = array<i64: 1>} : (!v, !k) -> (!v, !sgrad.rulebook)
  return
}

// -----

func.func @backward_op_checks_its_cotangent(%g: tensor<4x5xf32>, %a: tensor<4x4xf32>) {
  // expected-error @+1 {{dimension 1 of the result is 4, but its type says 5}}
  sgrad.matmul_grad %g, %a, %a : (tensor<4x5xf32>, tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func private @f(tensor<4xi64>) -> tensor<f32>
func.func @gradient_of_integer(%a: tensor<4xi64>) {
  // expected-error @+1 {{cannot differentiate parameter 0: its type 'tensor<4xi64>' is not floating-point}}
  %r:2 = sgrad.value_and_grad @f(%a) {wrt = array<i64: 0>} : (tensor<4xi64>) -> (tensor<f32>, tensor<4xi64>)
  return
}

// -----

func.func private @f(tensor<4xf32>) -> tensor<4xf32>
func.func @result_is_no_scalar(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a floating-point first result of rank 0}}
  %r:2 = sgrad.value_and_grad @f(%a) {wrt = array<i64: 0>} : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return
}

// -----

func.func private @f(tensor<4xf32>) -> tensor<4xf32>
func.func @missing_cotangent(%a: tensor<4xf32>) {
  // expected-error @+1 {{needs a cotangent for each of the 1 floating-point results, but got 0}}
  %r:2 = sgrad.vjp @f(%a) {wrt = array<i64: 0>} : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
  return
}

// -----

func.func @print_format(%a: i64) {
  // expected-error @+1 {{'format' has 2 places, but there are 1 values}}
  sgrad.print %a {format = "{} {}"} : (i64) -> ()
  return
}

// -----

// expected-error @+1 {{the name "../w" cannot be the name of a file}}
func.func @name(%a: i64 {sgrad.name = "../w"}) {
  return
}

// -----

func.func private @f(f32, f32) -> f32
func.func @tangent_count(%x: f32) {
  // expected-error @+1 {{needs a tangent for each of the 2 parameters in 'wrt', but got 1}}
  %r:2 = sgrad.jvp @f(%x, %x), %x {wrt = array<i64: 0, 1>} : (f32, f32, f32) -> (f32, f32)
  return
}

// -----

func.func private @f(f32) -> f32
func.func @tangent_type(%x: f32, %t: f64) {
  // expected-error @+1 {{has a tangent of type 'f64' for a parameter of type 'f32'}}
  %r:2 = sgrad.jvp @f(%x), %t {wrt = array<i64: 0>} : (f32, f64) -> (f32, f32)
  return
}

// -----

// expected-error @+1 {{'sgrad.donate' takes no value, and is for dense tensors}}
func.func @donated_scalar(%x: f32 {sgrad.donate}) {
  return
}

// -----

func.func @polynomial_widths(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{needs an operand, a result, and a width for each}}
  sgrad.polynomial %x {widths = array<i64: 2, 2, 2>, runs = array<i64: 0, 0, 1, 2, 1, 0, 1, 2>,
      terms = array<i64: 1, 0>, coefficients = array<f64: 1.0>, degree = 1}
      : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @polynomial_run(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{run 0 is empty, or is not within a matrix}}
  sgrad.polynomial %x {widths = array<i64: 2, 2>, runs = array<i64: 0, 1, 1, 2, 1, 0, 1, 2>,
      terms = array<i64: 1, 0>, coefficients = array<f64: 1.0>, degree = 1}
      : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @polynomial_table(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{'terms' must have 'degree' + 1 numbers for each of the 1 coefficients}}
  sgrad.polynomial %x {widths = array<i64: 2, 2>, runs = array<i64: 0, 0, 1, 2, 1, 0, 1, 2>,
      terms = array<i64: 1, 0>, coefficients = array<f64: 1.0>, degree = 2}
      : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @polynomial_term(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{term 0 must name a run of a result, and then runs of operands}}
  sgrad.polynomial %x {widths = array<i64: 2, 2>, runs = array<i64: 0, 0, 1, 2, 1, 0, 1, 2>,
      terms = array<i64: 0, 1>, coefficients = array<f64: 1.0>, degree = 1}
      : (tensor<4x2xf32>) -> tensor<4x2xf32>
  return
}

// -----

func.func @polynomial_columns(%x: tensor<4x3xf32>) {
  // expected-error @+1 {{operand 0 has 3 columns, but 'widths' says 2}}
  sgrad.polynomial %x {widths = array<i64: 2, 2>, runs = array<i64: 0, 0, 1, 2, 1, 0, 1, 2>,
      terms = array<i64: 1, 0>, coefficients = array<f64: 1.0>, degree = 1}
      : (tensor<4x3xf32>) -> tensor<4x2xf32>
  return
}
