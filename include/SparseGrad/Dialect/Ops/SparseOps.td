//===- SparseOps.td - Making and reading sparse tensors ----*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD
#define SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_CreateCooOp
    : Sgrad_OpWithGrad<"create_coo", [Sgrad_DeclaresResultType]> {
  let summary = "A sparse tensor from coordinates";
  let description = [{
    `indices` is [S, n], a row for each sparse dimension, and `values` is
    [n, block...]. `sizes` has one index for each dynamic size of the result.
    Entries are validated and sorted. Duplicates are summed, and each of them
    receives the full gradient.

    ```mlir
    %a = sgrad.create_coo %indices, %values, %rows
        : (tensor<2x?xi64>, tensor<?xf32>, index) -> tensor<?x8xf32, #COO>
    ```
  }];
  let inputs = (ins Sgrad_Indices:$indices, Sgrad_Dense:$values,
                    Variadic<Index>:$sizes);
  let outputs = (outs Sgrad_Sparse:$result);
}

def Sgrad_CreateCsrOp
    : Sgrad_OpWithGrad<"create_csr", [Sgrad_DeclaresResultType]> {
  let summary = "A sparse tensor from row offsets and columns";
  let description = [{
    As `create_coo`. `offsets` rises from 0 to n, with one element for each row of
    each batch and one more. A row's columns may come in any order.
  }];
  let inputs = (ins Sgrad_Indices:$offsets, Sgrad_Indices:$columns,
                    Sgrad_Dense:$values, Variadic<Index>:$sizes);
  let outputs = (outs Sgrad_Sparse:$result);
}

def Sgrad_ValuesOp : Sgrad_RuleOp<"values"> {
  let summary = "The stored values, [n, block...], in storage order";
  let inputs = (ins Sgrad_Sparse:$x);
  let hasFolder = 1;
}

def Sgrad_IndicesOp : Sgrad_Op<"indices"> {
  let summary = "The coordinates in storage order";
  let description = "The result is i64 [S, n], a row for each sparse dimension.";
  let inputs = (ins Sgrad_Sparse:$x);
  let outputs = (outs Sgrad_Indices:$result);
}

def Sgrad_WithValuesOp
    : Sgrad_RuleOp<"with_values", [Sgrad_MixesPrecisions]> {
  let summary = "Gives x's pattern with other values";
  let description = [{
    The shape of a block and the element type may change. x gets no gradient.
  }];
  let inputs = (ins Sgrad_Sparse:$x, Sgrad_Dense:$values);
  let structural = [0];
  let hasFolder = 1;
}

def Sgrad_ToDenseOp : Sgrad_RuleOp<"to_dense"> {
  let summary = "Fills in the zeros";
  let inputs = (ins Sgrad_Sparse:$x);
  let hasFolder = 1;
}

def Sgrad_ToSparseOp
    : Sgrad_RuleOp<"to_sparse", [Sgrad_DeclaresResultType]> {
  let summary = "Stores the blocks that have a non-zero element";
  let description = [{
    The result type names the layout. What is not stored gets a zero gradient.
  }];
  let inputs = (ins Sgrad_Dense:$x);
  let outputs = (outs Sgrad_Sparse:$result);
}

def Sgrad_ConvertOp
    : Sgrad_RuleOp<"convert", [Sgrad_DeclaresResultType]> {
  let summary = "Changes the layout to the result type's";
  let description = [{
    Between COO and CSR this is free; to or from CSC it is a transpose. With fewer
    sparse dimensions than x, the result stores each block that holds an entry.
    With more, it stores every element of x's blocks.
  }];
  let inputs = (ins Sgrad_Sparse:$x);
  let outputs = (outs Sgrad_Sparse:$result);
  let hasFolder = 1;
}

def Sgrad_MaskAsOp : Sgrad_RuleOp<"mask_as"> {
  let summary = "Reads x at the mask's pattern";
  let description = [{
    What a sparse x lacks reads as zero. The mask's values are ignored. If x is
    made of pointwise ops, broadcasts, transposes and products, it is computed at
    the mask's entries only, and so is its gradient.
  }];
  let inputs = (ins Sgrad_Float:$x, Sgrad_Sparse:$mask);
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
  let inputs = (ins Sgrad_AnyDense:$x, Sgrad_Sparse:$mask);
  let attrs = (ins DenseI64ArrayAttr:$dims);
  let outputs = (outs Sgrad_AnyDense:$result);
  let structural = [1];
}

def Sgrad_FilterOp : Sgrad_OpWithGrad<"filter"> {
  let summary = "Drops entries";
  let description = "`keep` has an i1 for each entry, in storage order.";
  let inputs = (ins Sgrad_Sparse:$x,
                    Sgrad_TensorOf<[I1], "tensor of i1">:$keep);
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_SPARSEOPS_TD
