//===- ArithmeticOps.td - Binary ops and casts -------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_TD
#define SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_TD

include "SparseGrad/Dialect/OpBase.td"

class Sgrad_BinaryOp<string mnemonic, string what, string gradients,
                     string sparseCases>
    : Sgrad_RuleOp<mnemonic, [Sgrad_Pointwise]> {
  let summary = what;
  let description = [{
    The operands broadcast as in NumPy, except that a size of 1 stretches only
    if it is static, and a sparse operand never stretches.}] # sparseCases;
  let gradient = gradients # ", each summed over where its operand stretched.";
  let inputs = (ins Sgrad_Float:$a, Sgrad_Float:$b);
}

defvar unionCases = [{
    Two sparse operands give the union of their patterns, which costs nothing
    if they share one. A sparse and a dense operand give a dense result.
}];

def Sgrad_AddOp
    : Sgrad_BinaryOp<"add", "`a + b`", "a and b get `g`", unionCases>;
def Sgrad_SubOp
    : Sgrad_BinaryOp<"sub", "`a - b`", "a gets `g` and b gets `-g`", unionCases>;

def Sgrad_MulOp : Sgrad_BinaryOp<"mul", "`a * b`",
    "a gets `g * b` and b gets `g * a`", [{
    Two sparse operands give the intersection of their patterns. A sparse and a
    dense operand give the sparse one's pattern.
}]>;

def Sgrad_DivOp : Sgrad_BinaryOp<"div", "`a / b`",
    "a gets `g / b` and b gets `-g * y / b`", [{
    A sparse a keeps its pattern, so what it does not store stays absent and is
    no 0 / 0. b may then be sparse too, and an entry of a that b lacks is divided
    by zero. A dense a needs a dense b.
}]>;

def Sgrad_BiasAddOp : Sgrad_OpWithGrad<"bias_add", [Sgrad_Pointwise]> {
  let summary = "Adds a vector along the last dimension";
  let description = "On a sparse x it adds to the stored entries only.";
  let gradient = [{
    x gets `g`, and `bias` gets the sum of g over all other dimensions.
  }];
  let inputs = (ins Sgrad_Float:$x, Sgrad_Dense:$bias);
}

def Sgrad_CastOp : Sgrad_RuleOp<"cast",
    [Sgrad_DeclaresResultType, Sgrad_MixesPrecisions, Sgrad_Pointwise]> {
  let summary = "Converts to the result's floating-point type";
  let description = "x may also hold integers, where an i1 is 0 or 1.";
  let gradient = "`g`, converted to x's type. Integers have none.";
  let inputs = (ins Sgrad_Any:$x);
  let attrs = (ins Sgrad_Bool<>:$may_skip);
  let meanings = (ins
      "lets the compiler skip a rounding whose result is only widened again":$may_skip);
  let hasFolder = 1;
}

def Sgrad_ZerosLikeOp : Sgrad_RuleOp<"zeros_like"> {
  let summary = "Zeros with x's shape and, if it is sparse, its pattern";
  let gradient = "None flows to x.";
  let inputs = (ins Sgrad_Float:$x);
  let structural = [0];
  let vjp = "return mlir::success();";
  let shapeRule = "rule.yieldLike(getX());";
}

def Sgrad_FullLikeOp : Sgrad_RuleOp<"full_like"> {
  let summary = "One number, with x's shape and, if it is sparse, its pattern";
  let gradient = "None flows to x.";
  let meanings = (ins "the number":$value);
  let inputs = (ins Sgrad_Float:$x);
  let attrs = (ins Sgrad_F64<"1.0">:$value);
  let structural = [0];
  let vjp = "return mlir::success();";
  let shapeRule = "rule.yieldLike(getX());";
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_ARITHMETICOPS_TD
