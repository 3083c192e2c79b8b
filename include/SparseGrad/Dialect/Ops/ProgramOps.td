//===- ProgramOps.td - Differentiation and printing --------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD
#define SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD

include "SparseGrad/Dialect/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"

// These have the callee's effects, so they declare none of their own.
class Sgrad_GradientCallOp<string mnemonic> : Op<Sgrad_Dialect, mnemonic, [
    Sgrad_NoUnknownAttributes,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]>, Sgrad_Documented {
  let gradient = [{
    It can be differentiated again, which gives higher derivatives.
  }];
  let meanings = (ins
      "the function, written before the parentheses":$callee,
      "the positions of the parameters whose gradients are wanted":$wrt);
  let results = (outs Variadic<AnyType>:$results);
}

def Sgrad_ValueAndGradOp : Sgrad_GradientCallOp<"value_and_grad"> {
  let summary = "Calls a function, and differentiates its first result";
  let description = [{
    Gives the function's results, then the gradient for each parameter that
    `wrt` lists. The first result must be a floating-point scalar or a tensor of
    rank 0.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Sgrad_I64List:$wrt);
  let assemblyFormat = [{
    $callee `(` $inputs `)` attr-dict `:` functional-type($inputs, results)
  }];
}

def Sgrad_VjpOp : Sgrad_GradientCallOp<"vjp"> {
  let summary = "Calls a function, and computes its vector-Jacobian product";
  let description = [{
    It is like `value_and_grad`, but takes a cotangent for each floating-point
    result. The cotangents follow the arguments, after the parentheses or inside
    them. A cotangent may be dense or sparse, and is read at its result's
    pattern.
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Sgrad_I64List:$wrt);
  let assemblyFormat = [{
    $callee `` custom<ArgumentsAndSeeds>($inputs) attr-dict `:`
    functional-type($inputs, results)
  }];
}

def Sgrad_JvpOp : Sgrad_GradientCallOp<"jvp"> {
  let summary = "Calls a function, and computes its Jacobian-vector product";
  let description = [{
    This is forward mode. It takes a tangent for each parameter that `wrt` lists,
    after the arguments, and gives the function's results and then a tangent for
    each floating-point result. A tangent may be dense or sparse, and is read at
    its parameter's pattern. Loops keep no tape for it.
  }];
  let meanings = (ins
      "the function, written before the parentheses":$callee,
      "the positions of the parameters that have tangents":$wrt);
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Sgrad_I64List:$wrt);
  let assemblyFormat = [{
    $callee `` custom<ArgumentsAndSeeds>($inputs) attr-dict `:`
    functional-type($inputs, results)
  }];
}

def Sgrad_StopGradientOp : Sgrad_RuleOp<"stop_gradient"> {
  let summary = "Gives x, but lets no gradient through";
  let gradient = "None flows to x.";
  let inputs = (ins Sgrad_Float:$x);
  let structural = [0];
  let vjp = "return mlir::success();";
  let shapeRule = "rule.yieldLike(getX());";
  let decomposition = "return {getX()};";
}

def Sgrad_PrintOp : Op<Sgrad_Dialect, "print", [
    Sgrad_NoUnknownAttributes, MemoryEffects<[MemWrite]>,
    DeclareOpInterfaceMethods<DecomposableOpInterface>]>, Sgrad_Documented {
  let summary = "Prints a line";
  let description = [{
    Each `{}` in `format` stands for the next value, and values that are left over
    follow, separated by spaces. Large tensors are abridged. It prints once, in
    program order, also when its function is differentiated.
  }];
  let meanings = (ins "the text of the line":$format);
  let arguments = (ins
      Variadic<AnyTypeOf<Sgrad_numbers # [Sgrad_Any], "number or tensor">>:$values,
      DefaultValuedStrAttr<StrAttr, "">:$format);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif // SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD
