//===- SparseOps.td - Making and reading sparse tensors ----*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD
#define SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD

include "SparseGrad/Dialect/OpBase.td"

let outputs = (outs Sgrad_Any:$result) in {

def Sgrad_CreateCooOp
    : Sgrad_OpWithGrad<"create_coo", [Sgrad_DeclaresResultType]> {
  let summary = "A sparse tensor from coordinates";
  let description = [{
    `indices` is [S, n], with a row for each of the S sparse dimensions, and
    `values` is [n, block...]. `sizes` has one index for each dynamic size of
    the result. The entries are checked and sorted, and duplicates are summed,
    which for i1 is a logical or.
  }];
  let gradient = [{
    Each value gets g at its coordinates, so each duplicate gets all of it.
  }];
  let inputs = (ins Sgrad_Indices:$indices, Sgrad_AnyDense:$values,
                    Variadic<Index>:$sizes);
  let outputs = (outs Sgrad_AnySparse:$result);
}

def Sgrad_CreateCsrOp
    : Sgrad_OpWithGrad<"create_csr", [Sgrad_DeclaresResultType]> {
  let summary = "A sparse tensor from row offsets and columns";
  let description = [{
    It works like `create_coo`. `offsets` rises from 0 to n, and has one element
    for each row of each batch, and one more. A row's columns may come in any
    order.
  }];
  let gradient = "Each value gets g at its row and column.";
  let inputs = (ins Sgrad_Indices:$offsets, Sgrad_Indices:$columns,
                    Sgrad_AnyDense:$values, Variadic<Index>:$sizes);
  let outputs = (outs Sgrad_AnySparse:$result);
}

def Sgrad_ValuesOp : Sgrad_RuleOp<"values"> {
  let summary = "The stored values, as [n, block...]";
  let description = [{
    They come in storage order, which is sorted by row, or by column for CSC,
    and not in the order in which the entries were given. Duplicate entries were
    summed when x was made, so there may be fewer values than were given.
    `indices` gives the coordinates that belong to them.
  }];
  let gradient = "x's pattern with g as its values.";
  let inputs = (ins Sgrad_AnySparse:$x);
  let hasFolder = 1;
}

def Sgrad_IndicesOp : Sgrad_Op<"indices"> {
  let summary = "The coordinates of the stored entries";
  let description = [{
    The result is i64 [S, n], with a row for each sparse dimension. Its columns
    are in storage order, as for `values`.
  }];
  let inputs = (ins Sgrad_AnySparse:$x);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_WithValuesOp
    : Sgrad_RuleOp<"with_values", [Sgrad_MixesPrecisions]> {
  let summary = "Gives x's pattern with other values";
  let description = [{
    `values` is [n, block...], in storage order. The shape of a block and the
    element type may differ from those of x.
  }];
  let gradient = "`values` gets the values of g. None flows to x.";
  let inputs = (ins Sgrad_AnySparse:$x, Sgrad_AnyDense:$values);
  let structural = [0];
  let hasFolder = 1;
}

def Sgrad_ToDenseOp : Sgrad_RuleOp<"to_dense"> {
  let summary = "The dense tensor with zeros where x stores nothing";
  let gradient = "g, read at x's entries.";
  let inputs = (ins Sgrad_AnySparse:$x);
  let hasFolder = 1;
}

def Sgrad_ToSparseOp
    : Sgrad_RuleOp<"to_sparse", [Sgrad_DeclaresResultType]> {
  let summary = "Stores the blocks that have a non-zero element";
  let description = "The result type names the layout.";
  let gradient = "g at the stored entries, and 0 elsewhere.";
  let inputs = (ins Sgrad_AnyDense:$x);
  let outputs = (outs Sgrad_AnySparse:$result);
}

def Sgrad_ConvertOp
    : Sgrad_RuleOp<"convert", [Sgrad_DeclaresResultType]> {
  let summary = "Changes the layout to the result type's";
  let description = [{
    Converting between COO and CSR costs nothing, and converting to or from CSC
    costs a transpose. If the result has fewer sparse dimensions than x, it
    stores each block that holds an entry. If it has more, it stores every
    element of the blocks of x.
  }];
  let gradient = "g, read at x's entries.";
  let inputs = (ins Sgrad_AnySparse:$x);
  let outputs = (outs Sgrad_AnySparse:$result);
  let hasFolder = 1;
}

def Sgrad_MaskAsOp : Sgrad_RuleOp<"mask_as"> {
  let summary = "Reads x at the mask's pattern";
  let description = [{
    The mask's values are ignored, and what a sparse x does not store reads as
    zero. If x is made of elementwise ops, broadcasts, transposes and products,
    it is computed at the mask's entries only, and so is its gradient.
  }];
  let gradient = [{
    x gets g at the mask's entries, and 0 elsewhere. The mask gets none.
  }];
  let inputs = (ins Sgrad_Any:$x, Sgrad_AnySparse:$mask);
  let structural = [1];
  let hasFolder = 1;
}

def Sgrad_SampleOp : Sgrad_OpWithGrad<"sample",
    [Sgrad_DeclaresResultType, Sgrad_MixesPrecisions]> {
  let summary = "Internal: a broadcast of x, read at the mask's entries";
  let description = [{
    Dimension i of x is dimension `dims[i]` of the broadcast, whose leading
    dimensions are the mask's sparse ones. The result has a row for each entry,
    then the broadcast's other dimensions, of size 1 where x has none.
  }];
  let inputs = (ins Sgrad_AnyDense:$x, Sgrad_AnySparse:$mask);
  let attrs = (ins DenseI64ArrayAttr:$dims);
  let outputs = (outs Sgrad_AnyDense:$result);
  let structural = [1];
}

def Sgrad_FilterOp : Sgrad_OpWithGrad<"filter"> {
  let summary = "Drops entries";
  let description = [{
    `keep` has an i1 for each entry, in storage order. The entries whose i1 is
    false are dropped.
  }];
  let gradient = "g at the entries that were kept, and 0 at the others.";
  let inputs = (ins Sgrad_AnySparse:$x,
                    Sgrad_TensorOf<[I1], "tensor of i1">:$keep);
}

} // let outputs

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD
