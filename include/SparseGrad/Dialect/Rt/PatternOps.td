//===- PatternOps.td - Ops on patterns ---------------------*- tablegen -*-===//
//
// Runtime/Device.h specifies the calls. Sizes and levels are in storage order.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD
#define SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"

def Rt_DisassembleOp : Rt_Op<"disassemble", [Rt_Rule]> {
  let summary = "The pattern and the values of a sparse tensor";
  let arguments = (ins Sgrad_Sparse:$x);
  let results = (outs Sgrad_Pattern:$pattern, Sgrad_Dense:$values);
  let hasFolder = 1;
}

def Rt_AssembleOp : Rt_Op<"assemble", [Rt_Rule]> {
  let summary = "A sparse tensor from its pattern and its values";
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_Dense:$values);
  let results = (outs Sgrad_Sparse:$result);
}

def Rt_LevelSizeOp : Rt_CallOp<"level_size", "The size of one level"> {
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_I64<>:$level);
  let results = (outs Index:$result);
}

def Rt_NumEntriesOp : Rt_CallOp<"num_entries", "How many entries are stored"> {
  let arguments = (ins Sgrad_Pattern:$pattern);
  let results = (outs Index:$result);
}

def Rt_CoordinatesOp : Rt_CallOp<"coordinates",
    "Each entry's coordinate in one level", [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_I64<>:$level);
  let results = (outs Rt_Buffer:$result);
}

defvar patternAndRows = (outs Sgrad_Pattern:$result, Rt_Buffer:$rows);

def Rt_FromCoordinatesOp : Rt_CallOp<"from_coordinates",
    "Validates, sorts and merges coordinates", [Rt_SharedResults]> {
  let arguments = (ins Rt_Buffer:$coordinates, Variadic<Index>:$sizes);
  let results = patternAndRows;
}

def Rt_FromOffsetsOp : Rt_CallOp<"from_offsets",
    "Validates, sorts and merges compressed rows", [Rt_SharedResults]> {
  let arguments = (ins Rt_Buffer:$offsets, Rt_Buffer:$columns,
                       Variadic<Index>:$sizes);
  let results = patternAndRows;
}

def Rt_FromMaskOp : Rt_CallOp<"from_mask", "The true elements of a mask"> {
  let arguments = (ins Rt_Buffer:$mask);
  let results = (outs Sgrad_Pattern:$result);
}

def Rt_PermuteOp
    : Rt_CallOp<"permute", "Reorders the levels", [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Pattern:$pattern, DenseI64ArrayAttr:$order);
  let results = patternAndRows;
}

def Rt_FilterOp
    : Rt_CallOp<"filter", "Keeps some entries", [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$keep);
  let results = patternAndRows;
}

def Rt_SelectRowsOp : Rt_CallOp<"select_rows",
    "Gathers along the first level", [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Buffer:$indices);
  let results = patternAndRows;
}

class Rt_BinaryPatternOp<string mnemonic, string what>
    : Rt_CallOp<mnemonic, what> {
  let arguments = (ins Sgrad_Pattern:$lhs, Sgrad_Pattern:$rhs);
  let results = (outs Sgrad_Pattern:$result);
}

let hasFolder = 1 in {
def Rt_UniteOp : Rt_BinaryPatternOp<"unite", "The union">;
def Rt_IntersectOp : Rt_BinaryPatternOp<"intersect", "The intersection">;
}
def Rt_MultiplyOp : Rt_BinaryPatternOp<"multiply", "The structural product">;

def Rt_AlignOp : Rt_CallOp<"align",
    "Reads one pattern's values at another's entries",
    [Rt_Rule, Rt_SharedResults]> {
  let arguments = (ins Rt_Buffer:$values, Sgrad_Pattern:$from, Sgrad_Pattern:$to);
  let results = (outs Rt_Buffer:$result);
  let hasFolder = 1;
}

def Rt_AreEqualOp : Rt_BinaryPatternOp<"are_equal", "Compares two patterns"> {
  let results = (outs I1:$result);
  let hasFolder = 1;
}

def Rt_RulebookOp
    : Rt_CallOp<"rulebook", "Finds the neighbours of each output site"> {
  let arguments = (ins Sgrad_Pattern:$sites, Variadic<Index>:$window,
      BoolAttr:$ceil_mode, DenseI64ArrayAttr:$dilation,
      DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$stride, BoolAttr:$subm);
  let results = (outs Sgrad_Rulebook:$result);
}

def Rt_SitesOp : Rt_CallOp<"sites", "A rulebook's input or output pattern"> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, BoolAttr:$output);
  let results = (outs Sgrad_Pattern:$result);
  let hasFolder = 1;
}

def Rt_WindowSizeOp : Rt_CallOp<"window_size", "One size of a rulebook's window"> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, Sgrad_I64<>:$dim);
  let results = (outs Index:$result);
  let hasFolder = 1;
}

def Rt_PairsOp : Rt_CallOp<"pairs", "Lists a rulebook", [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Rulebook:$rulebook);
  let results = (outs Rt_Buffer:$result);
}

#endif // SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD
