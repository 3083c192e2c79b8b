//===- VoxelOps.td - Sparse 3-D convolution ----------------*- tablegen -*-===//
//
// Voxels are COO over N, D, H and W, with a dense C.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_VOXELOPS_TD
#define SPARSEGRAD_DIALECT_OPS_VOXELOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_SparseConv3dOp : Sgrad_OpWithGrad<"sparse_conv3d"> {
  let summary = "Convolution over the stored voxels";
  let description = [{
    x is [N, D, H, W, C] and the kernel [kD, kH, kW, C / groups, O]. Tap t of
    output site o reads input site o * stride - padding + t * dilation, and an
    output site exists if its window holds an input. `ceil_mode` rounds the
    output's extent up, which keeps the edge sites of an odd grid.

    With `subm` the output has x's own pattern and the window is centred, whatever
    `padding` says; the kernel must be odd and the stride 1.

    Layers with the same pattern and window share one rulebook, and so do their
    gradients.
  }];
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel);
  let attrs = (ins Sgrad_List:$padding, Sgrad_List:$dilation, Sgrad_List:$stride,
                   Sgrad_I64<"1">:$groups, Sgrad_Bool<>:$subm,
                   Sgrad_Bool<>:$ceil_mode);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_SparseConvTranspose3dOp : Sgrad_OpWithGrad<"sparse_conv_transpose3d"> {
  let summary = "Runs a rulebook backwards, onto its input sites";
  let description = [{
    The kernel is [kD, kH, kW, C, O]. It is an error unless x has the rulebook's
    output sites and the kernel has its window.
  }];
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel,
                    Sgrad_Rulebook:$rulebook);
}

def Sgrad_SparseMaxPool3dOp : Sgrad_OpWithGrad<"sparse_max_pool3d"> {
  let summary = "The largest stored value of each window";
  let description = [{
    Output sites are as for `sparse_conv3d`, and `stride` defaults to
    `kernel_size`. The first tap of a tie gets the gradient.
  }];
  let inputs = (ins Sgrad_Sparse:$x);
  let attrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$stride,
                   Sgrad_List:$padding, Sgrad_Bool<>:$ceil_mode);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_RulebookPairsOp : Sgrad_Op<"rulebook_pairs"> {
  let summary = "A rulebook as i64 [3, pairs]: tap, input row and output row";
  let description = "Pairs are sorted, and taps count in row-major order.";
  let inputs = (ins Sgrad_Rulebook:$rulebook);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_GlobalPoolOp : Sgrad_OpWithGrad<"global_pool"> {
  let summary = "Combines the stored sites of each sample";
  let description = [{
    x is [N, sparse..., C] and the result a dense [N, C], with zeros for a sample
    that has no site.
  }];
  let inputs = (ins Sgrad_Sparse:$x);
  let attrs = (ins Sgrad_Choice<["mean", "sum", "max"]>:$kind);
}

def Sgrad_VoxelizeOp : Sgrad_OpWithGrad<"voxelize",
    [Sgrad_DeclaresResultType, Sgrad_MixesPrecisions]> {
  let summary = "Pools points into voxels";
  let description = [{
    Point p of `points` [P, 3] lies in the voxel floor((p - origin) / voxel_size)
    of its sample, where `origin` and `voxel_size` are [3], and the three columns
    give D, H and W. The result type is the grid [N, D, H, W, C], and `sizes` has
    one index for each of its dynamic sizes.

    A voxel holds the mean or the sum of its points' `features` [P, C], which alone
    are differentiable. `rows` gives each point's row among the voxels' values, or
    -1 if it lies outside the grid. A sample outside [0, N) is an error.
  }];
  let inputs = (ins Sgrad_Dense:$points, Sgrad_Dense:$features,
                    Sgrad_Indices:$samples, Sgrad_Dense:$origin,
                    Sgrad_Dense:$voxel_size, Variadic<Index>:$sizes);
  let attrs = (ins Sgrad_Choice<["mean", "sum"]>:$kind);
  let outputs = (outs Sgrad_Sparse:$result);
  let byproducts = (outs Sgrad_Indices:$rows);
  let structural = [0, 3, 4];
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_VOXELOPS_TD
