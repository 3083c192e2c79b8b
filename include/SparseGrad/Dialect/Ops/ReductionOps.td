//===- ReductionOps.td - Reductions and normalisation ------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD
#define SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD

include "SparseGrad/Dialect/OpBase.td"

class Sgrad_ReduceOp<string mnemonic, Type operand>
    : Sgrad_OpWithGrad<mnemonic> {
  let meanings = (ins
      "the dimensions to reduce; by default all":$dims,
      "keeps each reduced dimension, with size 1":$keep_dims);
  let inputs = (ins operand:$x);
  let attrs = (ins Sgrad_List:$dims, Sgrad_Bool<>:$keep_dims);
  let outputs = (outs Sgrad_AnyDense:$result);
}

def Sgrad_SumOp : Sgrad_ReduceOp<"sum", Sgrad_Float> {
  let summary = "Sums over `dims`";
  let description = [{
    The result is dense unless its type says otherwise. A sparse result needs a
    sparse x, has the sparse dimensions of x that remain, and stores each sum to
    which an entry contributes. Long sums of a dense f32 x accumulate in f64.
  }];
  let outputs = (outs Sgrad_Any:$result);
  let gradient = "Each element gets the g of its sum.";
}

def Sgrad_MeanOp : Sgrad_ReduceOp<"mean", Sgrad_Float> {
  let summary = "Averages over `dims`";
  let description = [{
    It divides by the number of all elements, so what a sparse x does not store
    counts as zeros.
  }];
  let gradient = "Each element gets the g of its mean, divided by that number.";
}

class Sgrad_ExtremumOp<string mnemonic, string what>
    : Sgrad_ReduceOp<mnemonic, Sgrad_AnyDense> {
  let summary = "The " # what # " element over `dims`";
  let description = [{
    If any of the elements is NaN, so is the result. Reducing over no elements
    is an error.
  }];
  let gradient = [{
    The elements that equal the result share its g equally. With
    `sgrad.first_wins = true`, the first of them, or the first NaN, gets it all.
  }];
  let savesResult = true;
  let gradDecomposition = "";
}

def Sgrad_MaxOp : Sgrad_ExtremumOp<"max", "largest">;
def Sgrad_MinOp : Sgrad_ExtremumOp<"min", "smallest">;

