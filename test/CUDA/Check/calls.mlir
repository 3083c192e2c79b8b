// The functions that the checks of the Python package call.

#CSR = #sparse_tensor.encoding<{map = (i, j) -> (i: dense, j: compressed)}>
!a = tensor<?x?xf32, #CSR>
!x = tensor<?x?xf32>
!k = tensor<?xi64>
!half = tensor<?x?xbf16>

func.func @layer(%a: !a, %x: !x) -> !x {
  %y = sgrad.matmul %a, %x : (!a, !x) -> !x
  %z = sgrad.tanh %y : (!x) -> !x
  return %z : !x
}

func.func @squash(%a: !a) -> !a {
  %b = sgrad.tanh %a : (!a) -> !a
  return %b : !a
}

func.func @pick(%x: !x, %k: !k) -> !x {
  %y = sgrad.gather %x, %k : (!x, !k) -> !x
  return %y : !x
}

func.func @upload(%x: !x, %k: !k) -> (!x, !k) {
  return %x, %k : !x, !k
}

func.func @lower(%x: tensor<?xbf16>) -> tensor<?xbf16> {
  %y = sgrad.square %x : (tensor<?xbf16>) -> tensor<?xbf16>
  return %y : tensor<?xbf16>
}

func.func @half_product(%a: tensor<?x?xbf16, #CSR>, %x: !half) -> !half {
  %y = sgrad.matmul %a, %x : (tensor<?x?xbf16, #CSR>, !half) -> !half
  return %y : !half
}
