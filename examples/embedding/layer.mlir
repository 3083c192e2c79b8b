#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

// A graph convolution: relu(A * X * W).
func.func @layer(%a: tensor<?x?xf32, #CSR>, %x: tensor<?x?xf32>, %w: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %xw = sgrad.matmul %x, %w : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %axw = sgrad.matmul %a, %xw : (tensor<?x?xf32, #CSR>, tensor<?x?xf32>) -> tensor<?x?xf32>
  %y = sgrad.relu %axw : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
