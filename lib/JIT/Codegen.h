//===- Codegen.h - From a module to optimised LLVM IR -----------*- C++ -*-===//

#ifndef SPARSEGRAD_JIT_CODEGEN_H
#define SPARSEGRAD_JIT_CODEGEN_H

#include "SparseGrad/JIT/Artifact.h"

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace sgrad {

/// Before a function's name: the symbol of its `SgradFunction`.
constexpr llvm::StringLiteral kDescriptorPrefix = "sgrad_function_";

struct LoweredModule {
  std::unique_ptr<llvm::Module> module;
  /// The public functions. Their descriptors are the only external definitions.
  std::vector<std::string> names;
  /// Their types, for people.
  std::vector<std::string> signatures;
};

/// Makes this processor's architecture known to LLVM.
void initializeTarget();

/// The code needs only the runtime, libm and libmvec. `module` stays as it is.
llvm::Expected<LoweredModule> lowerModule(mlir::ModuleOp module,
                                          const CompileOptions &options,
                                          llvm::TargetMachine &machine,
                                          llvm::LLVMContext &context);

void optimizeModule(llvm::Module &module, llvm::TargetMachine &machine,
                    bool optimize);

} // namespace sgrad

#endif // SPARSEGRAD_JIT_CODEGEN_H
