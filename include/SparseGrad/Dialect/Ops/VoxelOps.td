//===- VoxelOps.td - Sparse 3-D convolution ----------------*- tablegen -*-===//
//
// Voxels are COO over N, D, H and W, with a dense C.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_VOXELOPS_TD
#define SPARSEGRAD_DIALECT_OPS_VOXELOPS_TD

include "SparseGrad/Dialect/OpBase.td"

defvar groupsMeaning =
    (ins "splits the channels into groups that do not mix":$groups);

def Sgrad_SparseConv3dOp : Sgrad_OpWithGrad<"sparse_conv3d"> {
  let summary = "Convolution over the stored voxels";
  let description = [{
    x is [N, D, H, W, C] and the kernel is [kD, kH, kW, C / groups, O]. A site
    is a stored voxel, and a tap is one position in the kernel. Tap t of output
    site o reads the input site `o * stride - padding + t * dilation`, and an
    output site exists if its window holds an input site. `bias` [O] is added
    at the output sites.

    The second result is the rulebook, which lists those pairs of sites. Layers
    with the same pattern and window share one rulebook, and so do their
    gradients.
  }];
  let gradient = [{
    For each pair, the input site gets `matmul(g[o], transpose(kernel[t]))`, and
    `kernel[t]` gets the outer product of the input and `g[o]`. `bias` gets the
    sum of g.
  }];
  let meanings = !con(Sgrad_windowMeanings, groupsMeaning, (ins
      "submanifold: keeps x's own sites and centres the window, "
      "whatever `padding` says; needs an odd kernel and stride 1":$subm,
      "rounds the output's size up, which keeps the edge sites of "
      "an odd grid":$ceil_mode));
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel,
                    Optional<Sgrad_Dense>:$bias);
  let attrs = (ins Sgrad_List:$padding, Sgrad_List:$dilation, Sgrad_List:$stride,
                   Sgrad_I64<"1">:$groups, Sgrad_Bool<>:$subm,
                   Sgrad_Bool<>:$ceil_mode);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_SparseConvTranspose3dOp : Sgrad_OpWithGrad<"sparse_conv_transpose3d"> {
  let summary = [{
    Transposed convolution, which undoes the downsampling of an earlier op
  }];
  let description = [{
    It runs that op's rulebook backwards, so the result has that op's input
    sites. The kernel is [kD, kH, kW, C, O] and `bias` [O]. It is an error
    unless x has the rulebook's output sites and the kernel has its window.
  }];
  let gradient = [{
    As for `sparse_conv3d`, with the two sites of each pair swapped.
  }];
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel,
                    Sgrad_Rulebook:$rulebook, Optional<Sgrad_Dense>:$bias);
}

def Sgrad_SparseConvGenerative3dOp
    : Sgrad_OpWithGrad<"sparse_conv_generative3d"> {
  let summary = "Transposed convolution that makes new sites";
  let description = [{
    The operands and results are as for `sparse_conv3d`. Tap t of input site i
    adds to the output site `i * stride - padding + t * dilation`, and every
    site that a tap reaches exists. The output's sizes are those of
    `conv_transpose3d`.
  }];
  let gradient = "As for `sparse_conv3d`.";
  let meanings = !con(Sgrad_windowMeanings, groupsMeaning, (ins
      "what is cut from both sides of the output; by default 0":$padding,
      "extra size at the far end of the output, which a negative number "
      "cuts; by default 0":$output_padding));
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel,
                    Optional<Sgrad_Dense>:$bias);
  let attrs = (ins Sgrad_List:$padding, Sgrad_List:$output_padding,
                   Sgrad_List:$dilation, Sgrad_List:$stride,
                   Sgrad_I64<"1">:$groups);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_RulebookConvOp : Sgrad_OpWithGrad<"rulebook_conv"> {
  let summary = "Convolution along the pairs of a given rulebook";
  let description = [{
    The kernel is [kD, kH, kW, C / groups, O] and `bias` [O]. The result has the
    rulebook's output sites. It is an error unless x has the rulebook's input
    sites and the kernel has its window. One compiled function thus serves
    every stride, padding and dilation.
  }];
  let gradient = "As for `sparse_conv3d`.";
  let meanings = !con(groupsMeaning, (ins
      "goes from the rulebook's output sites to its input sites, as "
      "`sparse_conv_transpose3d` does":$reversed));
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$kernel,
                    Sgrad_Rulebook:$rulebook, Optional<Sgrad_Dense>:$bias);
  let attrs = (ins Sgrad_I64<"1">:$groups, Sgrad_Bool<>:$reversed);
}

