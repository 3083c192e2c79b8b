//===- ProductOps.td - Matrix products and attention -------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD
#define SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_MatmulOp : Sgrad_OpWithGrad<"matmul"> {
  let summary = "Matrix product";
  let description = [{
    [B..., M, K] times [B..., K, N], or times a vector [B..., K]. Either operand
    may be sparse, without blocks: see `aggregate` for those. The result is dense
    unless both are sparse, when it has their structural pattern.

    ```mlir
    %y = sgrad.matmul %a, %x
        : (tensor<?x?xf32, #CSR>, tensor<?x16xf32>) -> tensor<?x16xf32>
    ```
  }];
  let inputs = (ins Sgrad_Float:$a, Sgrad_Float:$b);
}

def Sgrad_MaskedMatmulOp : Sgrad_OpWithGrad<"masked_matmul"> {
  let summary = "The product of x and y, at the mask's pattern only";
  let description = [{
    x is [B..., M, K], y [B..., K, N] and the mask [B..., M, N]. The mask's values
    are ignored. It is fastest when y is a `transpose`, which then costs nothing.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$y, Sgrad_Sparse:$mask);
  let structural = [2];
}

def Sgrad_AddmmOp : Sgrad_OpWithGrad<"addmm"> {
  let summary = "`beta * input + alpha * x * y`";
  let description = [{
    x and y are matrices, at most one of them sparse, and `input` broadcasts to
    their product. With beta = 0, `input` is ignored, NaN included.
  }];
  let inputs = (ins Sgrad_Float:$input, Sgrad_Float:$x, Sgrad_Float:$y);
  let attrs = (ins Sgrad_F64<"1.0">:$alpha, Sgrad_F64<"1.0">:$beta);
}

def Sgrad_AggregateOp : Sgrad_OpWithGrad<"aggregate"> {
  let summary = "Combines each row's neighbours";
  let description = [{
    Row i combines a[i, j] * x[j] over the stored entries of a's row i. a is
    [N, M] or, with a weight for each head, [N, M, H]; x is [M, F] or [M, H, F].
    An empty row gives 0. With `max` and `min`, the first of a tie gets the
    gradient.
  }];
  let inputs = (ins Sgrad_Sparse:$a, Sgrad_Dense:$x);
  let attrs = (ins Sgrad_Choice<["sum", "mean", "max", "min"]>:$kind);
}

def Sgrad_AttentionOp : Sgrad_OpWithGrad<"attention"> {
  let summary = "Softmax attention over a pattern, with nothing stored per entry";
  let description = [{
    The score of the mask's entry (i, j) is leaky_relu(scale * s), where s is
    dot(query[i], key[j]) or, if `additive`, query[i] + key[j]. A softmax over
    each row and a `dropout` give the weights of the rows of `value`.

    The mask is [B..., N, M], `value` [B..., M, H..., F] and `query`
    [B..., N, H..., K], without K if additive. The second result is each row's
    log-sum-exp. The compiler finds this op in programs written without it.
  }];
  let inputs = (ins Sgrad_Sparse:$mask, Sgrad_Dense:$query, Sgrad_Dense:$key,
                    Sgrad_Dense:$value, I64:$seed, I1:$training);
  let attrs = (ins Sgrad_Bool<>:$additive, Sgrad_F64<"1.0">:$scale,
                   Sgrad_F64<"1.0">:$negative_slope, Sgrad_F64<"0.0">:$p);
  let byproducts = (outs Sgrad_Dense:$log_sum_exp);
  let structural = [0];
  let savesResult = true;
  let gradDecomposition = "";
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD
