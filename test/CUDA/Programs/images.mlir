// The gradients of a small convolutional network, in f64.

!Images = tensor<4x3x24x24xf64>
!Filters = tensor<8x3x3x3xf64>
!Depthwise = tensor<8x1x3x3xf64>
!Wide = tensor<4x8x22x22xf64>
!Narrow = tensor<4x8x20x20xf64>
!Pooled = tensor<4x8x10x10xf64>

func.func private @loss(%x: !Images, %filters: !Filters, %depthwise: !Depthwise, %target: !Pooled) -> tensor<f64> {
  %a = sgrad.conv2d %x, %filters : (!Images, !Filters) -> !Wide
  %b = sgrad.elu %a : (!Wide) -> !Wide
  %c = sgrad.conv_depthwise2d %b, %depthwise : (!Wide, !Depthwise) -> !Narrow
  %d = sgrad.softplus %c : (!Narrow) -> !Narrow
  %e = sgrad.avg_pool2d %d {kernel_size = array<i64: 2, 2>} : (!Narrow) -> !Pooled
  %loss = sgrad.smooth_l1_loss %e, %target : (!Pooled, !Pooled) -> tensor<f64>
  return %loss : tensor<f64>
}

func.func @main() -> (tensor<f64>, !Images, !Filters, !Depthwise) {
  %s0 = arith.constant 0 : i64
  %s1 = arith.constant 1 : i64
  %s2 = arith.constant 2 : i64
  %s3 = arith.constant 3 : i64
  %x = sgrad.random_normal %s0 : (i64) -> !Images
  %filters = sgrad.random_normal %s1 : (i64) -> !Filters
  %depthwise = sgrad.random_normal %s2 : (i64) -> !Depthwise
  %target = sgrad.random_uniform %s3 : (i64) -> !Pooled
  %r:4 = sgrad.value_and_grad @loss(%x, %filters, %depthwise, %target) {wrt = array<i64: 0, 1, 2>} : (!Images, !Filters, !Depthwise, !Pooled) -> (tensor<f64>, !Images, !Filters, !Depthwise)
  return %r#0, %r#1, %r#2, %r#3 : tensor<f64>, !Images, !Filters, !Depthwise
}
