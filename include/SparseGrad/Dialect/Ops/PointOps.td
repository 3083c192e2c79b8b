//===- PointOps.td - Graphs from points --------------------*- tablegen -*-===//
//
// A point is a row of finite coordinates. A batch vector names each point's
// example, and must be sorted; points of different examples never meet. Distances
// are Euclidean, and come from differences of coordinates, so they are as exact
// far from the origin as near it. Of two points at one distance, the lower index
// is the nearer. The size of a result depends on the data, so its type has `?`.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_POINTOPS_TD
#define SPARSEGRAD_DIALECT_OPS_POINTOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_KnnOp : Sgrad_Op<"knn"> {
  let summary = "The k nearest rows of x, for each row of y";
  let description = [{
    x is [N, D] and y is [M, D]. `batches` are none, or a vector for x and one for
    y. The result is i64 [2, E], and each column has a row of y and then a row of
    x. The columns are sorted by the row of y, and then by distance. An example
    with fewer than k rows of x gives all of them.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$y, Index:$k,
                    Variadic<Sgrad_Indices>:$batches);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_RadiusOp : Sgrad_Op<"radius", [Sgrad_MixesPrecisions]> {
  let summary = "The rows of x that are nearer than r, for each row of y";
  let description = [{
    The operands and the result are as for `knn`, but the columns are sorted by
    the row of y and then by the row of x. Each row of y keeps its `limit` nearest.
  }];
  let meanings = (ins "whether row i of y may find row i of x":$loop);
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$y, F64:$r, Index:$limit,
                    Variadic<Sgrad_Indices>:$batches);
  let attrs = (ins Sgrad_Bool<"true">:$loop);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_NeighborListOp : Sgrad_RuleOp<"neighbor_list", [Sgrad_MixesPrecisions]> {
  let summary = "The pairs of atoms that are nearer than `cutoff`, in periodic cells";
  let description = [{
    `positions` is [N, 3]. `cells` is [B, 3, 3] and has each example's lattice vectors
    as rows, and `periodic`, of i1 [B, 3], says which of them repeat. Those must be
    independent, and the others are ignored. One cell serves all examples. A cell may be
    skewed or smaller than the cutoff, and atoms may lie outside it.

    `edges` is i64 [2, E], and `shifts` is [E, 3], with whole numbers in the type of
    `positions`. The edge (i, j) with the shift s has the vector
    `positions[j] + s @ cell - positions[i]`. Both directions are listed, sorted by
    i, j and s. An atom is a neighbour of its own images, but not of itself.
    Distances are computed in f64.
  }];
  let gradient = "None. The vectors that a program computes from the list have one.";
  let inputs = (ins Sgrad_Dense:$positions, F64:$cutoff, Sgrad_Dense:$cells,
                    Sgrad_TensorOf<[I1], "dense tensor of i1",
                                   [Neg<Sgrad_isSparse>]>:$periodic,
                    Optional<Sgrad_Indices>:$batch);
  let outputs = (outs Sgrad_Indices:$edges);
  let byproducts = (outs Sgrad_Dense:$shifts);
  let structural = [0, 1, 2];
  let vjp = "return ::mlir::success();";
}

def Sgrad_FarthestPointsOp : Sgrad_Op<"farthest_points", [Sgrad_MixesPrecisions]> {
  let summary = "Samples points that lie far from each other";
  let description = [{
    x is [N, D], and `priorities` is [N]. An example of n points gives the indices
    of `ceil(ratio * n)` different ones, as i64. The first has the highest priority,
    and each later one is the farthest from all before it. A tie goes to the lower
    index, so equal priorities start at the first point, and random ones anywhere.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$priorities, F64:$ratio,
                    Optional<Sgrad_Indices>:$batch);
  let outputs = (outs Sgrad_Indices:$result);
}

#endif // SPARSEGRAD_DIALECT_OPS_POINTOPS_TD
