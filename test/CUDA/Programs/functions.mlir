// Chains the functions that come from libdevice, in f32 and f64.

!Single = tensor<1000xf32>
!Double = tensor<1000xf64>

func.func private @single(%x: !Single) -> tensor<f32> {
  %sin = sgrad.sin %x : (!Single) -> !Single
  %asin = sgrad.asin %sin : (!Single) -> !Single
  %atan = sgrad.atan %asin : (!Single) -> !Single
  %tan = sgrad.tan %atan : (!Single) -> !Single
  %sinh = sgrad.sinh %tan : (!Single) -> !Single
  %asinh = sgrad.asinh %sinh : (!Single) -> !Single
  %tanh = sgrad.tanh %asinh : (!Single) -> !Single
  %atanh = sgrad.atanh %tanh : (!Single) -> !Single
  %log1p = sgrad.log1p %atanh : (!Single) -> !Single
  %expm1 = sgrad.expm1 %log1p : (!Single) -> !Single
  %sqrt = sgrad.sqrt %expm1 : (!Single) -> !Single
  %exp = sgrad.exp %sqrt : (!Single) -> !Single
  %rsqrt = sgrad.rsqrt %exp : (!Single) -> !Single
  %log = sgrad.log %rsqrt : (!Single) -> !Single
  %sum = sgrad.sum %log : (!Single) -> tensor<f32>
  return %sum : tensor<f32>
}

func.func private @double(%x: !Double) -> tensor<f64> {
  %sin = sgrad.sin %x : (!Double) -> !Double
  %asin = sgrad.asin %sin : (!Double) -> !Double
  %atan = sgrad.atan %asin : (!Double) -> !Double
  %tan = sgrad.tan %atan : (!Double) -> !Double
  %sinh = sgrad.sinh %tan : (!Double) -> !Double
  %asinh = sgrad.asinh %sinh : (!Double) -> !Double
  %tanh = sgrad.tanh %asinh : (!Double) -> !Double
  %atanh = sgrad.atanh %tanh : (!Double) -> !Double
  %log1p = sgrad.log1p %atanh : (!Double) -> !Double
  %expm1 = sgrad.expm1 %log1p : (!Double) -> !Double
  %sqrt = sgrad.sqrt %expm1 : (!Double) -> !Double
  %exp = sgrad.exp %sqrt : (!Double) -> !Double
  %rsqrt = sgrad.rsqrt %exp : (!Double) -> !Double
  %log = sgrad.log %rsqrt : (!Double) -> !Double
  %sum = sgrad.sum %log : (!Double) -> tensor<f64>
  return %sum : tensor<f64>
}

func.func @main() -> (tensor<f32>, !Single, tensor<f64>, !Double) {
  %seed = arith.constant 0 : i64
  %u = sgrad.random_uniform %seed : (i64) -> !Double
  %y = sgrad.sigmoid %u : (!Double) -> !Double
  %x = arith.truncf %y : !Double to !Single
  %a:2 = sgrad.value_and_grad @single(%x) {wrt = array<i64: 0>} : (!Single) -> (tensor<f32>, !Single)
  %b:2 = sgrad.value_and_grad @double(%y) {wrt = array<i64: 0>} : (!Double) -> (tensor<f64>, !Double)
  return %a#0, %a#1, %b#0, %b#1 : tensor<f32>, !Single, tensor<f64>, !Double
}
