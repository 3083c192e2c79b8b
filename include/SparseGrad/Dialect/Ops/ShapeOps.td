//===- ShapeOps.td - Rearranging and indexing --------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_SHAPEOPS_TD
#define SPARSEGRAD_DIALECT_OPS_SHAPEOPS_TD

include "SparseGrad/Dialect/OpBase.td"

let outputs = (outs Sgrad_Any:$result) in {

def Sgrad_TransposeOp : Sgrad_RuleOp<"transpose"> {
  let summary = "Permutes dimensions";
  let description = [{
    Dimension i of the result is dimension `perm[i]` of x. The sparse dimensions
    of a sparse x must stay ahead of its dense ones.
  }];
  let gradient = "g, permuted back.";
  let meanings = (ins
      "the new order of the dimensions; by default reversed":$perm);
  let inputs = (ins Sgrad_Any:$x);
  let attrs = (ins Sgrad_List:$perm);
  let extraClassDeclaration = [{
    /// `perm`, with its default and negative dimensions resolved.
    ::llvm::SmallVector<int64_t> getPermutation();
  }];
  let hasFolder = 1;
}

def Sgrad_ReshapeOp : Sgrad_RuleOp<"reshape", [Sgrad_DeclaresResultType]> {
  let summary = "The same elements in row-major order, in the result's shape";
  let description = [{
    `sizes` has one index for each dynamic size of the result. A sparse x gives a
    sparse result whose blocks have as many elements as x's.
  }];
  let gradient = "g, in x's shape.";
  let inputs = (ins Sgrad_Any:$x, Variadic<Index>:$sizes);
  let hasFolder = 1;
}

def Sgrad_BroadcastOp : Sgrad_RuleOp<"broadcast", [Sgrad_DeclaresResultType]> {
  let summary = "Repeats x until it has the result's shape";
  let description = [{
    As in NumPy, it adds leading dimensions and stretches those of size 1, but
    only a static 1 stretches. `sizes` has one index for each dynamic size of the
    result. It gives `arith` and `math` ops their operands of one shape, and the
    ops that read it do not need it stored.

    A sparse x only gains leading dimensions, which are sparse, and its entries are
    copied for each. `matmul` shares one matrix among a batch without that.
  }];
  let gradient = "g, summed over where x stretched.";
  let inputs = (ins Sgrad_Any:$x, Variadic<Index>:$sizes);
}

def Sgrad_ConcatOp : Sgrad_OpWithGrad<"concat"> {
  let summary = "Joins tensors along `dim`";
  let description = "The parts are all dense or all sparse.";
  let gradient = "Each part gets its slice of g.";
  let meanings = (ins "the dimension to join along":$dim);
  let inputs = (ins Variadic<Sgrad_Any>:$parts);
  let attrs = (ins Sgrad_I64<"0">:$dim);
  let gradDecomposition = "";
}

def Sgrad_SliceOp : Sgrad_OpWithGrad<"slice"> {
  let summary = "Every `step`-th position of [begin, end) along `dim`";
  let description = "It is an error unless 0 <= begin <= end <= the size.";
  let gradient = "g at the positions taken, and 0 elsewhere.";
  let meanings = (ins
      "the dimension to cut":$dim,
      "the distance between positions":$step);
  let inputs = (ins Sgrad_Any:$x, Index:$begin, Index:$end);
  let attrs = (ins Sgrad_I64<"0">:$dim, Sgrad_I64<"1">:$step);
}

def Sgrad_GatherOp : Sgrad_OpWithGrad<"gather"> {
  let summary = "Picks whole slices along `dim`";
  let description = [{
    `indices` has rank 1 and may repeat; one that is negative or too large is an
    error. A sparse x gives a sparse result.
  }];
  let gradient = "Slice `indices[i]` gets slice i of g, and repeats add up.";
  let meanings = (ins "the dimension that the indices count along":$dim);
  let inputs = (ins Sgrad_Any:$x, Sgrad_Indices:$indices);
  let attrs = (ins Sgrad_I64<"0">:$dim);
}

def Sgrad_ScatterAddOp : Sgrad_OpWithGrad<"scatter_add"> {
  let summary = "Adds slice i of `updates` to slice `indices[i]` of `base`";
  let description = "Repeated indices add up, in a fixed order.";
  let gradient = "`base` gets g, and `updates` gets `gather(g, indices)`.";
  let meanings = (ins "the dimension that the indices count along":$dim);
  let inputs = (ins Sgrad_AnyDense:$base, Sgrad_Indices:$indices,
                    Sgrad_AnyDense:$updates);
  let attrs = (ins Sgrad_I64<"0">:$dim);
}

def Sgrad_ScatterReduceOp : Sgrad_OpWithGrad<"scatter_reduce"> {
  let summary = "Reduces slice i of `updates` into slice `indices[i]` of `base`";
  let description = [{
    This is PyTorch's `index_reduce`. Indices may come in any order, and a repeated
    one counts each time; one that is negative or too large is an error. Without
    `include_self`, a slice of `base` that gets any update is left out of the
    reduction. A slice that gets none keeps its value either way.
  }];
  let gradient = [{
    That of the reduction. With `max` and `min`, the terms that tie share g
    equally. A slice of `base` that is left out gets nothing. With `base_ties`
    it still counts among the terms that tie, as it does in PyTorch.
  }];
  let meanings = (ins "the dimension that the indices count along":$dim,
      "`sum`, `mean`, `max`, `min` or `prod`":$kind,
      "whether `base` is one of the terms":$include_self,
      "whether a tie with a `base` that is left out costs a share":$base_ties);
  let inputs = (ins Sgrad_Dense:$base, Sgrad_Indices:$indices,
                    Sgrad_Dense:$updates);
  let attrs = (ins Sgrad_I64<"0">:$dim,
                   Sgrad_Choice<["sum", "mean", "max", "min", "prod"]>:$kind,
                   Sgrad_Bool<"true">:$include_self, Sgrad_Bool<>:$base_ties);
  let gradDecomposition = "";
}

def Sgrad_IotaOp : Sgrad_Op<"iota", [Sgrad_DeclaresResultType]> {
  let summary = "Counts from 0, in row-major order or along `dim`";
  let description = "`sizes` has one index for each dynamic size of the result.";
  let meanings = (ins
      "the dimension to count along; by default all, in row-major order":$dim);
  let inputs = (ins Variadic<Index>:$sizes);
  let attrs = (ins OptionalAttr<I64Attr>:$dim);
}

} // let outputs

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_SHAPEOPS_TD
