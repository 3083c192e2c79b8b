//===- PoolingOps.td - Pooling, folding and unfolding ------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD
#define SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD

include "SparseGrad/Dialect/OpBase.td"

defvar poolAttrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$stride,
                        Sgrad_List:$padding, Sgrad_Bool<>:$ceil_mode);

// x is [N, C, spatial...] or [C, spatial...]. One C++ template for each kind
// serves two and three spatial dimensions.
class Sgrad_SpatialOp<string mnemonic, string kind, int rank>
    : Sgrad_OpWithGrad<mnemonic> {
  let inputs = (ins Sgrad_Dense:$x);
  let shapeRule = "check" # kind # "(rule, *this, " # rank # ");";
  let decomposition = "return build" # kind # "(b, *this, " # rank # ");";
  let gradDecomposition = "return {build" # kind # "Grad(b, *this, " # rank # ")};";
}

foreach rank = [2, 3] in {
  def Sgrad_AvgPool#rank#dOp
      : Sgrad_SpatialOp<"avg_pool" # rank # "d", "AvgPool", rank> {
    let summary = "The mean of each window";
    let description = "`stride` defaults to `kernel_size`, and `padding` to 0.";
    let attrs = !con(poolAttrs, (ins Sgrad_Bool<"true">:$count_include_pad));
  }

  def Sgrad_MaxPool#rank#dOp
      : Sgrad_SpatialOp<"max_pool" # rank # "d", "MaxPool", rank> {
    let summary = "The largest element of each window, and its position";
    let description = [{
      `stride` defaults to `kernel_size`, `padding` to 0 and `dilation` to 1. A
      position counts within its channel, and the first of a tie wins.
    }];
    let attrs = !con(poolAttrs, (ins Sgrad_List:$dilation));
    let byproducts = (outs Sgrad_Indices:$indices);
  }

  def Sgrad_MaxUnpool#rank#dOp
      : Sgrad_SpatialOp<"max_unpool" # rank # "d", "MaxUnpool", rank> {
    let summary = "Puts each element at its position, among zeros";
    let description = [{
      A position outside `output_size` is an error. Of elements with the same
      position the last is kept, and each receives the gradient.
    }] # !if(!eq(rank, 3), "  `stride` and `padding` do not affect the result.", "");
    let inputs = (ins Sgrad_Dense:$x, Sgrad_Indices:$indices);
    let attrs = !con((ins Sgrad_I64List:$output_size),
        !if(!eq(rank, 3), (ins Sgrad_List:$stride, Sgrad_List:$padding), (ins)));
  }
}

defvar foldAttrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$dilation,
                        Sgrad_List:$padding, Sgrad_List:$stride);

def Sgrad_Im2colOp : Sgrad_SpatialOp<"im2col", "Im2col", 2> {
  let summary = "Unfolds each window into a column";
  let description = [{
    [N, C, H, W] gives [N, C * kH * kW, windows]; N is optional. `dilation` and
    `stride` default to 1, and `padding` to 0.
  }];
  let attrs = foldAttrs;
}

def Sgrad_Col2imOp : Sgrad_SpatialOp<"col2im", "Col2im", 2> {
  let summary = "Sums columns back into their windows";
  let description = "The adjoint of `im2col` on an image of `output_size`.";
  let attrs = !con((ins Sgrad_I64List:$output_size), foldAttrs);
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD
