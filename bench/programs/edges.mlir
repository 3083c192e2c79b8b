// The work that eight graph layers do on their edges, written with gathers and
// scatters. Each function takes the edges' sources and targets first.

!k = tensor<?xi64>
!x = tensor<?x64xf32>
!heads = tensor<?x4x16xf32>
!scores = tensor<?x4x1xf32>
!column = tensor<?x1xf32>
!scalar = tensor<f32>
!bias = tensor<64xf32>
!pair = tensor<?x128xf32>
!linear = tensor<128x64xf32>

func.func private @sum(%like: !x, %target: !k, %m: !x) -> !x {
  %zeros = sgrad.zeros_like %like : (!x) -> !x
  %y = sgrad.scatter_add %zeros, %target, %m : (!x, !k, !x) -> !x
  return %y : !x
}

func.func private @attend(%like: !heads, %target: !k, %terms: !heads, %values: !heads) -> !heads {
  %c0 = arith.constant 0 : index
  %nodes = tensor.dim %like, %c0 : !heads
  %scores = sgrad.sum %terms {dims = array<i64: -1>, keep_dims = true} : (!heads) -> !scores
  %weights = sgrad.segment_softmax %scores, %target, %nodes : (!scores, !k, index) -> !scores
  %m = sgrad.mul %values, %weights : (!heads, !scores) -> !heads
  %zeros = sgrad.zeros_like %like : (!heads) -> !heads
  %y = sgrad.scatter_add %zeros, %target, %m : (!heads, !k, !heads) -> !heads
  return %y : !heads
}

func.func @gcn(%source: !k, %target: !k, %x: !x) -> !x {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1.0 : f32
  %nodes = tensor.dim %x, %c0 : !x
  %edges = tensor.dim %target, %c0 : !k
  %own = tensor.splat %one[%nodes] : !column
  %ones = tensor.splat %one[%edges] : !column
  %degree = sgrad.scatter_add %own, %target, %ones : (!column, !k, !column) -> !column
  %scale = sgrad.rsqrt %degree : (!column) -> !column
  %scale_j = sgrad.gather %scale, %source : (!column, !k) -> !column
  %scale_i = sgrad.gather %scale, %target : (!column, !k) -> !column
  %norm = sgrad.mul %scale_j, %scale_i : (!column, !column) -> !column
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !x
  %m = sgrad.mul %x_j, %norm : (!x, !column) -> !x
  %y = call @sum(%x, %target, %m) : (!x, !k, !x) -> !x
  return %y : !x
}

func.func @sage_max(%source: !k, %target: !k, %x: !x) -> !x {
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !x
  %zeros = sgrad.zeros_like %x : (!x) -> !x
  %y = sgrad.scatter_reduce %zeros, %target, %x_j {kind = "max", include_self = false} : (!x, !k, !x) -> !x
  return %y : !x
}

func.func @gine(%source: !k, %target: !k, %x: !x, %e: !x) -> !x {
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !x
  %sum = sgrad.add %x_j, %e : (!x, !x) -> !x
  %m = sgrad.relu %sum : (!x) -> !x
  %y = sgrad.scatter_add %x, %target, %m : (!x, !k, !x) -> !x
  return %y : !x
}

func.func @gatv2(%source: !k, %target: !k, %left: !heads, %right: !heads, %a: tensor<4x16xf32>) -> !heads {
  %x_j = sgrad.gather %left, %source : (!heads, !k) -> !heads
  %x_i = sgrad.gather %right, %target : (!heads, !k) -> !heads
  %sum = sgrad.add %x_i, %x_j : (!heads, !heads) -> !heads
  %active = sgrad.leaky_relu %sum {negative_slope = 0.2} : (!heads) -> !heads
  %terms = sgrad.mul %active, %a : (!heads, tensor<4x16xf32>) -> !heads
  %y = call @attend(%right, %target, %terms, %x_j) : (!heads, !k, !heads, !heads) -> !heads
  return %y : !heads
}

