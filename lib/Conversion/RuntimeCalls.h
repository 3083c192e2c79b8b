//===- RuntimeCalls.h - Calls into the runtime's C ABI ----------*- C++ -*-===//

#ifndef SPARSEGRAD_CONVERSION_RUNTIMECALLS_H
#define SPARSEGRAD_CONVERSION_RUNTIMECALLS_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace sgrad {

/// The declarations, constants and stack space that a module's calls share.
class RuntimeSymbols {
public:
  explicit RuntimeSymbols(mlir::ModuleOp module) : module(module) {}

  /// Calls `sgrad_rt_<name>` with the context and `arguments`, on behalf of
  /// `op`.
  void call(mlir::ImplicitLocOpBuilder &b, mlir::Operation *op,
            llvm::StringRef name, mlir::ValueRange arguments,
            bool canFail = true);
  /// The address of a constant: a string, which gets a terminator, or elements.
  mlir::Value getAddress(mlir::ImplicitLocOpBuilder &b,
                         mlir::Attribute constant);
  /// Stack space that lasts until the next call in `op`'s function.
  mlir::Value getScratch(mlir::Operation *op, int64_t bytes);

private:
  mlir::ModuleOp module;
  llvm::StringMap<mlir::LLVM::LLVMFuncOp> functions;
  llvm::DenseMap<mlir::Attribute, mlir::LLVM::GlobalOp> constants;
  llvm::DenseMap<mlir::Operation *, mlir::LLVM::AllocaOp> scratch;
};

/// The fields of an `SgradKernel`.
struct KernelValues {
  mlir::Value run, ptx, name;
};

/// How a launch names its kernel.
using KernelFields = std::function<KernelValues(mlir::ImplicitLocOpBuilder &,
                                                llvm::StringRef kernel)>;

/// For `cuda`, host code also reads and writes elements through the runtime.
void populateRuntimeCallPatterns(const mlir::LLVMTypeConverter &converter,
                                 RuntimeSymbols &symbols,
                                 const KernelFields &kernelFields, bool cuda,
                                 mlir::RewritePatternSet &patterns);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_RUNTIMECALLS_H
