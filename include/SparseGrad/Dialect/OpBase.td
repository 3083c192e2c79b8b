//===- OpBase.td - Base classes of sgrad ops ---------------*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_OPBASE_TD
#define SPARSEGRAD_DIALECT_OPBASE_TD

include "SparseGrad/Dialect/Dialect.td"
include "SparseGrad/Dialect/Interfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Constraints
//===----------------------------------------------------------------------===//

defvar Sgrad_isSparse = CPred<"::sgrad::isSparse($_self)">;

class Sgrad_TensorOf<list<Type> elements, string what, list<Pred> also = []>
    : RankedTensorOf<elements, also> {
  let summary = what;
}

defvar Sgrad_floats = [F32, F64, F16, BF16];
defvar Sgrad_numbers = Sgrad_floats # [I1, I8, I16, I32, I64, Index];

def Sgrad_Float : Sgrad_TensorOf<Sgrad_floats, "tensor of floats">;
def Sgrad_Dense : Sgrad_TensorOf<Sgrad_floats, "dense tensor of floats",
                                 [Neg<Sgrad_isSparse>]>;
def Sgrad_Sparse : Sgrad_TensorOf<Sgrad_floats, "sparse tensor of floats",
                                  [Sgrad_isSparse]>;
def Sgrad_Indices : Sgrad_TensorOf<[I32, I64], "dense tensor of i32 or i64",
                                   [Neg<Sgrad_isSparse>]>;
def Sgrad_Any : Sgrad_TensorOf<Sgrad_numbers, "tensor of floats or integers">;
def Sgrad_AnyDense : Sgrad_TensorOf<Sgrad_numbers,
    "dense tensor of floats or integers", [Neg<Sgrad_isSparse>]>;
def Sgrad_AnySparse : Sgrad_TensorOf<Sgrad_numbers,
    "sparse tensor of floats or integers", [Sgrad_isSparse]>;

// A constraint's summary is also its error message, so it shows the spelling.

// An f64 whose accessor gives a `double`.
class Sgrad_F64<string default>
    : Attr<F64Attr.predicate, "f64, written as 2.0"> {
  let storageType = F64Attr.storageType;
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
  let constBuilderCall = "$_builder.getF64FloatAttr($0)";
  let defaultValue = default;
}

// An i64 whose accessor gives a signed number.
class Sgrad_I64<string default = "">
    : Attr<I64Attr.predicate, "i64"> {
  let storageType = I64Attr.storageType;
  let returnType = "int64_t";
  let convertFromStorage = "$_self.getInt()";
  let constBuilderCall = I64Attr.constBuilderCall;
  let defaultValue = !if(!empty(default), ?, default);
}

class Sgrad_Bool<string default = "false">
    : DefaultValuedAttr<BoolAttr, default>;

