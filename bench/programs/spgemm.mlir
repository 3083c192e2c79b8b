#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<?x?xf32, #CSR>

func.func @main(%a: !a, %b: !a) -> !a {
  %c = sgrad.matmul %a, %b : (!a, !a) -> !a
  return %c : !a
}
