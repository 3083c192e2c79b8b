//===- ProgramOps.td - Differentiation and printing --------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD
#define SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD

include "SparseGrad/Dialect/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"

// These have the callee's effects, so they declare none of their own.
class Sgrad_GradientCallOp<string mnemonic> : Op<Sgrad_Dialect, mnemonic, [
    Sgrad_NoUnknownAttributes,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let results = (outs Variadic<AnyType>:$results);
}

def Sgrad_ValueAndGradOp : Sgrad_GradientCallOp<"value_and_grad"> {
  let summary = "Calls a function, and differentiates its first result";
  let description = [{
    Gives the function's results, then the gradient for each parameter that `wrt`
    lists. The first result is a floating-point scalar or has rank 0. Nest this op
    for higher derivatives.

    ```mlir
    %loss, %dw = sgrad.value_and_grad @loss(%a, %w) {wrt = array<i64: 1>}
        : (tensor<?x?xf32, #CSR>, tensor<?x7xf32>) -> (tensor<f32>, tensor<?x7xf32>)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Sgrad_I64List:$wrt);
  let assemblyFormat = [{
    $callee `(` $inputs `)` attr-dict `:` functional-type($inputs, results)
  }];
}

def Sgrad_VjpOp : Sgrad_GradientCallOp<"vjp"> {
  let summary = "Calls a function, and pulls cotangents back through it";
  let description = [{
    As `value_and_grad`, with a cotangent for each floating-point result. They
    follow the arguments, after the parentheses or inside them. A cotangent may be
    dense or sparse, and is read at its result's pattern.

    ```mlir
    %y, %dx = sgrad.vjp @layer(%x), %dy {wrt = array<i64: 0>}
        : (tensor<4xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<4xf32>)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       Sgrad_I64List:$wrt);
  let assemblyFormat = [{
    $callee `` custom<ArgumentsAndCotangents>($inputs) attr-dict `:`
    functional-type($inputs, results)
  }];
}

def Sgrad_StopGradientOp : Sgrad_RuleOp<"stop_gradient"> {
  let summary = "Gives x, as a constant to differentiation";
  let inputs = (ins Sgrad_Float:$x);
  let structural = [0];
  let vjp = "return mlir::success();";
  let shapeRule = "rule.yieldLike(getX());";
  let decomposition = "return {getX()};";
}

def Sgrad_PrintOp : Op<Sgrad_Dialect, "print", [
    Sgrad_NoUnknownAttributes, MemoryEffects<[MemWrite]>,
    DeclareOpInterfaceMethods<DecomposableOpInterface>]> {
  let summary = "Prints a line";
  let description = [{
    Each `{}` in `format` stands for the next value, and values that are left over
    follow, separated by spaces. Large tensors are abridged. It prints once, in
    program order, also when its function is differentiated.
  }];
  let arguments = (ins
      Variadic<AnyTypeOf<Sgrad_numbers # [Sgrad_Any], "number or tensor">>:$values,
      DefaultValuedStrAttr<StrAttr, "">:$format);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

#endif // SPARSEGRAD_DIALECT_OPS_PROGRAMOPS_TD
