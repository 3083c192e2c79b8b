//===- GpuKernels.h - Outlined kernels to PTX -------------------*- C++ -*-===//
//
// Internal to the compiler.
//
//===----------------------------------------------------------------------===//

#ifndef SPARSEGRAD_CONVERSION_GPUKERNELS_H
#define SPARSEGRAD_CONVERSION_GPUKERNELS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/Support/Error.h"

namespace llvm {
class Module;
} // namespace llvm

namespace sgrad {

struct GpuCode {
  std::string ptx;
  /// Of each kernel. A name ends in a digest of the module.
  llvm::SmallVector<std::string> names;
};

/// What `compileForGpu` needs loaded.
void registerGpuDialects(mlir::DialectRegistry &registry);

/// Each of `kernels` takes a range of tasks, then scalars and rank-0 memrefs.
/// Its entry in the PTX takes the number of tasks instead, and runs one task a
/// thread. `kernels` stay as they are.
mlir::FailureOr<GpuCode>
compileForGpu(llvm::ArrayRef<mlir::func::FuncOp> kernels);

/// The library of math functions: the one in `CUDA_HOME`, or else a packaged
/// one, or else that of the build's toolkit.
std::string getLibdevicePath();

/// Names the libdevice that a package manager installed, for this whole
/// process.
void setPackagedLibdevice(llvm::StringRef path);

/// Links libdevice into an NVVM module, optimises it, and gives its PTX.
llvm::Expected<std::string> emitPtx(llvm::Module &module);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_GPUKERNELS_H
