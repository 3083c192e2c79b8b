//===- KernelOps.td - The hand-tuned kernels ---------------*- tablegen -*-===//
//
// Runtime/Device.h specifies them. Those with a rule are multilinear, and their
// gradients are again among them, which gives derivatives of any order.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_RT_KERNELOPS_TD
#define SPARSEGRAD_DIALECT_RT_KERNELOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"

class Rt_KernelOp<string mnemonic, string what, list<Trait> traits = [Rt_Rule]>
    : Rt_CallOp<mnemonic, what, traits> {
  let results = (outs Rt_Buffer:$result);
}

def Rt_SpmmOp : Rt_KernelOp<"spmm", "Sparse times dense, with an epilogue"> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$values, Rt_Buffer:$x,
      Optional<Rt_Buffer>:$addend, Sgrad_Bool<>:$transposed,
      Sgrad_F64<"1.0">:$alpha, Sgrad_F64<"1.0">:$beta, Sgrad_Bool<>:$relu,
      Sgrad_F64<"0.0">:$negative_slope);
}

def Rt_SpmmBackwardOp
    : Rt_KernelOp<"spmm_backward", "Both gradients of `spmm` in one walk", []> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$values, Rt_Buffer:$x,
                       Rt_Buffer:$cotangent, Sgrad_F64<"1.0">:$alpha);
  let results = (outs Rt_Buffer:$values_gradient, Rt_Buffer:$x_gradient);
}

def Rt_SddmmOp : Rt_KernelOp<"sddmm", "Dot products of rows, at each entry"> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$x, Rt_Buffer:$y,
                       Sgrad_F64<"1.0">:$alpha);
}

def Rt_SpmmArgBestOp
    : Rt_KernelOp<"spmm_arg_best", "The entry with each row's best term", []> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$x,
                       Optional<Rt_Buffer>:$values, BoolAttr:$largest);
}

def Rt_SpgemmOp : Rt_KernelOp<"spgemm", "Sparse times sparse, at a mask"> {
  let arguments = (ins Sgrad_Pattern:$lhs, Rt_Buffer:$lhs_values,
                       Sgrad_Pattern:$rhs, Rt_Buffer:$rhs_values,
                       Sgrad_Pattern:$mask, Sgrad_I64<>:$rank);
}

def Rt_GemmOp : Rt_KernelOp<"gemm", "Dense times dense"> {
  let arguments = (ins Rt_Buffer:$lhs, Rt_Buffer:$rhs,
                       Sgrad_Bool<>:$transpose_lhs, Sgrad_Bool<>:$transpose_rhs);
}

defvar attentionOperands = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$query,
    Rt_Buffer:$key, Rt_Buffer:$value, I64:$seed, F64:$dropout);
defvar attentionAttrs = (ins Sgrad_Bool<>:$additive, Sgrad_F64<"1.0">:$scale,
                             Sgrad_F64<"1.0">:$negative_slope);

def Rt_AttentionOp : Rt_KernelOp<"attention", "Fused attention", []> {
  let arguments = !con(attentionOperands, attentionAttrs);
  let results = (outs Rt_Buffer:$result, Rt_Buffer:$log_sum_exp);
}

def Rt_AttentionBackwardOp
    : Rt_KernelOp<"attention_backward", "The gradients of `attention`", []> {
  let arguments = !con(attentionOperands,
      (ins Rt_Buffer:$result, Rt_Buffer:$log_sum_exp, Rt_Buffer:$cotangent),
      attentionAttrs);
  let results = (outs Rt_Buffer:$query_gradient, Rt_Buffer:$key_gradient,
                      Rt_Buffer:$value_gradient);
}

def Rt_SparseConvOp : Rt_KernelOp<"sparse_conv", "Applies a rulebook"> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, Rt_Buffer:$x, Rt_Buffer:$kernel,
      Sgrad_I64<"1">:$groups, Sgrad_Bool<>:$reversed, Sgrad_Bool<>:$adjoint);
}

def Rt_SparseConvKernelGradOp : Rt_KernelOp<"sparse_conv_kernel_grad",
    "The gradient of `sparse_conv`'s kernel"> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, Rt_Buffer:$x,
      Rt_Buffer:$cotangent, Sgrad_I64<"1">:$groups, Sgrad_Bool<>:$reversed);
}

// `sizes` are the result's.
class Rt_ConvLikeOp<string mnemonic, string what, dag buffers>
    : Rt_KernelOp<mnemonic, what> {
  let arguments = !con(buffers, (ins Variadic<Index>:$sizes,
      BoolAttr:$depthwise, DenseI64ArrayAttr:$dilation,
      DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$stride));
}

def Rt_ConvOp : Rt_ConvLikeOp<"conv", "Dense convolution",
    (ins Rt_Buffer:$x, Rt_Buffer:$weight)>;
def Rt_ConvInputGradOp : Rt_ConvLikeOp<"conv_input_grad",
    "The gradient of `conv`'s input",
    (ins Rt_Buffer:$cotangent, Rt_Buffer:$weight)>;
def Rt_ConvWeightGradOp : Rt_ConvLikeOp<"conv_weight_grad",
    "The gradient of `conv`'s weight", (ins Rt_Buffer:$x, Rt_Buffer:$cotangent)>;

def Rt_ScatterOp : Rt_KernelOp<"scatter", "Sums or maximises slices by index"> {
  let arguments = (ins Rt_Buffer:$indices, Rt_Buffer:$updates, Index:$size,
                       Sgrad_I64<"0">:$axis, Sgrad_Bool<>:$maximum);
}

def Rt_PutOp : Rt_KernelOp<"put", "Puts elements among zeros by index", []> {
  let description = "Of a repeated index, the last one stays.";
  let arguments = (ins Rt_Buffer:$indices, Rt_Buffer:$updates, Index:$size);
}

def Rt_UniformOp : Rt_KernelOp<"uniform", "Uniform draws in [0, 1)", []> {
  let arguments = (ins I64:$seed, Variadic<Index>:$sizes);
}

def Rt_KeepMaskOp : Rt_KernelOp<"keep_mask", "What dropout keeps", []> {
  let arguments = (ins I64:$seed, F64:$dropout, Variadic<Index>:$sizes);
}

def Rt_FoldSeedOp : Rt_CallOp<"fold_seed", "Derives a seed"> {
  let arguments = (ins I64:$seed, I64:$data);
  let results = (outs I64:$result);
}

#endif // SPARSEGRAD_DIALECT_RT_KERNELOPS_TD
