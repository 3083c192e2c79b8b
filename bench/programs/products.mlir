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

func.func @maximum(%a: !sparse, %x: !dense) -> !dense {
  %y = sgrad.aggregate %a, %x {kind = "max"} : (!sparse, !dense) -> !dense
  return %y : !dense
}

func.func @linear(%x: !dense, %weight: !sparse) -> !dense {
  %flipped = sgrad.transpose %weight {perm = array<i64: 1, 0>} : (!sparse) -> !sparse
  %y = sgrad.matmul %x, %flipped : (!dense, !sparse) -> !dense
  return %y : !dense
}

func.func @dense_linear(%x: !dense, %weight: !dense) -> !dense {
  %flipped = sgrad.transpose %weight {perm = array<i64: 1, 0>} : (!dense) -> !dense
  %y = sgrad.matmul %x, %flipped : (!dense, !dense) -> !dense
  return %y : !dense
}

// Each call makes a new pattern, which must be checked and planned.
func.func @product_new(%offsets: tensor<?xi32>, %columns: tensor<?xi32>, %values: tensor<?xf32>,
                       %x: !dense, %n: index, %m: index) -> !dense {
  %a = sgrad.create_csr %offsets, %columns, %values, %n, %m
      : (tensor<?xi32>, tensor<?xi32>, tensor<?xf32>, index, index) -> !sparse
  %y = sgrad.matmul %a, %x : (!sparse, !dense) -> !dense
  return %y : !dense
}
