//===- PatternOps.td - Ops on patterns ---------------------*- tablegen -*-===//
//
// A pattern has levels, not a layout: sizes and levels here are in storage order.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD
#define SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD

include "SparseGrad/Dialect/Rt/OpBase.td"

def Rt_DisassembleOp : Rt_Op<"disassemble", [Rt_Rule]> {
  let summary = "The pattern and the values of a sparse tensor";
  let arguments = (ins Sgrad_AnySparse:$x);
  let results = (outs Sgrad_Pattern:$pattern, Sgrad_AnyDense:$values);
  let hasFolder = 1;
}

def Rt_AssembleOp : Rt_Op<"assemble", [Rt_Rule]> {
  let summary = "A sparse tensor from its pattern and its values";
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_AnyDense:$values);
  let results = (outs Sgrad_AnySparse:$result);
}

defvar hasLevel = Rt_Requires<"'level' is not negative", "getLevel() >= 0">;

def Rt_LevelSizeOp
    : Rt_CallOp<"level_size", "The size of one level", [hasLevel]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_I64<>:$level);
  let results = (outs Index:$result);
}

def Rt_NumEntriesOp : Rt_CallOp<"num_entries", "How many entries are stored"> {
  let arguments = (ins Sgrad_Pattern:$pattern);
  let results = (outs Index:$result);
}

def Rt_FillBlocksOp : Rt_CallOp<"fill_blocks",
    "Adds the rest of each block that holds an entry"> {
  let description = [{
    `block` has a size for each level, where 0 is the whole level. `pattern`
    remembers the result, which is `pattern` itself if its blocks are whole.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, DenseI64ArrayAttr:$block);
  let results = (outs Sgrad_Pattern:$result);
  let profiled = true;
}

class Rt_PatternOp<string mnemonic, string what, list<Trait> traits = []>
    : Rt_KernelOp<"Pattern", mnemonic, what, traits> {
  let results = (outs Sgrad_Pattern:$result);
}

def Rt_CoordinatesOp : Rt_PatternOp<"coordinates",
    "Each entry's coordinate in one level", [Rt_SharedResults, hasLevel]> {
  let arguments = (ins Sgrad_Pattern:$pattern, Sgrad_I64<>:$level);
  let results = (outs Rt_I64s<"_">:$result);
}

// Makes a pattern of a list, and gives the entry that each item became. With
// `omit_identity`, that list may be empty if each item kept its place.
class Rt_CoalescingOp<string mnemonic, string what, Trait rule>
    : Rt_PatternOp<mnemonic, what, [Rt_SharedResults, rule]> {
  let results = (outs Sgrad_Pattern:$result, Rt_I64s<"_">:$rows);
  let resultStruct = "Coalesced";
  let resultFields = ["pattern", "positions"];
}

def Rt_FromCoordinatesOp : Rt_CoalescingOp<"from_coordinates",
    "Validates, sorts and merges coordinates",
    Rt_Requires<"'coordinates' has a row for each size",
                "hasSize(getCoordinates(), 0, getSizes().size())">> {
  let description = [{
    `coordinates` is [levels, n], in any order, with duplicates. It costs nothing
    per empty row, and the product of `sizes` may pass 64 bits.
  }];
  let arguments = (ins Rt_Indices<"_ _">:$coordinates, Variadic<Index>:$sizes,
                       Sgrad_Bool<>:$omit_identity);
}

def Rt_FromOffsetsOp : Rt_CoalescingOp<"from_offsets",
    "Validates, sorts and merges compressed rows",
    Rt_Requires<"there are at least 2 sizes", "getSizes().size() >= 2">> {
  let description = [{
    `offsets` is [B * N + 1] and `columns` [n], in any order within a row, with
    duplicates.
  }];
  let arguments = (ins Rt_Indices<"_">:$offsets, Rt_Indices<"_">:$columns,
                       Variadic<Index>:$sizes, Sgrad_Bool<>:$omit_identity);
}

def Rt_FromMaskOp : Rt_PatternOp<"from_mask", "The true elements of a mask"> {
  let arguments = (ins Rt_Mask<"*">:$mask);
}

// Picks entries of a pattern, and gives the one that each came from.
class Rt_SelectingOp<string mnemonic, string what, list<Trait> traits = []>
    : Rt_PatternOp<mnemonic, what, traits # [Rt_SharedResults]> {
  let results = (outs Sgrad_Pattern:$result, Rt_I64s<"_">:$rows);
  let resultStruct = "Selection";
  let resultFields = ["pattern", "sources"];
}

def Rt_PermuteOp : Rt_SelectingOp<"permute", "Reorders the levels",
    [Rt_Requires<"'order' is a permutation", "isPermutation(getOrder())">]> {
  let description = [{
    Level i of the result is level `order[i]` of `pattern`, which remembers it.
  }];
  let arguments = (ins Sgrad_Pattern:$pattern, DenseI64ArrayAttr:$order);
}

