//===- PoolingOps.td - Pooling, folding and unfolding ------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD
#define SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD

include "SparseGrad/Dialect/OpBase.td"

defvar poolAttrs = (ins Sgrad_I64List:$kernel_size, Sgrad_List:$stride,
                        Sgrad_List:$padding, Sgrad_Bool<>:$ceil_mode);

defvar poolMeanings = !con(Sgrad_windowMeanings, (ins
    "the step between windows; by default `kernel_size`":$stride));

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
    let description = "x is [N, C, spatial...], where N is optional.";
    let gradient = [{
      Each window's g, divided as its mean was, goes to all of its elements.
    }];
    let meanings = !con(poolMeanings, (ins
        "whether the padding counts towards the divisor":$count_include_pad));
    let attrs = !con(poolAttrs, (ins Sgrad_Bool<"true">:$count_include_pad));
  }

  def Sgrad_MaxPool#rank#dOp
      : Sgrad_SpatialOp<"max_pool" # rank # "d", "MaxPool", rank> {
    let summary = "The largest element of each window, and its position";
    let description = [{
      x is [N, C, spatial...], where N is optional. A position counts the
      elements of one channel in row-major order. Of equal elements the first
      wins.
    }];
    let gradient = "Each window's g goes to the element that won.";
    let meanings = poolMeanings;
    let attrs = !con(poolAttrs, (ins Sgrad_List:$dilation));
    let byproducts = (outs Sgrad_Indices:$indices);
  }

  def Sgrad_MaxUnpool#rank#dOp
      : Sgrad_SpatialOp<"max_unpool" # rank # "d", "MaxUnpool", rank> {
    let summary = "Puts each element at its position, among zeros";
    let description = [{
      It undoes max pooling, given the positions that the pooling returned. A
      position outside `output_size` is an error. If several elements have the
      same position, the last is kept.
    }];
    let gradient = [{
      Each element gets g at its position, even if it was overwritten.
    }];
    let meanings = (ins
        "the result's spatial sizes":$output_size,
        "has no effect":$stride,
        "has no effect":$padding);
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
    An x of [N, C, H, W] gives [N, C * kH * kW, windows]. N is optional.
  }];
  let gradient = "`col2im` of g.";
  let meanings = Sgrad_windowMeanings;
  let attrs = foldAttrs;
}

def Sgrad_Col2imOp : Sgrad_SpatialOp<"col2im", "Col2im", 2> {
  let summary = "Sums columns back into their windows";
  let description = [{
    It puts each element where `im2col` would have read it, and adds up those
    that overlap.
  }];
  let gradient = "`im2col` of g.";
  let meanings = !con(Sgrad_windowMeanings, (ins
      "the image's height and width":$output_size));
  let attrs = !con((ins Sgrad_I64List:$output_size), foldAttrs);
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_POOLINGOPS_TD
