//===- QuietContext.h - An LLVM context without remarks ---------*- C++ -*-===//

#ifndef SPARSEGRAD_CONVERSION_QUIETCONTEXT_H
#define SPARSEGRAD_CONVERSION_QUIETCONTEXT_H

#include "llvm/IR/DiagnosticHandler.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/LLVMContext.h"

namespace sgrad {

/// Reports only errors. By default, LLVM also prints each loop hint that it
/// could not follow, about which a user can do nothing.
class QuietContext : public llvm::LLVMContext {
public:
  QuietContext() { setDiagnosticHandler(std::make_unique<Handler>()); }

private:
  struct Handler : llvm::DiagnosticHandler {
    bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
      return info.getSeverity() != llvm::DS_Error;
    }
  };
};

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_QUIETCONTEXT_H
