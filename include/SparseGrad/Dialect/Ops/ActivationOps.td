//===- ActivationOps.td - Activation functions -------------*- tablegen -*-===//
//
// A comparison with NaN is false, and each `select` is arranged so that a NaN
// then goes where it does in PyTorch.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_TD
#define SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_TD

include "SparseGrad/Dialect/OpBase.td"

def Sgrad_ReluOp : Sgrad_UnaryOp<"relu", "`max(x, 0)`",
    "select(x <= 0, 0, x)", "y", "select(y <= 0, 0, g)"> {
  let gradient = "`x > 0 ? g : 0`";
}

def Sgrad_TanhOp : Sgrad_FunctionOp<"tanh", "Hyperbolic tangent",
    "tanh(x)", "y", "g * (1 - y * y)">;

def Sgrad_SigmoidOp : Sgrad_UnaryOp<"sigmoid", "`1 / (1 + exp(-x))`",
    "sigmoid(x)", "y", "g * (1 - y) * y", keepsZero = "false">;

def Sgrad_LogSigmoidOp : Sgrad_UnaryOp<"log_sigmoid", "`log(sigmoid(x))`",
    "-softplus(-x)", "x", "g * sigmoid(-x)", keepsZero = "false">;

def Sgrad_LeakyReluOp : Sgrad_UnaryOp<"leaky_relu",
    "`x > 0 ? x : negative_slope * x`",
    "select(x > 0, x, x * getNegativeSlope())", "x",
    "select(x > 0, g, g * getNegativeSlope())"> {
  let gradient = "`x > 0 ? g : negative_slope * g`";
  let meanings = (ins "the slope below zero":$negative_slope);
  let attrs = (ins Sgrad_F64<"0.01">:$negative_slope);
}

def Sgrad_EluOp : Sgrad_UnaryOp<"elu",
    "`scale * (x > 0 ? x : alpha * (exp(input_scale * x) - 1))`",
    "select(x > 0, x, expm1(x * getInputScale()) * getAlpha()) * getScale()",
    "x", [{select(x > 0, g, g * exp(select(x > 0, 0, x) * getInputScale()) *
                            (getAlpha() * getInputScale())) * getScale()}]> {
  let gradient = [{
    `scale * g * (x > 0 ? 1 : alpha * input_scale * exp(input_scale * x))`
  }];
  let meanings = (ins
      "scales the part below zero":$alpha,
      "scales the whole result":$scale,
      "scales x below zero":$input_scale);
  let attrs = (ins Sgrad_F64<"1.0">:$alpha, Sgrad_F64<"1.0">:$scale,
                   Sgrad_F64<"1.0">:$input_scale);
}

def Sgrad_HardtanhOp : Sgrad_UnaryOp<"hardtanh",
    "Clamps x to [min_val, max_val]",
    "select(x < getMinVal(), getMinVal(), select(x > getMaxVal(), getMaxVal(), x))",
    "y", "select(y <= getMinVal() || y >= getMaxVal(), 0, g)",
    keepsZero = "getMinVal() <= 0 && getMaxVal() >= 0"> {
  let gradient = "`min_val < x < max_val ? g : 0`";
  let meanings = (ins "the lower bound":$min_val, "the upper bound":$max_val);
  let attrs = (ins Sgrad_F64<"-1.0">:$min_val, Sgrad_F64<"1.0">:$max_val);
  let checks = [{
    rule.require(getMinVal() <= getMaxVal(), "'min_val' {} exceeds 'max_val' {}",
                 {getMinVal(), getMaxVal()});
  }];
}

def Sgrad_SoftplusOp : Sgrad_UnaryOp<"softplus",
    "`log(1 + exp(beta * x)) / beta`, or x where `beta * x > threshold`",
    "select(x * getBeta() > getThreshold(), x, softplus(x * getBeta()) / getBeta())",
    "x", "select(x * getBeta() > getThreshold(), g, g * sigmoid(x * getBeta()))",
    keepsZero = "false"> {
  let gradient = "`beta * x > threshold ? g : g * sigmoid(beta * x)`";
  let meanings = (ins
      "the sharpness of the bend":$beta,
      "where the function turns into x":$threshold);
  let attrs = (ins Sgrad_F64<"1.0">:$beta, Sgrad_F64<"20.0">:$threshold);
}

def Sgrad_SoftshrinkOp : Sgrad_UnaryOp<"softshrink",
    "Moves x towards zero by lambd, and no further",
    "select(abs(x) <= getLambd(), 0, select(x > 0, x - getLambd(), x + getLambd()))",
    "x", "select(abs(x) <= getLambd(), 0, g)"> {
  let gradient = "`abs(x) > lambd ? g : 0`";
  let meanings = (ins "the distance, which is at least 0":$lambd);
  let attrs = (ins Sgrad_F64<"0.5">:$lambd);
  let checks = [{
    rule.require(getLambd() >= 0, "'lambd' must not be negative, but is {}",
                 {getLambd()});
  }];
}

def Sgrad_GluOp : Sgrad_OpWithGrad<"glu"> {
  let summary = "Gated linear unit";
  let description = [{
    Splits x into the halves a and b along `dim`, and gives `a * sigmoid(b)`.
  }];
  let gradient = [{
    The half a gets `g * sigmoid(b)`, and b gets `g * a * sigmoid(b) *
    sigmoid(-b)`.
  }];
  let meanings = (ins "the dimension to split, whose size is even":$dim);
  let inputs = (ins Sgrad_Dense:$x);
  let attrs = (ins Sgrad_I64<"-1">:$dim);
  let gradDecomposition = "";
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_ACTIVATIONOPS_TD