def Sgrad_ArgmaxOp : Sgrad_Op<"argmax"> {
  let summary = "The position of the largest element along `dim`";
  let description = [{
    The result holds i64. A NaN counts as the largest, and of equal elements the
    first wins.
  }];
  let meanings = (ins
      "the dimension to search":$dim,
      "keeps each reduced dimension, with size 1":$keep_dims);
  let inputs = (ins Sgrad_AnyDense:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim, Sgrad_Bool<>:$keep_dims);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_ArgsortOp : Sgrad_Op<"argsort"> {
  let summary = "The positions that would sort x along `dim`";
  let description = [{
    The result holds i64. Equal elements keep their order, in either direction. A
    NaN counts as the largest, and -0 equals 0. With `count`, it gives only the first
    so many positions, which are selected without sorting the rest.
  }];
  let meanings = (ins
      "the dimension to sort":$dim,
      "puts the largest element first":$descending);
  let inputs = (ins Sgrad_AnyDense:$x, Optional<Index>:$count);
  let attrs = (ins Sgrad_I64<"-1">:$dim, Sgrad_Bool<>:$descending);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_CumsumOp : Sgrad_RuleOp<"cumsum"> {
  let summary = "Running sums along `dim`";
  let description = "Floats are summed in f64, and integers wrap.";
  let gradient = "The running sums of g, in the other direction.";
  let meanings = (ins
      "the dimension to sum along":$dim,
      "starts at the last element":$reverse);
  let inputs = (ins Sgrad_AnyDense:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim, Sgrad_Bool<>:$reverse);
  let outputs = (outs Sgrad_AnyDense:$result);
}

class Sgrad_SoftmaxLikeOp<string mnemonic> : Sgrad_OpWithGrad<mnemonic> {
  let meanings = (ins "the dimension to normalise":$dim);
  let inputs = (ins Sgrad_Float:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim);
  let savesOperands = false;
  let savesResult = true;
  let shapeRule = "rule.getDim(getDim(), getX()); rule.yieldLike(getX());";
  let gradDecomposition = "";
}

def Sgrad_SoftmaxOp : Sgrad_SoftmaxLikeOp<"softmax"> {
  let summary = "`exp(x) / sum(exp(x))` along `dim`";
  let description = [{
    On a sparse x only the stored entries take part. Along a sparse dimension of
    a hybrid, each position in the block has a softmax of its own. A row of only
    -inf gives zeros, or with `sgrad.safe = false` NaN, as in PyTorch.
  }];
  let gradient = "`y * (g - sum(g * y))`, with the sum along `dim`.";
}

def Sgrad_LogSoftmaxOp : Sgrad_SoftmaxLikeOp<"log_softmax"> {
  let summary = "`x - log(sum(exp(x)))` along `dim`";
  let description = "On a sparse x only the stored entries take part.";
  let gradient = "`g - exp(y) * sum(g)`, with the sum along `dim`.";
}

def Sgrad_SegmentSoftmaxOp : Sgrad_OpWithGrad<"segment_softmax"> {
  let summary = "Softmax among the slices along `dim` that share an index";
  let description = [{
    `indices` has an element in [0, `count`) for each slice, in any order. With
    the targets of a graph's edges, it normalises the scores of each node's
    incoming edges. A group of only -inf gives zeros, or with
    `sgrad.safe = false` NaN.
  }];
  let gradient = "`y * (g - sum(g * y))`, with the sum over each group.";
  let meanings = (ins "the dimension that has a slice for each index":$dim);
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Indices:$indices, Index:$count);
  let attrs = (ins Sgrad_I64<"0">:$dim);
  let savesResult = true;
  let gradDecomposition = "";
}

defvar normAttrs = (ins Sgrad_F64<"1e-5">:$eps, Sgrad_I64<"-1">:$channel_dim);
defvar normMeanings = (ins "added to the variance":$eps,
                           "the dimension of the channels":$channel_dim);

def Sgrad_BatchNormOp : Sgrad_OpWithGrad<"batch_norm"> {
  let summary = "Normalises each channel by its own statistics";
  let description = [{
    Gives `(x - mean) / sqrt(variance + eps) * scale + bias`, the mean and the
    biased variance. The statistics are taken over all other dimensions or, on a
    sparse x, over the stored sites, and are zeros if there is nothing to take
    them over. The channels of a sparse x must be one of its dense dimensions.
  }];
  let gradient = [{
    With h the normalised x, `bias` gets `sum(g)`, `scale` gets `sum(g * h)`,
    and x gets `scale * (g - mean(g) - h * mean(g * h)) / sqrt(variance + eps)`.
    Cotangents of the mean and the variance also flow to x.
  }];
  let meanings = normMeanings;
  let inputs = (ins Sgrad_Float:$x, Sgrad_Dense:$scale, Sgrad_Dense:$bias);
  let attrs = normAttrs;
  let outputs = (outs Sgrad_Float:$result, Sgrad_Dense:$mean,
                      Sgrad_Dense:$variance);
  let gradDecomposition = "";
}

def Sgrad_BatchNormInferenceOp : Sgrad_OpWithGrad<"batch_norm_inference"> {
  let summary = "Normalises each channel by given statistics";
  let description = "Gives `(x - mean) / sqrt(variance + eps) * scale + bias`.";
  let gradient = [{
    x gets `g * scale / sqrt(variance + eps)`. The other four operands are
    differentiable too.
  }];
  let meanings = normMeanings;
  let inputs = (ins Sgrad_Float:$x, Sgrad_Dense:$scale, Sgrad_Dense:$bias,
                    Sgrad_Dense:$mean, Sgrad_Dense:$variance);
  let attrs = normAttrs;
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_REDUCTIONOPS_TD
