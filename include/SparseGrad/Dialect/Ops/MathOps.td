//===- MathOps.td - Elementary functions -------------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_MATHOPS_TD
#define SPARSEGRAD_DIALECT_OPS_MATHOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_AbsOp : Sgrad_FunctionOp<"abs", "Absolute value",
    "abs(x)", "x", "g * sign(x)">;

def Sgrad_NegOp : Sgrad_FunctionOp<"neg", "`-x`", "-x", "y", "-g">;

def Sgrad_SquareOp : Sgrad_UnaryOp<"square", "`x * x`",
    "x * x", "x", "g * (2 * x)">;

def Sgrad_SqrtOp : Sgrad_FunctionOp<"sqrt", "Square root",
    "sqrt(x)", "y", "g / (2 * y)">;

def Sgrad_RsqrtOp : Sgrad_FunctionOp<"rsqrt", "`1 / sqrt(x)`",
    "1 / sqrt(x)", "y", "-0.5 * g * (y * y * y)", keepsZero = "false">;

def Sgrad_PowOp : Sgrad_UnaryOp<"pow", "`x ^ exponent`",
    "pow(x, getExponent())", "x",
    "getExponent() == 0 ? like(g, 0) : g * (getExponent() * pow(x, getExponent() - 1))",
    keepsZero = "getExponent() > 0"> {
  let gradient = "`g * exponent * x ^ (exponent - 1)`, or 0 if `exponent` is 0";
  let meanings = (ins "the power":$exponent);
  let attrs = (ins Sgrad_F64<"2.0">:$exponent);
}

def Sgrad_ExpOp : Sgrad_FunctionOp<"exp", "`e ^ x`",
    "exp(x)", "y", "g * y", keepsZero = "false">;

def Sgrad_Expm1Op : Sgrad_FunctionOp<"expm1", "`exp(x) - 1`, accurate near zero",
    "expm1(x)", "x", "g * exp(x)">;

def Sgrad_LogOp : Sgrad_FunctionOp<"log", "Natural logarithm",
    "log(x)", "x", "g / x", keepsZero = "false">;

def Sgrad_Log1pOp : Sgrad_FunctionOp<"log1p", "`log(1 + x)`, accurate near zero",
    "log1p(x)", "x", "g / (1 + x)">;

def Sgrad_SinOp : Sgrad_FunctionOp<"sin", "Sine", "sin(x)", "x", "g * cos(x)">;

def Sgrad_SinhOp : Sgrad_FunctionOp<"sinh", "Hyperbolic sine",
    "sinh(x)", "x", "g * cosh(x)">;

def Sgrad_TanOp : Sgrad_FunctionOp<"tan", "Tangent",
    "tan(x)", "y", "g * (1 + y * y)">;

def Sgrad_AsinOp : Sgrad_FunctionOp<"asin", "Inverse sine",
    "asin(x)", "x", "g / sqrt((1 - x) * (1 + x))">;

def Sgrad_AsinhOp : Sgrad_FunctionOp<"asinh", "Inverse hyperbolic sine",
    "asinh(x)", "x", "g / sqrt(x * x + 1)">;

def Sgrad_AtanOp : Sgrad_FunctionOp<"atan", "Inverse tangent",
    "atan(x)", "x", "g / (x * x + 1)">;

def Sgrad_AtanhOp : Sgrad_FunctionOp<"atanh", "Inverse hyperbolic tangent",
    "atanh(x)", "x", "g / ((1 - x) * (1 + x))">;

let description = [{
  On a sparse x it acts on the stored values alone, as in Paddle. What x does not
  store stays absent, although the function is not 0 at 0.
}] in {
def Sgrad_AcosOp : Sgrad_FunctionOp<"acos", "Inverse cosine",
    "acos(x)", "x", "-g / sqrt((1 - x) * (1 + x))">;

def Sgrad_AcoshOp : Sgrad_FunctionOp<"acosh", "Inverse hyperbolic cosine",
    "acosh(x)", "x", "g / sqrt((x - 1) * (x + 1))">;
}

def Sgrad_ErfOp : Sgrad_FunctionOp<"erf", "The error function",
    "erf(x)", "x", "g * (exp(-x * x) * (2 * llvm::numbers::inv_sqrtpi))"> {
  let gradient = "`g * exp(-x * x) * 2 / sqrt(pi)`";
}

// A function that is constant between its steps.
class Sgrad_StepOp<string mnemonic, string what, string function = mnemonic>
    : Sgrad_RuleOp<mnemonic, [Sgrad_Pointwise]> {
  let summary = what;
  let description = [{
    On a sparse x it acts on the stored values, and those that become 0 stay stored.
  }];
  let gradient = "None flows to x.";
  let inputs = (ins Sgrad_Float:$x);
  let structural = [0];
  let vjp = "return mlir::success();";
  let shapeRule = "rule.yieldLike(getX());";
  let decomposition = "return {mapStored(b, getType(), getX(), " #
                      "[](Exprs in) { return " # function # "(in[0]); })};";
}

def Sgrad_SignOp : Sgrad_StepOp<"sign", "-1, 0 or 1, and 0 for a NaN">;
def Sgrad_FloorOp : Sgrad_StepOp<"floor", "Rounds down">;
def Sgrad_CeilOp : Sgrad_StepOp<"ceil", "Rounds up">;
def Sgrad_TruncOp : Sgrad_StepOp<"trunc", "Rounds towards zero">;
def Sgrad_RoundOp : Sgrad_StepOp<"round",
    "Rounds to the nearest integer, and a tie to the even one", "roundEven">;

def Sgrad_IsnanOp : Sgrad_Op<"isnan", [Sgrad_Pointwise]> {
  let summary = "Whether each element is a NaN";
  let description = "The result holds i1. A sparse x keeps its pattern.";
  let inputs = (ins Sgrad_Float:$x);
  let outputs = (outs Sgrad_TensorOf<[I1], "tensor of i1">:$result);
  let shapeRule = [{
    rule.yield(rule.getSizes(getX()), getSparseRank(getX().getType()),
               mlir::IntegerType::get(getContext(), 1));
  }];
  let decomposition = [{
    return {mapStored(b, getType(), getX(),
                      [](Exprs in) { return in[0] != in[0]; })};
  }];
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_MATHOPS_TD