class Sgrad_Choice<list<string> choices> : DefaultValuedStrAttr<
    StringBasedAttr<
        And<[StrAttr.predicate, Or<!foreach(choice, choices, CPred<
            "::llvm::cast<::mlir::StringAttr>($_self) == \"" # choice # "\"">)>]>,
        "one of \"" # !interleave(choices, "\", \"") # "\"">,
    !head(choices)>;

def Sgrad_I64List : DenseArrayAttrBase<"DenseI64ArrayAttr", "int64_t", "i64"> {
  let summary = "list of i64, written as array<i64: 1> or array<i64: 0, 2>";
}
defvar Sgrad_List = OptionalAttr<Sgrad_I64List>;

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

class Sgrad_Names<dag values> {
  list<string> names =
      !foreach(i, !range(!size(values)), !getdagname(values, i));
}

class Sgrad_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::sgrad";
}

// MLIR would silently keep a misspelt attribute.
def Sgrad_NoUnknownAttributes : Sgrad_Trait<"NoUnknownAttributes">;

// Computes each element from the same element of its operands, so it may run
// in place and may be computed at a mask's entries alone.
def Sgrad_Pointwise : Sgrad_Trait<"Pointwise">;

// Its floating-point operands and results need not have one element type.
def Sgrad_MixesPrecisions : Sgrad_Trait<"MixesPrecisions">;

// Its operands and attributes do not determine its result type: the program
// chooses a layout, a shape or a precision there. Every other op implements
// `InferTypeOpInterface` through its shape rule.
def Sgrad_DeclaresResultType : Sgrad_Trait<"DeclaresResultType">;

// What docs/reference/ops.md says of an op, beside its summary and description. These
// fields do not reach the generated C++, so editing them rebuilds nothing.
class Sgrad_Documented {
  // In terms of g, the cotangent of the result.
  code gradient = "";
  // What each attribute means; of two with one name, the later counts. If the
  // attribute's record has no default, the text may end "; by default ...".
  dag meanings = (ins);
}

defvar Sgrad_windowMeanings = (ins
    "the window's size":$kernel_size,
    "the step between windows; by default 1":$stride,
    "the margin on both sides of the input; by default 0":$padding,
    "the step between a window's taps; by default 1":$dilation,
    "rounds the output's size up, and not down":$ceil_mode);

// An op with a shape rule and a decomposition. It has no side effect, but is
// not speculatable, since its run-time checks can fail.
class Sgrad_Op<string mnemonic, list<Trait> traits = []>
    : Op<Sgrad_Dialect, mnemonic, traits # [
        NoMemoryEffect, Sgrad_NoUnknownAttributes,
        DeclareOpInterfaceMethods<ShapeRuleOpInterface>,
        DeclareOpInterfaceMethods<DecomposableOpInterface>]>,
      Sgrad_Documented {
  dag inputs = (ins);
  dag attrs = (ins);
  dag outputs = (outs Sgrad_Float:$result);
  // Results that follow the outputs, and that no gradient flows from.
  dag byproducts = (outs);
  // Bodies for `checkShapes` and `decompose`, if the .cpp file has none.
  code shapeRule = "";
  code decomposition = "";
  code methods = "";
  code helpers = "";

  let arguments = !con(inputs, attrs);
  let results = !con(outputs, byproducts);
  let assemblyFormat =
      "operands attr-dict `:` functional-type(operands, results)";
  let extraClassDefinition = methods # helpers # [{
    ::llvm::StringRef $cppClass::getOperandNames() {
      return "}] # !interleave(Sgrad_Names<inputs>.names, " ") # [{";
    }
  }] # !if(!empty(shapeRule), "", [{
    void $cppClass::checkShapes(ShapeRule &rule) {}] # shapeRule # "}\n")
     # !if(!empty(decomposition), "", [{
    Values $cppClass::decompose(Decomposer &b) {}] # decomposition # "}\n");
}

// An op whose `buildVjp` is written by hand, from other ops.
class Sgrad_RuleOp<string mnemonic, list<Trait> traits = []>
    : Sgrad_Op<mnemonic, traits # [
        DeclareOpInterfaceMethods<DifferentiableOpInterface,
            ["isDifferentiableOperand", "isDifferentiableResult"]>]> {
  // The positions of floating-point operands that only describe structure.
  list<int> structural = [];
  code vjp = "";

  let methods = [{
    bool $cppClass::isDifferentiableOperand(unsigned index) {
      return true}] # !foldl("", structural, text, i,
                             text # " && index != " # i) # [{;
    }
    bool $cppClass::isDifferentiableResult(unsigned index) {
      return index < }] # !size(outputs) # [{;
    }
  }] # !if(!empty(vjp), "", [{
    ::llvm::LogicalResult $cppClass::buildVjp(ReverseSweep &sweep) {}]
      # vjp # "}\n");
}

// An op and its backward op, `<mnemonic>_grad`, which GradOps.td derives. That
// takes a cotangent per output, what was saved, and the same attributes. It
// gives the gradients of the operands that its `wrt` lists.
class Sgrad_OpWithGrad<string mnemonic, list<Trait> traits = []>
    : Sgrad_RuleOp<mnemonic, traits> {
  // What the backward op saves, besides the byproducts. An op that does not save
  // its operands has just one, shaped like its result.
  bit savesOperands = true;
  bit savesResult = false;
  // The body of the backward op's `decompose`. By default it differentiates this
  // op's decomposition; if empty, the .cpp file has it.
  code gradDecomposition = "return differentiateForwardOp(b, *this, kInfo);";

  string gradName = !subst("Op", "GradOp", NAME);
  let vjp = "return addGradOp(sweep, *this, " # !subst("Sgrad_", "", gradName) #
            "::kInfo);";
}

