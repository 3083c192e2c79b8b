#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
!a = tensor<?x?xf32, #CSR>
!x = tensor<?x?xf32>

func.func @small(%a: !a, %x: !x) -> !x {
  %y = sgrad.matmul %a, %x : (!a, !x) -> !x
  return %y : !x
}

func.func @layer(%a: !a, %x: !x, %w: !x) -> !x {
  %xw = sgrad.matmul %x, %w : (!x, !x) -> !x
  %axw = sgrad.matmul %a, %xw : (!a, !x) -> !x
  %y = sgrad.relu %axw : (!x) -> !x
  return %y : !x
}
