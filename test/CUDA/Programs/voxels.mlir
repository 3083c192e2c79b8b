// The gradients of a small U-Net on random voxels.

#Sites = #sparse_tensor.encoding<{map = (n, d, h, w, c) -> (n: compressed(nonunique), d: singleton(nonunique), h: singleton(nonunique), w: singleton, c: dense)}>
!Fine = tensor<8x8x8x8x16xf32, #Sites>
!Coarse = tensor<8x4x4x4x32xf32, #Sites>
!Same = tensor<3x3x3x16x16xf32>
!Down = tensor<2x2x2x16x32xf32>
!Up = tensor<2x2x2x32x16xf32>
!Channels = tensor<16xf32>

func.func private @loss(%same: !Same, %down: !Down, %up: !Up, %scale: !Channels, %x: !Fine) -> tensor<f32> {
  %a, %near = sgrad.sparse_conv3d %x, %same {subm = true} : (!Fine, !Same) -> (!Fine, !sgrad.rulebook)
  %b, %mean, %variance = sgrad.batch_norm %a, %scale, %scale : (!Fine, !Channels, !Channels) -> (!Fine, !Channels, !Channels)
  %c = sgrad.tanh %b : (!Fine) -> !Fine
  %d, %halving = sgrad.sparse_conv3d %c, %down {stride = array<i64: 2, 2, 2>} : (!Fine, !Down) -> (!Coarse, !sgrad.rulebook)
  %e = sgrad.sparse_conv_transpose3d %d, %up, %halving : (!Coarse, !Up, !sgrad.rulebook) -> !Fine
  %f = sgrad.add %e, %c : (!Fine, !Fine) -> !Fine
  %squares = sgrad.mul %f, %f : (!Fine, !Fine) -> !Fine
  %loss = sgrad.mean %squares : (!Fine) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func @main() -> (tensor<f32>, !Same, !Down, !Up, !Channels) {
  %s0 = arith.constant 0 : i64
  %s1 = arith.constant 1 : i64
  %s2 = arith.constant 2 : i64
  %s3 = arith.constant 3 : i64
  %s4 = arith.constant 4 : i64
  %s5 = arith.constant 5 : i64
  %u = sgrad.random_uniform %s0 : (i64) -> tensor<4x1500xf64>
  %side = arith.constant dense<8.0> : tensor<4x1500xf64>
  %places = arith.mulf %u, %side : tensor<4x1500xf64>
  %sites = arith.fptosi %places : tensor<4x1500xf64> to tensor<4x1500xi64>
  %features = sgrad.random_normal %s1 : (i64) -> tensor<1500x16xf32>
  %x = sgrad.create_coo %sites, %features : (tensor<4x1500xi64>, tensor<1500x16xf32>) -> !Fine
  %same = sgrad.random_normal %s2 : (i64) -> !Same
  %down = sgrad.random_normal %s3 : (i64) -> !Down
  %up = sgrad.random_normal %s4 : (i64) -> !Up
  %scale = sgrad.random_uniform %s5 : (i64) -> !Channels
  %r:5 = sgrad.value_and_grad @loss(%same, %down, %up, %scale, %x) {wrt = array<i64: 0, 1, 2, 3>} : (!Same, !Down, !Up, !Channels, !Fine) -> (tensor<f32>, !Same, !Down, !Up, !Channels)
  return %r#0, %r#1, %r#2, %r#3, %r#4 : tensor<f32>, !Same, !Down, !Up, !Channels
}