class Sgrad_GradOp<Sgrad_OpWithGrad forward>
    : Sgrad_Op<forward.opName # "_grad",
               !filter(trait, forward.traits,
                       !eq(trait, Sgrad_MixesPrecisions)) #
               [Sgrad_DeclaresResultType]> {
  let summary = "Internal: the backward op of `sgrad." # forward.opName # "`";

  defvar names = Sgrad_Names<forward.outputs>.names;
  defvar cotangents = !dag(ins,
      !foreach(name, names, !getdagarg<TypeConstraint>(forward.outputs, name)),
      !foreach(name, names,
               !if(!eq(name, "result"), "cotangent", name # "_cotangent")));
  let inputs = !con(cotangents,
      !if(forward.savesResult, (ins Sgrad_Float:$result), (ins)),
      !setdagop(forward.byproducts, ins),
      !if(forward.savesOperands, forward.inputs, (ins)));
  let attrs = !con(forward.attrs,
                   (ins DefaultValuedAttr<DenseI64ArrayAttr, "{0}">:$wrt));
  let outputs = (outs Variadic<Sgrad_Float>:$gradients);

  // Only `addGradOp` builds it, by name. That spares compiling the builders.
  let skipDefaultBuilders = true;
  let builders = [OpBuilder<(ins), "// TableGen needs one builder.">];

  let shapeRule = "checkGradShapes(rule, *this, kInfo);";
  let decomposition = forward.gradDecomposition;
  let extraClassDeclaration = "static constexpr GradOpInfo kInfo{\"sgrad." #
      forward.opName # "\", " # !interleave([!size(forward.outputs),
      !size(forward.byproducts), !cast<int>(forward.savesResult),
      !cast<int>(forward.savesOperands)], ", ") # "};";
}

// A function of one number. `formula` gives y from `x`, and `derivative` gives
// x's gradient from the cotangent `g` and from `x` or `y`, whichever is `saved`.
// Both are C++ over `Expr`. `keepsZero` says whether f(0) = 0, in which case a
// sparse x is accepted.
class Sgrad_UnaryOp<string mnemonic, string what, code formula, string saved,
                    code derivative, code keepsZero = "true">
    : Sgrad_OpWithGrad<mnemonic, [Sgrad_Pointwise]> {
  let summary = what;
  let description = !cond(
      !eq(keepsZero, "true"): "On a sparse x it acts on the stored values.",
      !eq(keepsZero, "false"): "x must be dense, since the result at 0 is not 0.",
      true: "A sparse x is accepted if the result at 0 is 0.");
  let gradient = "`" # derivative # "`";
  // Further statements for the shape rule.
  code checks = "";

  let inputs = (ins Sgrad_Float:$x);
  let savesOperands = !eq(saved, "x");
  let savesResult = !eq(saved, "y");
  let shapeRule = checks # "rule.yieldPointwise(getX(), " # keepsZero # ");";
  let decomposition = [{
    return {mapStored(b, getType(), getX(), [&](Exprs in) {
      Expr x = in[0];
      return }] # formula # [{;
    })};
  }];
  let gradDecomposition = [{
    return {mapStored(b, getType(0), {getOperand(1), getCotangent()},
                      [&](Exprs in) {
      [[maybe_unused]] Expr }] # saved # [{ = in[0], g = in[1];
      return }] # derivative # [{;
    })};
  }];
}

// A unary op that `arith` or `math` has too. ScalarRules.cpp takes that op's
// derivative from `derive`.
class Sgrad_FunctionOp<string mnemonic, string what, code formula, string saved,
                       code derivative, code keepsZero = "true">
    : Sgrad_UnaryOp<mnemonic, what, formula, saved, derivative, keepsZero> {
  let extraClassDeclaration = "static Expr derive(Expr x, Expr y, Expr g);";
  let helpers = "Expr $cppClass::derive(Expr x, Expr y, Expr g) { return " #
                derivative # "; }\n";
}

#endif // SPARSEGRAD_DIALECT_OPBASE_TD
