//===- Layout.h - The supported sparse encodings ----------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_LAYOUT_H
#define SPARSEGRAD_DIALECT_LAYOUT_H

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Value.h"

namespace sgrad {

/// What an upstream `#sparse_tensor.encoding` means here.
struct Layout {
  enum Kind { COO, CSR, CSC };

  Kind kind;
  /// How many leading dimensions the pattern covers. The rest form a block.
  unsigned sparseRank;

  /// Nothing for a dense type or an unsupported encoding.
  static std::optional<Layout> get(mlir::Type type);
};

/// Whether `type` is a tensor with an encoding.
bool isSparse(mlir::Type type);
inline bool isSparse(mlir::Value value) { return isSparse(value.getType()); }

/// 0 for a dense type.
unsigned getSparseRank(mlir::Type type);
bool isColumnMajor(mlir::Type type);

mlir::LogicalResult
verifyLayout(mlir::Type type,
             llvm::function_ref<mlir::InFlightDiagnostic()> emitError);

mlir::RankedTensorType getSparseType(llvm::ArrayRef<int64_t> shape,
                                     mlir::Type element, Layout layout);

/// [?, block...] for a sparse type.
mlir::RankedTensorType getValuesType(mlir::Type type);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_LAYOUT_H
