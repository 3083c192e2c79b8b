//===- InterruptPolls.h - Lets the host interrupt a long call ---*- C++ -*-===//

#ifndef SPARSEGRAD_CONVERSION_INTERRUPTPOLLS_H
#define SPARSEGRAD_CONVERSION_INTERRUPTPOLLS_H

namespace mlir::func {
class FuncOp;
} // namespace mlir::func

namespace sgrad {

class RuntimeSymbols;

/// `function` is host code, and its first argument is the runtime's context.
void insertInterruptPolls(mlir::func::FuncOp function, RuntimeSymbols &symbols);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_INTERRUPTPOLLS_H
