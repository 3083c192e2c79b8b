//===- Artifact.h - Compiles a module to machine code -----------*- C++ -*-===//
//
// Compiling is separate from loading. It gives an `Artifact`, which `Engine`
// loads into this process, and which sgrad-compile writes to a file.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_JIT_ARTIFACT_H
#define SPARSEGRAD_JIT_ARTIFACT_H

#include "SparseGrad/Runtime/Call.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace mlir {
class PassManager;
} // namespace mlir

namespace sgrad {

/// Asks for the gradients of the parameters `wrt` of a function f. It adds
/// `f_vjp(arguments..., cotangents...) -> (results..., gradients...)`.
struct Derivative {
  std::string function;
  std::vector<int64_t> wrt;
  /// Adds instead `f_forward(arguments...) -> (results..., saved...)` and
  /// `f_backward(saved..., cotangents...) -> gradients`.
  bool split = false;
  /// If not empty, f is taken to have only these results; for {0, 2}, the names
  /// then start with `f.0.2`. Zero cotangents for the other results would give
  /// NaN where their derivatives are infinite.
  std::vector<int64_t> results = {};
};

struct CompileOptions {
  runtime::DeviceKind device = runtime::DeviceKind::CPU;
  bool optimize = true;
  /// Fails at the first op that gives a NaN or an infinity.
  bool checkFinite = false;
  std::vector<Derivative> derivatives;
  /// Leaves out the module's own public functions.
  bool onlyDerivatives = false;
  /// Sees the pass manager before it runs, for instance to print IR.
  std::function<mlir::LogicalResult(mlir::PassManager &)> configurePasses;
};

/// Where an artifact will run, and how it gets there.
struct ArtifactOptions {
  /// `native`, one of LLVM's names for a processor, or empty for any processor
  /// of this architecture.
  std::string cpu = "native";
  /// If set, the artifact is for a system linker. It is then a single object
  /// whose only global symbols are the C identifiers `<prefix>_<function>`.
  std::optional<std::string> linkPrefix;
};

/// The machine code of a module. It is plain data without addresses, so another
/// process can load it, given the same build of SparseGrad, a processor with
/// the features of `ArtifactOptions::cpu`, and a libmvec that is no older.
struct Artifact {
  struct Function {
    std::string name;
    /// The symbol of its `SgradFunction`.
    std::string symbol;
    /// Its type, for people to read.
    std::string signature;
  };
  /// The public functions.
  std::vector<Function> functions;
  /// Position-independent object files, which need only each other, the
  /// runtime, libm and libmvec.
  std::vector<llvm::SmallVector<char, 0>> objects;
};

/// Leaves `module` as it is. Its context needs `registerDialects`. The error
/// holds every error diagnostic.
llvm::Expected<Artifact> compileArtifact(mlir::ModuleOp module,
                                         const CompileOptions &options = {},
                                         const ArtifactOptions &form = {});
/// `source` is MLIR text or bytecode, which messages call `name`.
llvm::Expected<Artifact> compileArtifact(llvm::StringRef source,
                                         llvm::StringRef name,
                                         const CompileOptions &options = {},
                                         const ArtifactOptions &form = {});

} // namespace sgrad

#endif // SPARSEGRAD_JIT_ARTIFACT_H
