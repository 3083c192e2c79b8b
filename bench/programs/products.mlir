#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>
!sparse = tensor<?x?xf32, #csr>
!dense = tensor<?x?xf32>

func.func @product(%a: !sparse, %x: !dense) -> !dense {
  %y = sgrad.matmul %a, %x : (!sparse, !dense) -> !dense
  return %y : !dense
}

func.func @sampled(%mask: !sparse, %left: !dense, %right: !dense) -> !sparse {
  %flipped = sgrad.transpose %right {perm = array<i64: 1, 0>} : (!dense) -> !dense
  %y = sgrad.masked_matmul %left, %flipped, %mask : (!dense, !dense, !sparse) -> !sparse
  return %y : !sparse
}
