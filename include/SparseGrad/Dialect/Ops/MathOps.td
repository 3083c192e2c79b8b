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

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_MATHOPS_TD