func.func @transformer(%source: !k, %target: !k, %q: !heads, %k: !heads, %v: !heads, %e: !heads) -> !heads {
  %q_i = sgrad.gather %q, %target : (!heads, !k) -> !heads
  %k_j = sgrad.gather %k, %source : (!heads, !k) -> !heads
  %v_j = sgrad.gather %v, %source : (!heads, !k) -> !heads
  %key = sgrad.add %k_j, %e : (!heads, !heads) -> !heads
  %value = sgrad.add %v_j, %e : (!heads, !heads) -> !heads
  %products = sgrad.mul %q_i, %key : (!heads, !heads) -> !heads
  %scale = arith.constant dense<0.25> : !scalar
  %terms = sgrad.mul %products, %scale : (!heads, !scalar) -> !heads
  %y = call @attend(%q, %target, %terms, %value) : (!heads, !k, !heads, !heads) -> !heads
  return %y : !heads
}

func.func @res_gated(%source: !k, %target: !k, %k: !x, %q: !x, %v: !x) -> !x {
  %k_i = sgrad.gather %k, %target : (!x, !k) -> !x
  %q_j = sgrad.gather %q, %source : (!x, !k) -> !x
  %v_j = sgrad.gather %v, %source : (!x, !k) -> !x
  %sum = sgrad.add %k_i, %q_j : (!x, !x) -> !x
  %gate = sgrad.sigmoid %sum : (!x) -> !x
  %m = sgrad.mul %gate, %v_j : (!x, !x) -> !x
  %y = call @sum(%k, %target, %m) : (!x, !k, !x) -> !x
  return %y : !x
}

func.func @edge_conv(%source: !k, %target: !k, %x: !x, %w1: !linear, %b1: !bias,
                     %w2: tensor<64x64xf32>, %b2: !bias) -> !x {
  %x_i = sgrad.gather %x, %target : (!x, !k) -> !x
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !x
  %difference = sgrad.sub %x_j, %x_i : (!x, !x) -> !x
  %both = sgrad.concat %x_i, %difference {dim = 1} : (!x, !x) -> !pair
  %first = sgrad.addmm %b1, %both, %w1 : (!bias, !pair, !linear) -> !x
  %hidden = sgrad.relu %first : (!x) -> !x
  %m = sgrad.addmm %b2, %hidden, %w2 : (!bias, !x, tensor<64x64xf32>) -> !x
  %zeros = sgrad.zeros_like %x : (!x) -> !x
  %y = sgrad.scatter_reduce %zeros, %target, %m {kind = "max", include_self = false} : (!x, !k, !x) -> !x
  return %y : !x
}

func.func @pna(%source: !k, %target: !k, %x: !x, %w: !linear, %b: !bias) -> tensor<?x256xf32> {
  %x_i = sgrad.gather %x, %target : (!x, !k) -> !x
  %x_j = sgrad.gather %x, %source : (!x, !k) -> !x
  %both = sgrad.concat %x_i, %x_j {dim = 1} : (!x, !x) -> !pair
  %m = sgrad.addmm %b, %both, %w : (!bias, !pair, !linear) -> !x
  %squares = sgrad.square %m : (!x) -> !x
  %zeros = sgrad.zeros_like %x : (!x) -> !x
  %mean = sgrad.scatter_reduce %zeros, %target, %m {kind = "mean", include_self = false} : (!x, !k, !x) -> !x
  %min = sgrad.scatter_reduce %zeros, %target, %m {kind = "min", include_self = false} : (!x, !k, !x) -> !x
  %max = sgrad.scatter_reduce %zeros, %target, %m {kind = "max", include_self = false} : (!x, !k, !x) -> !x
  %power = sgrad.scatter_reduce %zeros, %target, %squares {kind = "mean", include_self = false} : (!x, !k, !x) -> !x
  %mean_squared = sgrad.square %mean : (!x) -> !x
  %variance = sgrad.sub %power, %mean_squared : (!x, !x) -> !x
  %positive = sgrad.relu %variance : (!x) -> !x
  %eps = arith.constant dense<1.0e-5> : !scalar
  %padded = sgrad.add %positive, %eps : (!x, !scalar) -> !x
  %std = sgrad.sqrt %padded : (!x) -> !x
  %y = sgrad.concat %mean, %min, %max, %std {dim = 1} : (!x, !x, !x, !x) -> tensor<?x256xf32>
  return %y : tensor<?x256xf32>
}
