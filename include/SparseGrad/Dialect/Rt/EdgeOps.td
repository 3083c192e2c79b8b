//===- EdgeOps.td - Programs over edges --------------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_EDGEOPS_TD
#define SPARSEGRAD_DIALECT_RT_EDGEOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"

def Rt_EdgesOp : Op<Rt_Dialect, "edges", [
    AttrSizedOperandSegments, NoMemoryEffect, SingleBlock]> {
  let summary = "Computes each edge's messages, and combines them";
  let description = [{
    The region has a row of each input for each of `count` edges, and yields a row
    of each result. Its ops work row by row, matrix products included, so a schedule
    may run it on one edge, on a tile of them or on all. A dense layer is such a
    program too, whose "edges" are its rows and have no ends.

    ```mlir
    %y = sgrad_rt.edges %count
        ins(%x at %source, %scores sorted by %target, %w shared)
        outs(sum at %target [%nodes]) : (...) -> tensor<?x64xf32> {
    ^bb0(%x_j: tensor<?x64xf32>, %score: tensor<?xf32>, %weights: tensor<64x64xf32>):
      ...
      sgrad_rt.yield %message : tensor<?x64xf32>
    }
    ```

    | Side | An input has | A result gets |
    |---|---|---|
    | `at %list` | a row for each node; edge e sees row `list[e]` | the combined rows of each node's edges |
    | `guarded at %list` | the same, with zeros for a negative index | |
    | `listed` | a row for each edge, in the caller's order | the same |
    | `optional` | the same, or no rows and is then not read | the same, or nothing if its size is 0 |
    | `sorted by %list` | a row for each edge, in a stable sort by `list` | the same |
    | `shared` | no relation to the edges | a value that the region has combined over the edges |

    A sorted result can be used only as an input that is sorted by the same list, and
    such an input can come from nowhere else. Brackets hold a result's dynamic sizes.
  }];
  let arguments = (ins Index:$count, Variadic<AnyRankedTensor>:$inputs,
      Variadic<Rt_Indices<"_">>:$lists, Variadic<Index>:$sizes,
      DenseI32ArrayAttr:$kinds, DenseI32ArrayAttr:$combiners,
      OptionalAttr<I32Attr>:$schedule_number);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);

  let skipDefaultBuilders = true;
  let builders = [OpBuilder<(ins "mlir::Value":$count,
      "llvm::ArrayRef<EdgesInput>":$inputs, "llvm::ArrayRef<EdgesResult>":$results)>];
  let hasCustomAssemblyFormat = true;
  let hasVerifier = true;
  let hasRegionVerifier = true;
  let extraClassDeclaration = [{
    llvm::SmallVector<EdgesInput> describeInputs();
    llvm::SmallVector<EdgesResult> describeResults();
    /// Changes sides and sizes, but not the number of inputs or of results.
    void describe(llvm::ArrayRef<EdgesInput> inputs,
                  llvm::ArrayRef<EdgesResult> results);

    mlir::OperandRange getYielded() {
      return getBody()->getTerminator()->getOperands();
    }
    std::optional<EdgeSchedule> getSchedule();
    void setSchedule(EdgeSchedule schedule);
  }];
}

def Rt_YieldOp : Op<Rt_Dialect, "yield",
                    [HasParent<"EdgesOp">, Pure, Terminator]> {
  let summary = "Gives the rows of the results of `edges`";
  let arguments = (ins Variadic<AnyRankedTensor>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

//===----------------------------------------------------------------------===//
// What edge programs lower to
//===----------------------------------------------------------------------===//

def Rt_MemoryLimitOp : Rt_KernelOp<"Edges", "memory_limit",
    "The bytes that the device may hold"> {
  let results = (outs Index:$result);
  let assemblyFormat = "attr-dict";
  let profiled = false;
}

def Rt_GraphOp : Rt_KernelOp<"Edges", "graph",
    "An edge list as a pattern, on the CPU only"> {
  let description = [{
    The pattern has an entry for each edge with no negative end, repeats included, and
    `edges` says which edge that is. A row's entries keep their listed order, so only
    `spmm` and `sddmm` take such a pattern.
  }];
  let arguments = (ins Rt_Indices<"E">:$rows, Rt_Indices<"E">:$columns,
                       Index:$num_rows, Index:$num_columns);
  let results = (outs Sgrad_Pattern:$pattern, Rt_I32s<"_">:$edges);
}

def Rt_TilesOp : Rt_CallOp<"tiles",
    "Calls a function on each tile of some rows, on the CPU only"> {
  let description = [{
    `body` takes a tile's first row, its number of rows, and one of `values` for each
    flag in `sliced`. Where the flag is set, it sees only the tile's rows, or none of
    a tensor that has none. `row_work` estimates the scalar operations for one row.

    Each result has a number in `combiners` and a flag in `scattered`. With -1 it
    collects the tiles' rows, unless it has none. Otherwise it combines the tiles'
    values by that `kind` of `scatter`, or scatters their rows if its flag is set. The
    rest of `values` are each result's sizes, followed by its indices if it scatters.
  }];
  let arguments = (ins Index:$count, Index:$tile_rows, Variadic<AnyType>:$values,
      FlatSymbolRefAttr:$body, Sgrad_I64<>:$row_work, DenseI64ArrayAttr:$sliced,
      DenseI64ArrayAttr:$combiners, DenseI64ArrayAttr:$scattered);
  let results = (outs Variadic<Rt_Numbers<"*">>:$results);
  let profiled = true;
}

def Rt_PackOp : Rt_KernelOp<"Edges", "pack",
    "A right factor in the order that `packed_gemm` reads, on the CPU only"> {
  let arguments = (ins Rt_Floats<"_ _">:$matrix, Sgrad_Bool<>:$transposed);
  let results = (outs Rt_Sums<"_">:$result);
}

def Rt_PackedGemmOp : Rt_KernelOp<"Edges", "packed_gemm",
    "Dense times packed, on the calling thread of the CPU"> {
  let description = "A row of the result has the same bits wherever it stands.";
  let arguments = (ins Rt_Floats<"N _">:$lhs, Rt_Sums<"_">:$packed, Index:$columns);
  let results = (outs Rt_Sums<"N _">:$result);
}

def Rt_PolynomialOp : Rt_CallOp<"polynomial",
    "Sparse polynomials of each row, on the CPU only", [
    Rt_Requires<"'widths' has a width for each operand and result",
        "getWidths().size() == getNumOperands() + getNumResults()">]> {
  let description = [{
    The attributes are those of `sgrad.polynomial`. Terms with one result are
    adjacent. A term's factors with a step of 0 come first, and the absent ones last.
  }];
  let arguments = (ins Variadic<AnyType>:$matrices, DenseI64ArrayAttr:$widths,
      ElementsAttr:$runs, ElementsAttr:$terms, ElementsAttr:$coefficients,
      Sgrad_I64<>:$num_terms, Sgrad_I64<>:$degree);
  let results = (outs Variadic<Rt_Floats<"_ _">>:$results);
  let profiled = true;
}

#endif // SPARSEGRAD_DIALECT_RT_EDGEOPS_TD