def Rt_FilterOp : Rt_SelectingOp<"filter", "The entries whose `keep` is true"> {
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Mask<"_">:$keep);
}

def Rt_SelectRowsOp
    : Rt_SelectingOp<"select_rows", "Gathers along the first level"> {
  let description = "The indices are in range, and may repeat.";
  let arguments = (ins Sgrad_Pattern:$pattern, Rt_Indices<"_">:$indices);
}

class Rt_BinaryPatternOp<string mnemonic, string what>
    : Rt_PatternOp<mnemonic, what> {
  let arguments = (ins Sgrad_Pattern:$lhs, Sgrad_Pattern:$rhs);
}

let hasFolder = 1,
    description = "Where that equals an operand, it is the operand itself." in {
def Rt_UniteOp : Rt_BinaryPatternOp<"unite", "The union">;
def Rt_IntersectOp : Rt_BinaryPatternOp<"intersect", "The intersection">;
}
def Rt_MultiplyOp : Rt_BinaryPatternOp<"multiply",
    "The structural product of [B, N, K] and [B, K, M]">;

def Rt_AlignOp : Rt_PatternOp<"align",
    "Reads one pattern's values at another's entries",
    [Rt_Rule, Rt_SharedResults]> {
  let description = [{
    An entry that `from` lacks gives zeros. If the two patterns are one object,
    the result is `values` itself.
  }];
  let arguments = (ins Rt_Numbers<"_ S*">:$values, Sgrad_Pattern:$from,
                       Sgrad_Pattern:$to);
  let results = (outs Rt_Numbers<"_ S*">:$result);
  let hasFolder = 1;
}

def Rt_AreEqualOp : Rt_BinaryPatternOp<"are_equal",
    "Whether two patterns hold the same coordinates in the same shape"> {
  let results = (outs I1:$result);
  let hasFolder = 1;
}

def Rt_RulebookOp : Rt_KernelOp<"SparseConv", "rulebook",
    "Finds the neighbours of each output site",
    [Rt_Requires<"the window and each list have a valid number for 3 axes", [{
      getWindow().size() == 3 && isList(getStride(), 3, /*least=*/1) &&
      isList(getDilation(), 3, /*least=*/1) &&
      isList(getPadding(), 3, /*least=*/0)}]>]> {
  let description = [{
    `sites` remembers the search. With `subm`, the output sites are the input's
    and the window is centred, whatever `padding` says.
  }];
  let arguments = (ins Sgrad_Pattern:$sites, Variadic<Index>:$window,
      BoolAttr:$ceil_mode, DenseI64ArrayAttr:$dilation,
      DenseI64ArrayAttr:$padding, DenseI64ArrayAttr:$stride, BoolAttr:$subm);
  let results = (outs Sgrad_Rulebook:$result);
}

def Rt_GenerativeRulebookOp : Rt_KernelOp<"SparseConv", "generative_rulebook",
    "Finds the sites that each input site spreads to",
    [Rt_Requires<"'sizes' has 6 numbers, and each list 3 valid ones", [{
      getSizes().size() == 6 && isList(getStride(), 3, /*least=*/1) &&
      isList(getDilation(), 3, /*least=*/1) &&
      isList(getPadding(), 3, /*least=*/0)}]>]> {
  let description = [{
    `sizes` are the window's, and then the output's D, H and W.
  }];
  let arguments = (ins Sgrad_Pattern:$sites, Variadic<Index>:$sizes,
      DenseI64ArrayAttr:$dilation, DenseI64ArrayAttr:$padding,
      DenseI64ArrayAttr:$stride);
  let results = (outs Sgrad_Rulebook:$result);
}

def Rt_SitesOp : Rt_CallOp<"sites", "A rulebook's input or output pattern"> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, BoolAttr:$output);
  let results = (outs Sgrad_Pattern:$result);
  let hasFolder = 1;
}

def Rt_WindowSizeOp : Rt_CallOp<"window_size", "One size of a rulebook's window",
    [Rt_Requires<"'dim' is 0, 1 or 2", "getDim() >= 0 && getDim() < 3">]> {
  let arguments = (ins Sgrad_Rulebook:$rulebook, Sgrad_I64<>:$dim);
  let results = (outs Index:$result);
  let hasFolder = 1;
}

def Rt_PairsOp : Rt_KernelOp<"SparseConv", "pairs",
    "Lists a rulebook as (tap, input row, output row), in lexicographic order",
    [Rt_SharedResults]> {
  let arguments = (ins Sgrad_Rulebook:$rulebook);
  let results = (outs Rt_I64s<"3 _">:$result);
}

#endif // SPARSEGRAD_DIALECT_RT_PATTERNOPS_TD
