// Graphs from points.

!points = tensor<?x?xf32>
!atoms = tensor<?x3xf64>
!edges = tensor<2x?xi64>

func.func @knn(%x: !points, %k: index) -> !edges {
  %edges = sgrad.knn %x, %x, %k : (!points, !points, index) -> !edges
  return %edges : !edges
}

func.func @radius(%x: !points, %r: f64, %limit: index) -> !edges {
  %edges = sgrad.radius %x, %x, %r, %limit : (!points, !points, f64, index) -> !edges
  return %edges : !edges
}

func.func @periodic(%x: !atoms, %cutoff: f64, %cell: tensor<1x3x3xf64>) -> (!edges, !atoms) {
  %all = arith.constant dense<true> : tensor<1x3xi1>
  %edges, %shifts = sgrad.neighbor_list %x, %cutoff, %cell, %all
      : (!atoms, f64, tensor<1x3x3xf64>, tensor<1x3xi1>) -> (!edges, !atoms)
  return %edges, %shifts : !edges, !atoms
}
