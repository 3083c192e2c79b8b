//===- Dialect.td - The dialects, types and attributes -----*- tablegen -*-===//

#ifndef SPARSEGRAD_DIALECT_DIALECT_TD
#define SPARSEGRAD_DIALECT_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Sgrad_Dialect : Dialect {
  let name = "sgrad";
  let cppNamespace = "::sgrad";
  let summary = "Differentiable ops on sparse and dense tensors";
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect", "::mlir::sparse_tensor::SparseTensorDialect",
    "::mlir::tensor::TensorDialect", "::sgrad::rt::RtDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
  let extraClassDeclaration = [{
    /// On a parameter or a result: the stem of its file.
    static constexpr llvm::StringLiteral kNameAttr = "sgrad.name";
    /// On a parameter: keep what is computed from it alone for later calls.
    static constexpr llvm::StringLiteral kKeepAttr = "sgrad.keep";
    /// On a parameter: its storage may be overwritten if the caller donates it.
    static constexpr llvm::StringLiteral kDonateAttr = "sgrad.donate";
    /// On a function: the function that computes its gradients.
    static constexpr llvm::StringLiteral kGradientAttr = "sgrad.gradient";
    /// On a loop: recompute its body instead of storing what it computed.
    static constexpr llvm::StringLiteral kCheckpointAttr = "sgrad.checkpoint";

    /// Fails on every unknown op, and suggests the nearest known one.
    std::optional<ParseOpHook>
    getParseOperationHook(llvm::StringRef name) const override;

  private:
    /// Adds ops, and type inference to those that can have it.
    template <typename... Ops>
    void addOps();

    // Each family registers itself, which keeps translation units small.
    void addActivationOps();
    void addArithmeticOps();
    void addConvOps();
    void addLossOps();
    void addMathOps();
    void addPointOps();
    void addPoolingOps();
    void addProductOps();
    void addProgramOps();
    void addRandomOps();
    void addReductionOps();
    void addShapeOps();
    void addSparseOps();
    void addVoxelOps();
  }];
}

def Rt_Dialect : Dialect {
  let name = "sgrad_rt";
  let cppNamespace = "::sgrad::rt";
  let summary = "What remains of sgrad ops once patterns and values are split";
  let description = [{
    Internal: these ops may change in any release, and they trust the size
    checks that were emitted before them.
  }];
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    /// On a public function: its type before the split.
    static constexpr llvm::StringLiteral kSignatureAttr = "sgrad_rt.signature";
    /// On a public function: the names of its parameters, then of its results.
    static constexpr llvm::StringLiteral kNamesAttr = "sgrad_rt.names";
    /// On a public function: the positions of its `sgrad.keep` arguments.
    static constexpr llvm::StringLiteral kKeptAttr = "sgrad_rt.kept";
    /// On a public function: the positions of its `sgrad.donate` arguments.
    static constexpr llvm::StringLiteral kWritableAttr = "sgrad_rt.writable";
    /// Before the name of a public function: the one that the runtime calls.
    static constexpr llvm::StringLiteral kEntryPrefix = "sgrad.entry.";
    /// On a function that `sgrad_rt.launch` runs.
    static constexpr llvm::StringLiteral kKernelAttr = "sgrad_rt.kernel";
    /// On a function that `sgrad_rt.tiles` calls.
    static constexpr llvm::StringLiteral kTileAttr = "sgrad_rt.tile";

  private:
    void addEdgeOps();
    void addKernelOps();
    void addPatternOps();
    void addSupportOps();
  }];
}

class Sgrad_Type<string name, string typeMnemonic>
    : TypeDef<Sgrad_Dialect, name> {
  let mnemonic = typeMnemonic;
}

def Sgrad_Rulebook : Sgrad_Type<"Rulebook", "rulebook"> {
  let summary = "rulebook";
  let description = [{
    Which input site each tap of each output site of a sparse convolution reads.
    It crosses calls and loops, but not entry points.
  }];
}

def Sgrad_Pattern : Sgrad_Type<"Pattern", "pattern"> {
  let summary = "pattern";
  let description = "Internal: the coordinates of a sparse tensor's entries.";
}

def Sgrad_Tape : Sgrad_Type<"Tape", "tape"> {
  let summary = "tape";
  let description = "Internal: an immutable list of what a loop has saved.";
  let parameters = (ins OptionalArrayRefParameter<"::mlir::Type">:$saved);
  let assemblyFormat = "(`<` $saved^ `>`)?";
}

def Sgrad_Reduction : I32Enum<"Reduction", "how a loss is reduced", [
    I32EnumCase<"None", 0, "none">, I32EnumCase<"Mean", 1, "mean">,
    I32EnumCase<"Sum", 2, "sum">]> {
  let cppNamespace = "::sgrad";
}

def Sgrad_ReductionAttr
    : EnumAttr<Sgrad_Dialect, Sgrad_Reduction, "reduction"> {
  let summary = "#sgrad.reduction<none>, <mean> or <sum>";
  let assemblyFormat = "`<` $value `>`";
}

#endif // SPARSEGRAD_DIALECT_DIALECT_TD
