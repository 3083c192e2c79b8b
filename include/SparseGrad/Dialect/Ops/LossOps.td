//===- LossOps.td - Loss functions -------------------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_LOSSOPS_TD
#define SPARSEGRAD_DIALECT_OPS_LOSSOPS_TD

include "SparseGrad/Dialect/OpBase.td"

defvar lossMeanings =
    (ins "`none` keeps each loss; `mean` and `sum` give rank 0":$reduction);

// Gives a rank-0 result, unless `reduction` is none.
class Sgrad_LossOp<string mnemonic, string what> : Sgrad_OpWithGrad<mnemonic> {
  dag lossAttrs = (ins);

  let summary = what;
  let meanings = lossMeanings;
  let attrs = !con(lossAttrs, (ins
      DefaultValuedAttr<Sgrad_ReductionAttr, "Reduction::Mean">:$reduction));
}

// `formula` is C++ over the `Expr`s x and t.
class Sgrad_PointwiseLossOp<string mnemonic, string what, code formula>
    : Sgrad_LossOp<mnemonic, what> {
  let description = "`target` has x's shape, and is differentiable too.";
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$target);
  let shapeRule = "checkPointwiseLoss(rule, *this, getReduction());";
  let decomposition = [{
    return {reduceLoss(b, getReduction(), b.map(getOperands(), [&](Exprs in) {
      Expr x = in[0], t = in[1];
      return }] # formula # [{;
    }))};
  }];
}

def Sgrad_L1LossOp
    : Sgrad_PointwiseLossOp<"l1_loss", "`|x - target|`", "abs(x - t)"> {
  let gradient = "x gets `g * sign(x - target)`, and `target` its negative.";
}

def Sgrad_MseLossOp : Sgrad_PointwiseLossOp<"mse_loss", "`(x - target)^2`",
    "square(x - t)"> {
  let gradient = "x gets `g * 2 * (x - target)`, and `target` its negative.";
}

def Sgrad_SmoothL1LossOp : Sgrad_PointwiseLossOp<"smooth_l1_loss",
    "Quadratic within beta of the target, linear beyond",
    "smoothL1(x - t, getBeta())"> {
  let gradient = [{
    x gets g times `(x - target) / beta` clamped to [-1, 1], and `target` its
    negative.
  }];
  let meanings = !con(lossMeanings, (ins
      "the distance at which the loss turns linear":$beta));
  let lossAttrs = (ins Sgrad_F64<"1.0">:$beta);
  let shapeRule = [{
    rule.require(getBeta() >= 0, "'beta' must not be negative, but is {}",
                 {getBeta()});
    checkPointwiseLoss(rule, *this, getReduction());
  }];
}

def Sgrad_SoftMarginLossOp : Sgrad_PointwiseLossOp<"soft_margin_loss",
    "`log(1 + exp(-target * x))`", "softplus(-t * x)"> {
  let gradient = [{
    With `s = -g * sigmoid(-target * x)`, x gets `s * target` and `target` gets
    `s * x`.
  }];
}

def Sgrad_BinaryCrossEntropyOp : Sgrad_LossOp<"binary_cross_entropy",
    "`-weight * (target * log(x) + (1 - target) * log(1 - x))`"> {
  let description = [{
    x and `target` are probabilities, and one outside [0, 1] is an error. Each
    logarithm is clamped to at least -100. `weight` broadcasts to x.
  }];
  let gradient = [{
    x gets `g * weight * (x - target) / (x * (1 - x))`. `target` and `weight`
    are differentiable too.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Dense:$target,
                    Optional<Sgrad_Dense>:$weight);
  let gradDecomposition = "";
}

defvar classInputs = (ins Sgrad_Dense:$x, Sgrad_Indices:$target,
                          Optional<Sgrad_Dense>:$weight);

class Sgrad_NllOp<string mnemonic, string shapes>
    : Sgrad_LossOp<mnemonic, "`-weight[target] * x[target]`"> {
  let description = shapes # [{
    A target that is neither a class nor `ignore_index` is an error. The mean
    divides by the total weight of the targets.
  }];
  let gradient = [{
    `x[target]` gets `-g * weight[target]`, and the other classes get 0.
    `weight` is differentiable too.
  }];
  let meanings = !con(lossMeanings, (ins
      "a target that adds nothing to the loss":$ignore_index));
  let inputs = classInputs;
  let lossAttrs = (ins Sgrad_I64<"-100">:$ignore_index);
  let decomposition = "return {buildNllLoss(b, *this)};";
  let gradDecomposition = "return buildNllLossGradients(b, *this);";
}

def Sgrad_NllLossOp : Sgrad_NllOp<"nll_loss", [{
    x holds log-probabilities, [N, C] or [C].
}]>;

def Sgrad_NllLoss2dOp : Sgrad_NllOp<"nll_loss2d", [{
    x holds log-probabilities, [N, C, H, W], and `target` is [N, H, W].
}]>;

def Sgrad_MultiMarginLossOp : Sgrad_LossOp<"multi_margin_loss",
    "Hinge loss over classes"> {
  let description = [{
    The sum over the other classes i of max(0, margin - x[target] + x[i])^p, times
    weight[target] / C. x is [N, C] or [C], and p is 1 or 2.
  }];
  let gradient = [{
    Each class that violates the margin gets the derivative of its term, and the
    target gets minus their sum. `weight` is differentiable too.
  }];
  let meanings = !con(lossMeanings, (ins
      "the power of each term":$p,
      "the lead that the target should have":$margin));
  let inputs = classInputs;
  let lossAttrs = (ins Sgrad_I64<"1">:$p, Sgrad_F64<"1.0">:$margin);
}

def Sgrad_MultilabelMarginLossOp : Sgrad_LossOp<"multilabel_margin_loss",
    "Hinge loss over sets of classes"> {
  let description = [{
    The sum over the targets j and the other classes i of max(0, 1 - x[j] + x[i]),
    divided by C. `target` has x's shape, [N, C] or [C], and lists each row's
    classes up to the first -1.
  }];
  let gradient = [{
    Each positive term gives `g / C` to `x[i]` and `-g / C` to `x[j]`.
  }];
  let inputs = (ins Sgrad_Dense:$x, Sgrad_Indices:$target);
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_LOSSOPS_TD