def Sgrad_SparseMaxPool3dOp : Sgrad_OpWithGrad<"sparse_max_pool3d"> {
  let summary = "The largest stored value of each window";
  let description = [{
    The output sites and the rulebook are as for `sparse_conv3d`.
  }];
  let gradient = [{
    Each window's g goes to the site that won, and the first tap of a tie wins.
  }];
  let meanings = !con(Sgrad_windowMeanings, (ins
      "the step between windows; by default `kernel_size`":$stride));
  let inputs = (ins Sgrad_Sparse:$x);
  let attrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$stride,
                   Sgrad_List:$padding, Sgrad_Bool<>:$ceil_mode);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_SparsePool3dOp : Sgrad_OpWithGrad<"sparse_pool3d"> {
  let summary = "The average, sum or maximum of each window's stored values";
  let description = [{
    The output sites and the rulebook are as for `sparse_conv3d`. The average
    divides by the number of sites in the window, and not by its size.
  }];
  let gradient = [{
    Each site gets the g of every window that holds it, which `mean` divides by
    the number of sites there. With `max` it is as for `sparse_max_pool3d`.
  }];
  let meanings = !con(Sgrad_windowMeanings, (ins
      "the step between windows; by default `kernel_size`":$stride,
      "`mean`, `sum` or `max`":$kind));
  let inputs = (ins Sgrad_Sparse:$x);
  let attrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$stride,
                   Sgrad_List:$padding, Sgrad_List:$dilation,
                   Sgrad_Bool<>:$ceil_mode,
                   Sgrad_Choice<["mean", "sum", "max"]>:$kind);
  let byproducts = (outs Sgrad_Rulebook:$rulebook);
}

def Sgrad_RulebookPairsOp : Sgrad_Op<"rulebook_pairs"> {
  let summary = "Lists the pairs of a rulebook";
  let description = [{
    The result is i64 [3, pairs], whose rows are the tap, the input site and the
    output site. Taps count in row-major order, and sites in storage order. The
    pairs are sorted.
  }];
  let inputs = (ins Sgrad_Rulebook:$rulebook);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_GlobalPoolOp : Sgrad_OpWithGrad<"global_pool"> {
  let summary = "Combines the stored sites of each sample";
  let description = [{
    x is [N, sparse..., C] and the result a dense [N, C], with zeros for a sample
    that has no site.
  }];
  let gradient = [{
    Each site gets its sample's g, which `mean` divides by the number of sites.
    With `max` only the winning site gets it.
  }];
  let meanings = (ins "`mean`, `sum` or `max`":$kind);
  let inputs = (ins Sgrad_Sparse:$x);
  let attrs = (ins Sgrad_Choice<["mean", "sum", "max"]>:$kind);
}

def Sgrad_VoxelizeOp : Sgrad_OpWithGrad<"voxelize",
    [Sgrad_DeclaresResultType, Sgrad_MixesPrecisions]> {
  let summary = "Pools points into voxels";
  let description = [{
    Point p of `points` [P, 3] lies in the voxel `floor((p - origin) /
    voxel_size)` of the sample that `samples` [P] names. `origin` and
    `voxel_size` are [3], and the three columns give D, H and W. The result type
    is the grid [N, D, H, W, C], and `sizes` has one index for each of its
    dynamic sizes.

    A voxel holds the mean or the sum of its points' `features` [P, C]. `rows`
    gives each point's row among the voxels' values, or -1 if the point lies
    outside the grid. A sample outside [0, N) is an error.
  }];
  let gradient = [{
    Each point's `features` get its voxel's g, which `mean` divides by the
    number of points there. The other operands get none.
  }];
  let meanings = (ins "`mean` or `sum`":$kind);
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
