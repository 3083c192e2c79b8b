//===- RandomOps.td - Random draws -------------------------*- tablegen -*-===//
//
// A draw depends on the seed and the element's position in storage order alone,
// so all devices and thread counts agree, and a backward op can draw it again.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_DIALECT_OPS_RANDOMOPS_TD
#define SPARSEGRAD_DIALECT_OPS_RANDOMOPS_TD

include "SparseGrad/Dialect/OpBase.td"

class Sgrad_DrawOp<string mnemonic, string what>
    : Sgrad_Op<mnemonic, [Sgrad_DeclaresResultType]> {
  let summary = what;
  let description = "`sizes` has one index for each dynamic size of the result.";
  let inputs = (ins I64:$seed, Variadic<Index>:$sizes);
  let shapeRule = "rule.yield(rule.getDeclaredSizes(getSizes()));";
}

def Sgrad_RandomUniformOp : Sgrad_DrawOp<"random_uniform", "Uniform in [0, 1)">;
def Sgrad_RandomNormalOp : Sgrad_DrawOp<"random_normal", "Standard normal">;

def Sgrad_FoldSeedOp : Sgrad_Op<"fold_seed"> {
  let summary = "Derives an independent seed from a seed and an integer";
  let description = "Use it to give each layer and each step its own draws.";
  let inputs = (ins I64:$seed, AnyTypeOf<[I32, I64, Index]>:$data);
  let outputs = (outs I64:$result);
  let shapeRule = "rule.yieldOther(getSeed().getType());";
}

def Sgrad_DropoutOp : Sgrad_RuleOp<"dropout"> {
  let summary = "Zeroes elements with probability p, and scales by 1 / (1 - p)";
  let description = [{
    A sparse x keeps its pattern. If `training` is given and false, it returns x.
  }];
  let gradient = [{
    `g / (1 - p)` for the elements that were kept, and 0 for the others.
  }];
  let meanings = (ins "the probability of zeroing an element":$p);
  let inputs = (ins Sgrad_Float:$x, I64:$seed, Optional<I1>:$training);
  let attrs = (ins Sgrad_F64<"0.5">:$p);
  let hasFolder = 1;
}

def Sgrad_RreluWithNoiseOp : Sgrad_OpWithGrad<"rrelu_with_noise"> {
  let summary = "Leaky ReLU with a random slope";
  let description = [{
    Gives `x * noise` and the noise. The noise is 1 where x is positive.
    Elsewhere it is drawn uniformly from [lower, upper) when training, and is
    the middle of that range when not.
  }];
  let gradient = "`g * noise`. None flows from `noise`.";
  let meanings = (ins
      "the smallest slope":$lower,
      "the largest slope":$upper,
      "draws the slopes":$training);
  let inputs = (ins Sgrad_Float:$x, I64:$seed);
  let attrs = (ins Sgrad_F64<"1.0 / 8">:$lower, Sgrad_F64<"1.0 / 3">:$upper,
                   Sgrad_Bool<>:$training);
  let byproducts = (outs Sgrad_Float:$noise);
  let gradDecomposition = [{
    return {mapStored(b, getType(0), {getNoise(), getCotangent()},
                      [](Exprs in) { return in[0] * in[1]; })};
  }];
}

include "SparseGrad/Dialect/GradOps.td"

#endif // SPARSEGRAD_DIALECT_OPS_RANDOMOPS_TD
