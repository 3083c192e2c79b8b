// A graph attention layer with 8 heads of 8 features, written with its N x N
// scores. The graph has a stored value for each edge and head.
#Edges = #sparse_tensor.encoding<{map = (i, j, h) -> (i : dense, j : compressed, h : dense)}>
!edges = tensor<?x?x8xf32, #Edges>

func.func @main(%graph: !edges, %x: tensor<?x64xf32>, %w: tensor<64x64xf32>,
                %source: tensor<8x8xf32>, %target: tensor<8x8xf32>) -> tensor<?x8x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x64xf32>
  %xw = sgrad.matmul %x, %w : (tensor<?x64xf32>, tensor<64x64xf32>) -> tensor<?x64xf32>
  %h = sgrad.reshape %xw, %n : (tensor<?x64xf32>, index) -> tensor<?x8x8xf32>
  %hs = sgrad.mul %h, %source : (tensor<?x8x8xf32>, tensor<8x8xf32>) -> tensor<?x8x8xf32>
  %ht = sgrad.mul %h, %target : (tensor<?x8x8xf32>, tensor<8x8xf32>) -> tensor<?x8x8xf32>
  %from = sgrad.sum %hs {dims = array<i64: 2>} : (tensor<?x8x8xf32>) -> tensor<?x8xf32>
  %to = sgrad.sum %ht {dims = array<i64: 2>} : (tensor<?x8x8xf32>) -> tensor<?x8xf32>
  %rows = sgrad.reshape %to, %n : (tensor<?x8xf32>, index) -> tensor<?x1x8xf32>
  %sums = sgrad.add %rows, %from : (tensor<?x1x8xf32>, tensor<?x8xf32>) -> tensor<?x?x8xf32>
  %all = sgrad.leaky_relu %sums {negative_slope = 0.2} : (tensor<?x?x8xf32>) -> tensor<?x?x8xf32>
  %scores = sgrad.mask_as %all, %graph : (tensor<?x?x8xf32>, !edges) -> !edges
  %weights = sgrad.softmax %scores {dim = 1} : (!edges) -> !edges
  %y = sgrad.aggregate %weights, %h : (!edges, tensor<?x8x8xf32>) -> tensor<?x8x8xf32>
  return %y : tensor<?x8x8xf32>
}
