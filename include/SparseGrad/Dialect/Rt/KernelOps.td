//===- KernelOps.td - The hand-tuned kernels ---------------*- tablegen -*-===//
//
// In shapes, B stands for any batch dimensions and H for any head dimensions, or
// none. A matrix pattern is [B, N, M], and its values are [entries, H]. Any size
// may be zero.
//
// The kernels with a derivative rule are multilinear, and their gradients are
// again among them, which gives derivatives of any order.
//
// Only kernels with the trait `Rt_Widens` run on f16 and bf16. `sgrad-widen-halves`
// gives all kernels f32, and `sgrad-narrow-halves` then undoes that where it can.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_RT_KERNELOPS_TD
#define SPARSEGRAD_DIALECT_RT_KERNELOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

// `dense` is [B, rows, H, width], and `values` [entries, H].
class Rt_HasHeadsOf<string dense, string values> : Rt_Requires<
    "'" # dense # "' has more dimensions than '" # values # "'",
    "rankOf($" # dense # ") > rankOf($" # values # ")">;

// The width is the last size, or the first of a matrix that is `by_columns`.
class Rt_HaveOneWidth<string lhs, string rhs> : Rt_Requires<
    "'" # lhs # "' and '" # rhs # "' have one width",
    "(!getByColumns() || rankOf($" # lhs # ") == 2) && sizesAgree($" # lhs #
    ", -1 - getByColumns(), $" # rhs # ", -1 - getByColumns())">;

def Rt_SpmmOp : Rt_KernelOp<"Product", "spmm", "Sparse times dense", [
    Rt_Rule, Rt_Widens, AllRanksMatch<["x", "result"]>, Rt_HasHeadsOf<"x", "values">,
    Rt_HaveOneWidth<"x", "result">,
    Rt_Requires<"'addend' is a row of the result or has its rank", [{
      !getAddend() || (!getByColumns() &&
        sizesAgree(getAddend(), -1, getResult(), -1) &&
        (rankOf(getAddend()) == 1 ||
         rankOf(getAddend()) == rankOf(getResult())))}]>,
    Rt_Requires<"'addend' has the result's element type", [{
      !getAddend() || getElementType(getAddend()) == getElementType(getResult())}]>]> {
  let description = [{
    alpha * A * x + beta * addend, with the transpose of A if `transposed`. x is
    [B, M, H, F] and the result [B, N, H, F]. `addend` is [F] or shaped like the
    result. With `relu`, negative results are multiplied by `negative_slope`.
    With `by_columns`, which only the CPU has, x is [F, M] and the result [F, N].
    On half types, only a product that `widens` may scale, add or activate.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Floats<"_ *">:$values,
      Rt_Floats<"* _ _">:$x, Optional<Rt_Sums<"* _">>:$addend,
      Sgrad_Bool<>:$transposed, Sgrad_F64<"1.0">:$alpha, Sgrad_F64<"1.0">:$beta,
      Sgrad_Bool<>:$relu, Sgrad_F64<"0.0">:$negative_slope,
      Sgrad_Bool<>:$by_columns);
  let results = (outs Rt_Floats<"* _ _">:$result);
}

def Rt_SpmmBackwardOp : Rt_KernelOp<"Product", "spmm_backward",
    "Both gradients of alpha * A * x, in one pass over A",
    [AllRanksMatch<["x", "cotangent"]>, Rt_HasHeadsOf<"x", "values">,
     Rt_HaveOneWidth<"x", "cotangent">]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Floats<"E H*">:$values,
      Rt_Floats<"X* F">:$x, Rt_Floats<"* _ _">:$cotangent,
      Sgrad_F64<"1.0">:$alpha, Sgrad_Bool<>:$by_columns);
  let results = (outs Rt_Floats<"E H*">:$values_gradient,
                      Rt_Floats<"X* F">:$x_gradient);
}

