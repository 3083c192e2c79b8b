//===- ConvOps.td - Dense convolutions ---------------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_CONVOPS_TD
#define SPARSEGRAD_DIALECT_OPS_CONVOPS_TD

include "SparseGrad/Dialect/OpBase.td"

class Sgrad_ConvOp<string mnemonic, int rank, string kind, string weightShape,
                   dag moreAttrs = (ins)>
    : Sgrad_OpWithGrad<mnemonic> {
  let summary = !if(!eq(kind, "Plain"), "Convolution", kind # " convolution")
      # " over " # rank # " spatial dimensions";
  let description = "It means what PyTorch's does. x is [N, C, spatial...], "
      "where N is optional, and `weight` is " # weightShape # ".";
  let gradient = [{
    x gets g convolved with `weight` in the opposite direction, `weight` gets
    the correlation of x with g, and `bias` gets the sum of g in each channel.
  }];
  let meanings = !con(Sgrad_windowMeanings, (ins
      "only checked against the weight; by default the weight's":$kernel_size,
      "extra size at the far end of the output; by default 0":$output_padding));
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$weight,
                    Optional<Sgrad_Dense>:$bias);
  let attrs = !con((ins Sgrad_List:$kernel_size, Sgrad_List:$stride,
                        Sgrad_List:$padding), moreAttrs);

  defvar conv = "Convolution(*this, " # rank # ", Convolution::" # kind # ")";
  let shapeRule = conv # ".check(rule);";
  let decomposition = "return {" # conv # ".build(b)};";
}

defvar dilated = (ins Sgrad_List:$dilation);

foreach rank = [2, 3] in {
  def Sgrad_Conv#rank#dOp : Sgrad_ConvOp<"conv" # rank # "d", rank, "Plain",
      "[O, C, window...]">;
  def Sgrad_ConvDilated#rank#dOp : Sgrad_ConvOp<"conv_dilated" # rank # "d",
      rank, "Plain", "[O, C, window...]", dilated>;
  def Sgrad_ConvTranspose#rank#dOp : Sgrad_ConvOp<"conv_transpose" # rank # "d",
      rank, "Transposed", "[C, O, window...]",
      !con(dilated, (ins Sgrad_List:$output_padding))>;
}

def Sgrad_ConvDepthwise2dOp : Sgrad_ConvOp<"conv_depthwise2d", 2, "Depthwise",
    "[C * multiplier, 1, kH, kW]", dilated>;

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_CONVOPS_TD
