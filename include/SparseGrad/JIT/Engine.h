//===- Engine.h - Compiles a module and calls its functions -----*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_ENGINE_H
#define SPARSEGRAD_JIT_ENGINE_H

#include "SparseGrad/Runtime/Call.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

#include <functional>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace mlir {
class PassManager;
} // namespace mlir

namespace sgrad {

struct CompileOptions {
  runtime::DeviceKind device = runtime::DeviceKind::CPU;
  bool optimize = true;
  /// Fails at the first op that gives a NaN or an infinity.
  bool checkFinite = false;
  /// Sees the pass manager before it runs, for instance to print IR.
  std::function<mlir::LogicalResult(mlir::PassManager &)> configurePasses;
};

/// Machine code for the public functions of a module. Thread-safe.
class Engine {
public:
  /// Leaves `module` as it is. Its context needs `registerDialects`, and may be
  /// destroyed afterwards. The error holds every error diagnostic.
  static llvm::Expected<std::unique_ptr<Engine>>
  compile(mlir::ModuleOp module, const CompileOptions &options = {});
  ~Engine();

  /// The function lives as long as the engine.
  llvm::Expected<const SgradFunction &> lookup(llvm::StringRef name) const;

private:
  Engine();

  std::unique_ptr<llvm::orc::LLJIT> jit;
  std::vector<const SgradFunction *> functions;
};

/// `runtime::call`, with its failure as a value.
llvm::Expected<std::vector<runtime::Tensor>>
invoke(const SgradFunction &function, runtime::Device &device,
       const std::vector<runtime::Tensor> &arguments,
       const runtime::CallOptions &options = {});

} // namespace sgrad

#endif // SPARSEGRAD_JIT_ENGINE_H