def Rt_SddmmOp : Rt_KernelOp<"Product", "sddmm",
    "Dot products of rows, at each entry",
    [Rt_Rule, Rt_Widens, AllRanksMatch<["x", "y"]>, Rt_HasHeadsOf<"x", "result">,
     Rt_HaveOneWidth<"x", "y">]> {
  let description = [{
    alpha * dot(x[row], y[column]), for x [B, N, H, K] and y [B, M, H, K].
    `by_columns` is as for `spmm`. On half types it always `widens`.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Floats<"* _ _">:$x,
      Rt_Floats<"* _ _">:$y, Sgrad_F64<"1.0">:$alpha, Sgrad_Bool<>:$by_columns);
  let results = (outs Rt_Floats<"_ *">:$result);
}

def Rt_SpmmArgBestOp : Rt_KernelOp<"Product", "spmm_arg_best",
    "The entry with each row's largest or smallest term",
    [AllRanksMatch<["x", "result"]>]> {
  let description = [{
    The result is shaped like `spmm`'s, and is -1 in an empty row. The first NaN
    wins, or else the first of a tie. Absent `values` are ones.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Floats<"* _ F">:$x,
                       Optional<Rt_Floats<"_ *">>:$values, BoolAttr:$largest);
  let results = (outs Rt_I64s<"* _ F">:$result);
}

def Rt_SpmmBestOp : Rt_KernelOp<"Product", "spmm_best",
    "Each row's largest or smallest term", [AllRanksMatch<["x", "result"]>]> {
  let description = [{
    The term of the entry that `spmm_arg_best` finds, or 0 in an empty row. It has
    no gradient.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Floats<"_ *">:$values,
                       Rt_Floats<"* _ F">:$x, BoolAttr:$largest);
  let results = (outs Rt_Floats<"* _ F">:$result);
}

def Rt_SpgemmOp : Rt_KernelOp<"Product", "spgemm",
    "Sparse times sparse, at the entries of any pattern `mask`",
    [Rt_Rule, Rt_Requires<"'rank' is at least 2", "getRank() >= 2">]> {
  let description = "`rank` is that of the patterns, for the gradient's sake.";
  let arguments = (ins Sgrad_Pattern:$lhs, Rt_Floats<"_">:$lhs_values,
                       Sgrad_Pattern:$rhs, Rt_Floats<"_">:$rhs_values,
                       Sgrad_Pattern:$mask, Sgrad_I64<>:$rank);
  let results = (outs Rt_Floats<"_">:$result);
}

defvar isMatrixProduct = Rt_Requires<"the sizes are those of a matrix product", [{
    sizesAgree(getLhs(), getTransposeLhs() ? -2 : -1,
               getRhs(), getTransposeRhs() ? -1 : -2) &&
    sizesAgree(getLhs(), getTransposeLhs() ? -1 : -2, getResult(), -2) &&
    sizesAgree(getRhs(), getTransposeRhs() ? -2 : -1, getResult(), -1)}]>;

def Rt_GemmOp
    : Rt_KernelOp<"Product", "gemm", "Dense times dense",
                  [Rt_Rule, Rt_Widens, isMatrixProduct]> {
  let description = [{
    [B, N, K] times [B, K, M]. A flag swaps an operand's last two dimensions.
    Of the half types the CPU takes only bf16, and then always `widens`.
  }];
  let arguments = (ins Rt_Floats<"B* _ _">:$lhs, Rt_Floats<"B* _ _">:$rhs,
      Sgrad_Bool<>:$transpose_lhs, Sgrad_Bool<>:$transpose_rhs);
  let results = (outs Rt_Floats<"B* _ _">:$result);
}

// `order` and `offsets` are the results of a `group`, with a group for each
// matrix.
def Rt_SegmentGemmOp : Rt_KernelOp<"Product", "segment_gemm",
    "Each row times its group's matrix, or the transpose of that", [Rt_Rule]> {
  let arguments = (ins Rt_Floats<"N _">:$rows, Rt_Floats<"_ _ _">:$matrices,
      Rt_I32s<"_">:$order, Rt_I32s<"_">:$offsets, Sgrad_Bool<>:$transposed);
  let results = (outs Rt_Floats<"N _">:$result);
}

def Rt_SegmentOuterOp : Rt_KernelOp<"Product", "segment_outer",
    "For each group, the sum of its rows' outer products", [Rt_Rule]> {
  let arguments = (ins Rt_Floats<"N K">:$lhs, Rt_Floats<"N M">:$rhs,
      Rt_I32s<"_">:$order, Rt_I32s<"_">:$offsets);
  let results = (outs Rt_Floats<"_ K M">:$result);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

defvar attentionOperands = (ins Sgrad_Pattern:$pattern, Rt_Floats<"Q*">:$query,
    Rt_Floats<"K*">:$key, Rt_Floats<"V* F">:$value, I64:$seed, F64:$dropout);
defvar attentionResults =
    (outs Rt_Floats<"R* F">:$result, Rt_Floats<"_ *">:$log_sum_exp);
defvar attentionAttrs = (ins Sgrad_Bool<>:$additive, Sgrad_F64<"1.0">:$scale,
                             Sgrad_F64<"1.0">:$negative_slope);

class Rt_AttentionLikeOp<string mnemonic, string what>
    : Rt_KernelOp<"Attention", mnemonic, what, [
        AllRanksMatch<["query", "key"]>, AllRanksMatch<["value", "result"]>,
        Rt_Requires<"'log_sum_exp' has one dimension less than 'value'",
                    "rankOf(getLogSumExp()) == rankOf(getValue()) - 1">,
        Rt_Requires<"'query' and 'key' have one width, or none if additive", [{
          rankOf(getQuery()) == rankOf(getValue()) - getAdditive() &&
          (getAdditive() || sizesAgree(getQuery(), -1, getKey(), -1))}]>]>;

def Rt_AttentionOp : Rt_AttentionLikeOp<"attention", "Fused attention"> {
  let description = [{
    softmax(scores at the pattern's entries, by row) * value [B, M, H, F], with
    no weight stored. A row that is empty or only -inf gives zeros.
    `log_sum_exp` is [B, N, H].

    An `additive` score is query + key, which are [B, N, H] and [B, M, H]. Any
    other is the dot product of query [B, N, H, K] and key [B, M, H, K]. A score
    s then becomes leaky_relu(scale * s). `dropout` drops weights after the
    softmax, as `keep_mask` over [entries, H] would.
  }];
  let arguments = !con(attentionOperands, attentionAttrs);
  let results = attentionResults;
}

def Rt_AttentionBackwardOp
    : Rt_AttentionLikeOp<"attention_backward", "The gradients of `attention`"> {
  let arguments = !con(attentionOperands, !setdagop(attentionResults, ins),
                       (ins Rt_Floats<"R* F">:$cotangent), attentionAttrs);
  let results = (outs Rt_Floats<"Q*">:$query_gradient,
      Rt_Floats<"K*">:$key_gradient, Rt_Floats<"V* F">:$value_gradient);
}

//===----------------------------------------------------------------------===//
// Sparse convolution
//===----------------------------------------------------------------------===//

defvar hasGroups = Rt_Requires<"'groups' is positive", "getGroups() > 0">;

def Rt_SparseConvOp : Rt_KernelOp<"SparseConv", "sparse_conv",
    "Applies a rulebook", [Rt_Rule, Rt_Widens, hasGroups]> {
  let description = [{
    Takes x [input sites, C] to [output sites, O], or the other way if
    `reversed`. `kernel` is [kD, kH, kW, C / groups, O], or with `adjoint` that
    of the convolution from O to C, [kD, kH, kW, O / groups, C]. Only a GPU takes
    half types.
  }];
  let arguments = (ins Sgrad_Rulebook:$rulebook, Rt_Floats<"_ _">:$x,
      Rt_Floats<"_ _ _ _ _">:$kernel, Sgrad_I64<"1">:$groups,
      Sgrad_Bool<>:$reversed, Sgrad_Bool<>:$adjoint);
  let results = (outs Rt_Floats<"_ _">:$result);
}

def Rt_SparseConvKernelGradOp : Rt_KernelOp<"SparseConv",
    "sparse_conv_kernel_grad", "The gradient of `sparse_conv`'s kernel",
    [Rt_Rule, Rt_Widens, hasGroups]> {
  let description = "Only a GPU takes half types, and it always `widens` them.";
  let arguments = (ins Sgrad_Rulebook:$rulebook, Rt_Floats<"_ _">:$x,
      Rt_Floats<"_ O">:$cotangent, Sgrad_I64<"1">:$groups,
      Sgrad_Bool<>:$reversed);
  let results = (outs Rt_Floats<"_ _ _ _ O">:$result);
}

//===----------------------------------------------------------------------===//
// Dense convolution
//===----------------------------------------------------------------------===//

defvar convInput = Rt_Floats<"N _ _ _ *">;
defvar convWeight = Rt_Floats<"O _ _ _ *">;
defvar convOutput = Rt_Floats<"N O _ _ *">;

class Rt_ConvLikeOp<string mnemonic, string what, dag buffers, Type computed>
    : Rt_KernelOp<"DenseConv", mnemonic, what, [
        Rt_Rule, AllRanksMatch<Sgrad_Names<buffers>.names # ["result"]>,
        Rt_SizesOfResult,
        Rt_Requires<"each list has a valid number for each of 2 or 3 axes", [{
          rankOf(getResult()) <= 5 &&
          isList(getStride(), rankOf(getResult()) - 2, /*least=*/1) &&
          isList(getDilation(), rankOf(getResult()) - 2, /*least=*/1) &&
          isList(getPadding(), rankOf(getResult()) - 2, /*least=*/0)}]>]> {
  let description = [{
    `sizes` are the result's. x is [N, C, spatial] and the weight [O, C, window],
    or [C * multiplier, 1, window] if `depthwise`. Each sum covers the taps that
    fall inside x, so the output may have more or fewer positions than x has
    windows, and an infinite factor never meets the padding.
  }];
  let arguments = !con(buffers, (ins Variadic<Index>:$sizes,
      BoolAttr:$depthwise, DenseI64ArrayAttr:$dilation,
      DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$stride));
  let results = (outs computed:$result);
}

def Rt_ConvOp : Rt_ConvLikeOp<"conv", "Dense convolution",
    (ins convInput:$x, convWeight:$weight), convOutput>;
def Rt_ConvInputGradOp : Rt_ConvLikeOp<"conv_input_grad",
    "The gradient of `conv`'s input",
    (ins convOutput:$cotangent, convWeight:$weight), convInput>;
def Rt_ConvWeightGradOp : Rt_ConvLikeOp<"conv_weight_grad",
    "The gradient of `conv`'s weight",
    (ins convInput:$x, convOutput:$cotangent), convWeight>;

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

def Rt_ScatterOp : Rt_KernelOp<"Indexing", "scatter",
    "Reduces slices by index", [
    Rt_Rule, AllRanksMatch<["updates", "result"]>,
    Rt_Requires<"'updates' has a slice along 'axis' for each index", [{
      getAxis() >= 0 && getAxis() < rankOf(getUpdates()) &&
      sizesAgree(getIndices(), 0, getUpdates(), getAxis())}]>]> {
  let description = [{
    Combines slice i of `updates` along `axis` into slice `indices[i]` of a
    result that has `size` slices and starts as the neutral element of `kind`.
    Indices are below `size`, and negative ones are skipped. Long f32 sums do not
    drift. Only a sum takes integers. A maximum or a minimum propagates NaN.
  }];
  let arguments = (ins Rt_Indices<"_">:$indices, Rt_Numbers<"_ *">:$updates,
                       Index:$size, Sgrad_I64<"0">:$axis,
                       Rt_Choice<["sum", "max", "min", "prod"]>:$kind);
  let results = (outs Rt_Numbers<"_ *">:$result);
}

def Rt_OverwriteOp : Rt_KernelOp<"Indexing", "overwrite",
    "Replaces slices by index, in place", [
    Rt_SharedResults, AllRanksMatch<["base", "slices"]>,
    Rt_Requires<"'slices' has a slice along 'axis' for each index", [{
      getAxis() >= 0 && getAxis() < rankOf(getSlices()) &&
      sizesAgree(getIndices(), 0, getSlices(), getAxis())}]>]> {
  let description = [{
    `base`, with slice i of `slices` along `axis` as its slice `indices[i]`. The
    indices are distinct and, unless a range check has failed, in range. The kernel
    writes to `base` and returns it, so bufferization copies a `base` that is read
    again.
  }];
  let arguments = (ins Rt_Numbers<"S*">:$base, Rt_I64s<"_">:$indices,
                       Rt_Numbers<"_ *">:$slices, Sgrad_I64<"0">:$axis);
  let results = (outs Rt_Numbers<"S*">:$result);
}

def Rt_GroupOp : Rt_KernelOp<"Indexing", "group", "Groups positions by index"> {
  let description = [{
    `order` lists the positions of `indices` in a stable sort by their value, and
    `order[offsets[i]]` up to `order[offsets[i + 1]]` are those that hold i.
    Indices are below `size`, and negative ones come after the last group. If
    they are known to be `sorted` and not negative, `order` is empty.
  }];
  let arguments = (ins Rt_Indices<"_">:$indices, Index:$size,
                       Sgrad_Bool<>:$sorted);
  let results = (outs Rt_I32s<"_">:$order, Rt_I32s<"_">:$offsets);
}

def Rt_OrderOp : Rt_KernelOp<"Indexing", "order",
    "The positions of each row's `count` smallest keys"> {
  let description = [{
    They come in a stable order. A key has `bits` bits, and no sign.
  }];
  let arguments = (ins Rt_Indices<"N _">:$keys, Index:$count, Sgrad_I64<"64">:$bits);
  let results = (outs Rt_I64s<"N _">:$result);
}

def Rt_SearchOp : Rt_KernelOp<"Points", "search",
    "For each row of y, the `limit` nearest rows of x within `radius`"> {
  let description = [{
    See `sgrad.knn` and `sgrad.radius`. A row's neighbours are sorted by their own
    rows, or `by_distance`. With `skips_self`, row i does not find row i.
  }];
  let arguments = (ins Rt_Floats<"N D">:$x, Rt_Floats<"M D">:$y,
                       Rt_I64s<"N">:$x_batch, Rt_I64s<"M">:$y_batch, Index:$limit,
                       F64:$radius, Sgrad_Bool<>:$by_distance, Sgrad_Bool<>:$skips_self);
  let results = (outs Rt_I64s<"2 _">:$result);
}

class Rt_F64s<string shape> : Rt_BufferOf<[F64], "f64", shape>;

def Rt_NeighborListOp : Rt_KernelOp<"Points", "neighbor_list",
    "`sgrad.neighbor_list` in f64"> {
  let arguments = (ins Rt_F64s<"N 3">:$positions, Rt_I64s<"N">:$batch,
                       Rt_F64s<"B 3 3">:$cells, Rt_Mask<"B 3">:$periodic, F64:$cutoff);
  let results = (outs Rt_I64s<"2 E">:$edges, Rt_F64s<"E 3">:$shifts);
}

def Rt_FarthestPointsOp : Rt_KernelOp<"Points", "farthest_points",
    "`sgrad.farthest_points`"> {
  let arguments = (ins Rt_Floats<"N _">:$x, Rt_Floats<"N">:$priorities,
                       Rt_I64s<"N">:$batch, F64:$ratio);
  let results = (outs Rt_I64s<"_">:$result);
}

def Rt_PrefixSumOp : Rt_KernelOp<"Indexing", "prefix_sum",
    "Running sums along the middle dimension"> {
  let description = "Floats are summed in f64. `reverse` starts at the end.";
  let arguments = (ins Rt_Numbers<"A N B">:$x, Sgrad_Bool<>:$reverse);
  let results = (outs Rt_Numbers<"A N B">:$result);
}

def Rt_PutOp : Rt_KernelOp<"Indexing", "put",
    "Puts slices among zeros by index"> {
  let description = "Of a repeated index, the last one stays.";
  let arguments = (ins Rt_Indices<"N">:$indices, Rt_Floats<"N S*">:$updates,
                       Index:$size);
  let results = (outs Rt_Floats<"_ S*">:$result);
}

//===----------------------------------------------------------------------===//
// Random draws, which Runtime/Philox.h defines
//===----------------------------------------------------------------------===//

def Rt_UniformOp : Rt_KernelOp<"Random", "uniform", "Uniform draws in [0, 1)",
                               [Rt_SizesOfResult]> {
  let arguments = (ins I64:$seed, Variadic<Index>:$sizes);
  let results = (outs Rt_Floats<"*">:$result);
}

def Rt_KeepMaskOp : Rt_KernelOp<"Random", "keep_mask",
    "What dropout keeps, if it drops with probability `dropout`",
    [Rt_SizesOfResult]> {
  let arguments = (ins I64:$seed, F64:$dropout, Variadic<Index>:$sizes);
  let results = (outs Rt_Mask<"*">:$result);
}

def Rt_FoldSeedOp : Rt_CallOp<"fold_seed", "Derives a seed"> {
  let arguments = (ins I64:$seed, I64:$data);
  let results = (outs I64:$result);
}

#endif // SPARSEGRAD_DIALECT_RT_KERNELOPS_TD
