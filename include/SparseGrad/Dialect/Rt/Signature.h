//===- Signature.h - What a runtime call takes and gives --------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_RT_SIGNATURE_H
#define SPARSEGRAD_DIALECT_RT_SIGNATURE_H

#include "SparseGrad/Dialect/Dialect.h"

#include "mlir/IR/TypeUtilities.h"

namespace sgrad {
namespace rt {

/// An operand or a result. OpBase.td explains the last two fields.
struct ValueSpec {
  llvm::StringRef name;
  /// Absent unless it is a buffer.
  std::optional<llvm::StringRef> dims = std::nullopt;
  bool sharesElement = false;
};

/// The compiler's half of a call, generated from the same record as the entry
/// point. The last operand or result may stand for any number of values.
struct Signature {
  llvm::StringRef name;
  std::vector<ValueSpec> operands, results;
  /// In the order of the entry point's parameters.
  std::vector<llvm::StringRef> attributes;
};

/// `name` is the entry point's, without `sgrad_rt_`.
const Signature &getSignature(llvm::StringRef name);

/// Checks the ranks, static sizes and element types of a call's buffers.
mlir::LogicalResult verifyCall(mlir::Operation *op);

// Helpers for the conditions in the .td files. MLIR tests those before
// `verifyCall`, so they accept buffers of any rank.

/// Whether `type` is a dense tensor or a contiguous memref.
bool isBuffer(mlir::Type type);
int64_t rankOf(mlir::Value buffer);
/// False only if the dimension is known to have another size. A negative `dim`
/// counts from the end.
bool hasSize(mlir::Value buffer, int64_t dim, int64_t size);
bool sizesAgree(mlir::Value lhs, int64_t lhsDim, mlir::Value rhs,
                int64_t rhsDim);
/// Whether `list` has `count` numbers, none of them below `least`.
bool isList(llvm::ArrayRef<int64_t> list, int64_t count, int64_t least);
bool isPermutation(llvm::ArrayRef<int64_t> list);
/// Whether the types are equal but for bufferization and static sizes.
bool areAlike(mlir::TypeRange lhs, mlir::TypeRange rhs);

} // namespace rt

template <typename Op>
struct Widens : mlir::OpTrait::TraitBase<Op, Widens> {};

template <typename Op>
struct RuntimeCall : mlir::OpTrait::TraitBase<Op, RuntimeCall> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) {
    return rt::verifyCall(op);
  }
};

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_RT_SIGNATURE_H
