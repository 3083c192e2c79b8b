//===- Export.h - The steps of sgrad-lower-to-upstream ----------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EXPORT_EXPORT_H
#define SPARSEGRAD_TRANSFORMS_EXPORT_EXPORT_H

#include "SparseGrad/Dialect/Emitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace sgrad {

// SparseBoundary.cpp. Within an exported function, a sparse tensor is a list:
// its coordinates, its values and its dynamic sizes.

llvm::SmallVector<mlir::Type> getListedTypes(mlir::TypeRange types);
/// Between the lists and `sgrad` ops.
Values buildFromLists(Emitter &b, mlir::ValueRange lists,
                      mlir::TypeRange types);
Values buildLists(Emitter &b, mlir::ValueRange values);
/// Between the lists and `sparse_tensor` ops.
Values readStorage(Emitter &b, mlir::ValueRange values);
Values writeStorage(Emitter &b, mlir::ValueRange lists, mlir::TypeRange types);

// The next three take an op's operands with each pattern and tape as its parts,
// and give its results likewise. They give nothing for an op that is not
// theirs.

/// A pattern's parts are its `Keys`.
std::optional<Values> lowerPatternOp(Emitter &b, mlir::Operation *op,
                                     mlir::ValueRange operands);
std::optional<Values> lowerSparseKernel(Emitter &b, mlir::Operation *op,
                                        mlir::ValueRange operands);
/// A tape's parts are a memref of bytes, how many are in use, and its length.
std::optional<Values> lowerTapeOp(Emitter &b, mlir::Operation *op,
                                  mlir::ValueRange operands,
                                  mlir::TypeRange types);

/// Nothing unless `op` is a runtime op on dense tensors that has an upstream
/// form. That form may hold simpler runtime ops.
std::optional<Values> lowerDenseOp(Emitter &b, mlir::Operation *op);
std::optional<Values> lowerRandomOp(Emitter &b, mlir::Operation *op);

/// A new memref with the elements of `tensor`.
mlir::Value copyToBuffer(Emitter &b, mlir::Value tensor);
/// The tensor of a memref that nothing else will write to or convert.
mlir::Value adoptBuffer(Emitter &b, mlir::Value buffer);

/// Makes loops carry memrefs in place of the tensors that they do not update in
/// place. Upstream's sparsifier refuses to bufferize those.
mlir::LogicalResult carryBuffers(mlir::func::FuncOp function);

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EXPORT_EXPORT_H
