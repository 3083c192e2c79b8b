//===- Interfaces.td - What passes know about an op --------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_INTERFACES_TD
#define SPARSEGRAD_DIALECT_INTERFACES_TD

include "mlir/IR/OpBase.td"

def DifferentiableOpInterface : OpInterface<"DifferentiableOpInterface"> {
  let cppNamespace = "::sgrad";
  let description = [{
    An op with a reverse-mode derivative. Ops of other dialects join by external
    models.
  }];
  let methods = [
    InterfaceMethod<[{
        Accumulates the gradients of the active operands into `sweep`, from the
        cotangents of the results. At least one result has a cotangent.
      }], "::llvm::LogicalResult", "buildVjp",
      (ins "::sgrad::ReverseSweep &":$sweep)>,
    InterfaceMethod<"Whether a gradient flows to a floating-point operand.",
      "bool", "isDifferentiableOperand", (ins "unsigned":$index), "",
      "return true;">,
    InterfaceMethod<"Whether a gradient flows from a floating-point result.",
      "bool", "isDifferentiableResult", (ins "unsigned":$index), "",
      "return true;">
  ];
}

def DecomposableOpInterface : OpInterface<"DecomposableOpInterface"> {
  let cppNamespace = "::sgrad";
  let description = [{
    An op that is defined by simpler ones. That gives it every device and, unless
    it has a rule of its own, its derivatives.
  }];
  let methods = [
    InterfaceMethod<[{
        Builds the op's results, or returns none after reporting an error. Sizes
        have been checked, and the results are cast to their declared types.
      }], "::llvm::SmallVector<::mlir::Value>", "decompose",
      (ins "::sgrad::Decomposer &":$b)>
  ];
}

def ShapeRuleOpInterface : OpInterface<"ShapeRuleOpInterface"> {
  let cppNamespace = "::sgrad";
  let description = [{
    An op with one rule for its shapes, which serves as its verifier, its type
    inference and its run-time check.
  }];
  let methods = [
    InterfaceMethod<"States what the operands must be, and what results.",
      "void", "checkShapes", (ins "::sgrad::ShapeRule &":$rule)>,
    InterfaceMethod<"The operands' names in order, separated by spaces.",
      "::llvm::StringRef", "getOperandNames">
  ];
  let verify = "return ::sgrad::detail::verifyShapes($_op);";
}

#endif // SPARSEGRAD_DIALECT_INTERFACES_TD
