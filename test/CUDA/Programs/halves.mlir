// The gradients of a sparse convolution and two products in f16, and a bf16 square.

#Sites = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!Voxels = tensor<6x6x6x6x32xf16, #Sites>
!Kernel = tensor<3x3x3x32x32xf16>
!Rows = tensor<?x32xf16>
!Square = tensor<32x32xf16>
!Pruned = tensor<32x32xf16, #CSR>

func.func private @loss(%kernel: !Kernel, %w: !Square, %x: !Voxels, %pruned: !Pruned) -> tensor<f32> {
  %y, %near = sgrad.sparse_conv3d %x, %kernel {subm = true} : (!Voxels, !Kernel) -> (!Voxels, !sgrad.rulebook)
  %rows = sgrad.values %y : (!Voxels) -> !Rows
  %mixed = sgrad.matmul %pruned, %w : (!Pruned, !Square) -> !Square
  %z = sgrad.matmul %rows, %mixed : (!Rows, !Square) -> !Rows
  %wide = sgrad.cast %z : (!Rows) -> tensor<?x32xf32>
  %loss = sgrad.mean %wide : (tensor<?x32xf32>) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func @main() -> (!Kernel, !Square, tensor<999xbf16>) {
  %s0 = arith.constant 30 : i64
  %s1 = arith.constant 31 : i64
  %s2 = arith.constant 32 : i64
  %s3 = arith.constant 33 : i64
  %u = sgrad.random_uniform %s0 : (i64) -> tensor<4x400xf64>
  %side = arith.constant dense<6.0> : tensor<4x400xf64>
  %places = arith.mulf %u, %side : tensor<4x400xf64>
  %sites = arith.fptosi %places : tensor<4x400xf64> to tensor<4x400xi64>
  %features = sgrad.random_uniform %s1 : (i64) -> tensor<400x32xf16>
  %x = sgrad.create_coo %sites, %features : (tensor<4x400xi64>, tensor<400x32xf16>) -> !Voxels
  %kernel = sgrad.random_uniform %s2 : (i64) -> !Kernel
  %w = sgrad.random_uniform %s3 : (i64) -> !Square
  %most = arith.constant dense<0.75> : tensor<f16>
  %lowered = sgrad.sub %w, %most : (!Square, tensor<f16>) -> !Square
  %few = sgrad.relu %lowered : (!Square) -> !Square
  %pruned = sgrad.to_sparse %few : (!Square) -> !Pruned
  %r:3 = sgrad.value_and_grad @loss(%kernel, %w, %x, %pruned) {wrt = array<i64: 0, 1>} : (!Kernel, !Square, !Voxels, !Pruned) -> (tensor<f32>, !Kernel, !Square)
  %draws = sgrad.random_uniform %s0 : (i64) -> tensor<999xbf16>
  %squares = sgrad.square %draws : (tensor<999xbf16>) -> tensor<999xbf16>
  return %r#1, %r#2, %squares : !Kernel, !Square, tensor<999xbf16>
}
