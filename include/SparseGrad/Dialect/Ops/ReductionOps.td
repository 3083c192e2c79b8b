//===- ReductionOps.td - Reductions and normalisation ------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD
#define SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD

include "SparseGrad/Dialect/OpBase.td"

class Sgrad_ReduceOp<string mnemonic, Type operand>
    : Sgrad_OpWithGrad<mnemonic> {
  let inputs = (ins operand:$x);
  let attrs = (ins Sgrad_List:$dims, Sgrad_Bool<>:$keep_dims);
  let outputs = (outs Sgrad_AnyDense:$result);
}

def Sgrad_SumOp : Sgrad_ReduceOp<"sum", Sgrad_Float> {
  let summary = "Sums over `dims`, by default all";
  let description = "The result is dense. Long f32 sums accumulate in f64.";
}

def Sgrad_MeanOp : Sgrad_ReduceOp<"mean", Sgrad_Float> {
  let summary = "Averages over `dims`, by default all";
  let description = "It divides by the dense count, also for a sparse x.";
}

class Sgrad_ExtremumOp<string mnemonic, string what>
    : Sgrad_ReduceOp<mnemonic, Sgrad_AnyDense> {
  let summary = "The " # what # " element over `dims`, by default all";
  let description = [{
    NaN propagates, and ties share the gradient equally. Reducing over no elements
    is an error.
  }];
  let savesResult = true;
  let gradDecomposition = "";
}

def Sgrad_MaxOp : Sgrad_ExtremumOp<"max", "largest">;
def Sgrad_MinOp : Sgrad_ExtremumOp<"min", "smallest">;

def Sgrad_ArgmaxOp : Sgrad_Op<"argmax"> {
  let summary = "The position of the largest element along `dim`";
  let description = "An i64: that of the first NaN, or else the first of a tie.";
  let inputs = (ins Sgrad_AnyDense:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim, Sgrad_Bool<>:$keep_dims);
  let outputs = (outs Sgrad_Indices:$result);
}

class Sgrad_SoftmaxLikeOp<string mnemonic> : Sgrad_OpWithGrad<mnemonic> {
  let inputs = (ins Sgrad_Float:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim);
  let savesOperands = false;
  let savesResult = true;
  let shapeRule = "rule.getDim(getDim(), getX()); rule.yieldLike(getX());";
  let gradDecomposition = "";
}

def Sgrad_SoftmaxOp : Sgrad_SoftmaxLikeOp<"softmax"> {
  let summary = "`exp(x) / sum(exp(x)) along `dim``";
  let description = [{
    On a sparse x it runs over the stored entries, each element of a block apart.
    A row of only -inf gives zeros.
  }];
}

def Sgrad_LogSoftmaxOp : Sgrad_SoftmaxLikeOp<"log_softmax"> {
  let summary = "`x - log(sum(exp(x))) along `dim``";
  let description = "On a sparse x it runs over the stored entries.";
}

defvar normAttrs = (ins Sgrad_F64<"1e-5">:$eps, Sgrad_I64<"-1">:$channel_dim);

def Sgrad_BatchNormOp : Sgrad_OpWithGrad<"batch_norm"> {
  let summary = "Normalises each channel by its own statistics";
  let description = [{
    Gives y, the mean and the biased variance, taken over all other dimensions or,
    on a sparse x, over the stored sites. Without any rows both are zeros. The
    channels of a sparse x are one of its dense dimensions.
  }];
  let inputs = (ins Sgrad_Float:$x, Sgrad_Dense:$scale, Sgrad_Dense:$bias);
  let attrs = normAttrs;
  let outputs = (outs Sgrad_Float:$result, Sgrad_Dense:$mean,
                      Sgrad_Dense:$variance);
  let gradDecomposition = "";
}

def Sgrad_BatchNormInferenceOp : Sgrad_OpWithGrad<"batch_norm_inference"> {
  let summary = "Normalises each channel by given statistics";
  let description = "(x - mean) / sqrt(variance + eps) * scale + bias.";
  let inputs = (ins Sgrad_Float:$x, Sgrad_Dense:$scale, Sgrad_Dense:$bias,
                    Sgrad_Dense:$mean, Sgrad_Dense:$variance);
  let attrs = normAttrs;
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD
