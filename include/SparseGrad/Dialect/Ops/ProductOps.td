//===- ProductOps.td - Matrix products and attention -------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD
#define SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_MatmulOp : Sgrad_OpWithGrad<"matmul"> {
  let summary = "Matrix product";
  let description = [{
    Multiplies a of [B..., M, K] by b of [B..., K, N], or by a vector [B..., K].
    Either operand may be sparse, but not hybrid; for that, see `aggregate`. The
    result is dense unless both are sparse. It then stores every element to
    which a pair of stored entries contributes, even if the sum is zero.

    One sparse matrix may serve a whole batch of dense ones, on either side, and is
    not copied. For a of [B, M, K], the result's rank tells a sparse b of [K, N] from
    a batch of vectors.
  }];
  let gradient = [{
    a gets `matmul(g, transpose(b))` and b gets `matmul(transpose(a), g)`. For a
    sparse operand only its stored entries are computed.
  }];
  let inputs = (ins Sgrad_Float:$a, Sgrad_Float:$b);
}

def Sgrad_MaskedMatmulOp : Sgrad_OpWithGrad<"masked_matmul"> {
  let summary = "The matrix product of x and y, at the mask's entries only";
  let description = [{
    x is [B..., M, K], y [B..., K, N] and the mask [B..., M, N]. The mask's values
    are ignored. It is fastest when y is a `transpose`, which then costs nothing.
  }];
  let gradient = [{
    x gets `matmul(g, transpose(y))` and y gets `matmul(transpose(x), g)`, where
    g is sparse. The mask gets none.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$y, Sgrad_AnySparse:$mask);
  let structural = [2];
}

def Sgrad_AddmmOp : Sgrad_OpWithGrad<"addmm"> {
  let summary = "`beta * input + alpha * matmul(x, y)`";
  let description = [{
    x and y are matrices, and `input` broadcasts to their product. The result is
    dense unless all three are sparse, and then stores the entries of `input` and
    those of the product. With beta = 0, `input` is ignored, NaN and pattern included.
  }];
  let gradient = [{
    `input` gets `beta * g`, summed over where it stretched. x and y get the
    gradients of `matmul`, times `alpha`.
  }];
  let meanings = (ins "scales the product":$alpha, "scales `input`":$beta);
  let inputs = (ins Sgrad_Float:$input, Sgrad_Float:$x, Sgrad_Float:$y);
  let attrs = (ins Sgrad_F64<"1.0">:$alpha, Sgrad_F64<"1.0">:$beta);
}

def Sgrad_SegmentMatmulOp : Sgrad_OpWithGrad<"segment_matmul"> {
  let summary = "Multiplies each row by the matrix that its index names";
  let description = [{
    x is [N, K], `weights` is [S, K, M], and `indices` has an element in [0, S)
    for each row, in any order. Row i of the result is `x[i]` times
    `weights[indices[i]]`. With the types of a graph's nodes or edges, this is a
    linear layer for each type. The rows of one type share one matrix product.
  }];
  let gradient = [{
    `x[i]` gets `g[i]` times the transpose of its matrix. A matrix gets
    `matmul(transpose(x), g)` over its own rows, and zeros if it has none.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$weights, Sgrad_Indices:$indices);
}

def Sgrad_PolynomialOp : Sgrad_RuleOp<"polynomial"> {
  let summary = "Sparse polynomials of each row, the same for all its channels";
  let description = [{
    The operands and results are matrices with equally many rows. A *run* is the
    columns `first + c * step` of one of them, for each channel c below `count`.
    A *term* multiplies its coefficient by some runs of operands, channel by
    channel, and adds that to a run of a result. Results start as zeros. With a
    step of 0, an operand's column serves all channels, and a result's sums them.

    This is how a tensor product of irreducible representations skips its zero
    coefficients. A column that no term names is not read, so an infinity or a
    NaN in it has no effect.
  }];
  let gradient = [{
    Another `polynomial`, in which each factor has traded places with its term's
    result.
  }];
  let meanings = (ins
      "the number of columns of each operand, and then of each result":$widths,
      "four numbers for each run: its matrix as a position in `widths`, `first`, `step` and `count`":$runs,
      "for each term, the position in `runs` of its result and then of `degree` factors, with -1 for none":$terms,
      "one for each term":$coefficients,
      "the most factors that a term may have":$degree);
  let inputs = (ins Variadic<Sgrad_Dense>:$matrices);
  let attrs = (ins Sgrad_I64List:$widths, Sgrad_I64List:$runs,
      Sgrad_I64List:$terms, DenseF64ArrayAttr:$coefficients, Sgrad_I64<>:$degree);
  let outputs = (outs Variadic<Sgrad_Dense>:$results);
  let methods = [{
    bool $cppClass::isDifferentiableOperand(unsigned) { return true; }
    bool $cppClass::isDifferentiableResult(unsigned) { return true; }
  }];
}

def Sgrad_AggregateOp : Sgrad_OpWithGrad<"aggregate"> {
  let summary = "Combines the features of each row's neighbours";
  let description = [{
    Row i of the result combines `a[i, j] * x[j]` over the stored entries in row
    i of a. a is [N, M] or, with a weight for each head, [N, M, H]. x is [M, F]
    or [M, H, F]. An empty row gives 0.

    Duplicate entries were summed when a was made, so a repeated edge is one
    entry with the total weight, and does not count twice in a mean, max or min.
    With the edges (0, 0), (0, 0) and (0, 1), each of weight 1, and x = [[1],
    [4]], row 0 combines 2 and 4, and its mean is 3.
  }];
  let gradient = [{
    Each term `a[i, j] * x[j]` gets `g[i]`, which `mean` divides by the number
    of entries in the row. With `max` and `min` only the winning term gets it,
    and the first of a tie wins.
  }];
  let meanings = (ins "`sum`, `mean`, `max` or `min`":$kind);
  let inputs = (ins Sgrad_Sparse:$a, Sgrad_Dense:$x);
  let attrs = (ins Sgrad_Choice<["sum", "mean", "max", "min"]>:$kind);
}

def Sgrad_AttentionOp : Sgrad_OpWithGrad<"attention"> {
  let summary = "Softmax attention along the entries of a sparse mask";
  let description = [{
    The score of the mask's entry (i, j) is `leaky_relu(scale * s)`, where s is
    `dot(query[i], key[j])` or, if `additive`, `query[i] + key[j]`. A softmax
    over each row, followed by `dropout`, turns the scores into weights, and row
    i of the result is the weighted sum of `value[j]`. Nothing is stored for
    each entry.

    The mask is [B..., N, M], `value` is [B..., M, H..., F], and `query` is
    [B..., N, H..., K], without K if additive. The second result is the
    logarithm of each row's sum of exponentials. You need not write this op: the
    compiler finds it in programs that spell out the steps.

    Each of `masks` is dense and broadcasts to [B..., N, M]. An entry is dropped,
    before all else, where one of them is zero, and a row without entries gives 0.
    Paddle's `key_padding_mask` is one of [B, 1, M], and its `attn_mask` one of [N, M].
  }];
  let gradient = [{
    `query`, `key` and `value` get the gradients of those steps, for which the
    weights are computed again. None flows to a mask or from `log_sum_exp`.
  }];
  let meanings = (ins
      "adds query and key, as GAT does":$additive,
      "scales the scores":$scale,
      "the slope for negative scores":$negative_slope,
      "the probability of dropping a weight":$p);
  let inputs = (ins Sgrad_AnySparse:$mask, Sgrad_Dense:$query, Sgrad_Dense:$key,
                    Sgrad_Dense:$value, I64:$seed, I1:$training,
                    Variadic<Sgrad_AnyDense>:$masks);
  let attrs = (ins Sgrad_Bool<>:$additive, Sgrad_F64<"1.0">:$scale,
                   Sgrad_F64<"1.0">:$negative_slope, Sgrad_F64<"0.0">:$p);
  let byproducts = (outs Sgrad_Dense:$log_sum_exp);
  let structural = [0];
  let savesResult = true;
  let gradDecomposition = "";
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_PRODUCTOPS_TD
