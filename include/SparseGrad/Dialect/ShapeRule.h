//===- ShapeRule.h - One statement of an op's shapes ------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_SHAPERULE_H
#define SPARSEGRAD_DIALECT_SHAPERULE_H

#include "SparseGrad/Dialect/Emitter.h"

#include "llvm/ADT/StringMap.h"

namespace sgrad {

/// What an op's `checkShapes` talks to:
///
///     rule.match(getA(), "B* M K");
///     rule.match(getB(), "B* K N");
///     rule.yield(rule.get("B* M N"));
///
/// The verifier reports what static sizes disprove. With an emitter, the rest
/// becomes run-time checks that have the same wording. After the first error
/// all calls do nothing, and sizes are unknown.
///
/// A misspelt name would constrain nothing. So a name must be used at least
/// twice, unless it starts with an underscore, and must be matched before it is
/// read. The test build asserts both.
class ShapeRule {
public:
  explicit ShapeRule(mlir::Operation *op, Emitter *emitter = nullptr)
      : op(op), emitter(emitter) {}

  /// Gives the result types of the op that `state` describes, apart from its
  /// results. The op must not have the trait `DeclaresResultType`.
  static mlir::LogicalResult
  inferResultTypes(const mlir::OperationState &state,
                   llvm::SmallVectorImpl<mlir::Type> &types,
                   bool reportsErrors = true);
  /// The verifier of an op that has a shape rule.
  static mlir::LogicalResult verify(mlir::Operation *op);

  bool failed() const { return hasFailed; }
  /// Null in the verifier.
  Emitter *getEmitter() const { return hasFailed ? nullptr : emitter; }
  llvm::ArrayRef<Sizes> getResultSizes() const { return resultSizes; }

  /// Returns false if the rule has failed. Each `{}` takes a number.
  bool require(Expr condition, const llvm::Twine &message, Exprs numbers = {});
  /// Gives up, because a nested rule has reported an error.
  void abandon() { hasFailed = true; }

  Sizes getSizes(mlir::Value tensor);
  Expr getScalar(mlir::Value scalar);
  /// How many entries a sparse tensor has.
  Expr getNumEntries(mlir::Value sparse);
  /// The operand's name, in quotes.
  std::string getName(mlir::Value operand) const;
  /// Resolves a negative `dim`; 0 after an error.
  int64_t getDim(int64_t dim, mlir::Value tensor);

  /// Names an operand's dimensions, and requires equal names to have equal
  /// sizes. `X*` is any number of dimensions, and a number is that size. An
  /// absent operand is skipped.
  void match(mlir::Value operand, llvm::StringRef dims);
  /// Requires the sizes of an operand to be `expected`, which belong to
  /// `owner`.
  void match(mlir::Value operand, Exprs expected, const llvm::Twine &owner);
  Sizes get(llvm::StringRef dims);
  Expr operator[](llvm::StringRef dim);

  /// Requires `operand` to broadcast to `sizes`, which belong to `owner`.
  void broadcast(mlir::Value operand, Exprs sizes, const llvm::Twine &owner);
  void requireSparseRank(mlir::Value operand, unsigned rank);

  /// Requires the first result to be stored by columns only if `operand` is.
  void requireStorageOrderOf(mlir::Value operand);

  /// The first result's declared shape, with `dynamic` filled in.
  Sizes getDeclaredSizes(mlir::ValueRange dynamic);

  /// States the next result. By default it is dense, and has the element type
  /// of the first floating-point operand.
  void yield(Exprs sizes, unsigned sparseRank = 0, mlir::Type element = {});
  /// A result that is not a tensor. Those come last.
  void yieldOther(mlir::Type type);
  /// A result with the sparse rank and the element type of `model`.
  void yieldLike(mlir::Value model, Exprs sizes);
  void yieldLike(mlir::Value model) { yieldLike(model, getSizes(model)); }
  /// The result of a function of each element, which is 0 at 0 if `keepsZero`.
  void yieldPointwise(mlir::Value x, bool keepsZero);

private:
  struct Binding {
    mlir::Value operand;
    Sizes sizes;
  };

  void bind(llvm::StringRef name, mlir::Value operand, Exprs sizes);
  mlir::Type inferType(Exprs sizes, unsigned sparseRank, mlir::Type element);

  mlir::Operation *op;
  Emitter *emitter;
  bool hasFailed = false, reportsErrors = true;
  /// Where the result types go, if the op has no results yet.
  llvm::SmallVectorImpl<mlir::Type> *inferredTypes = nullptr;
  llvm::StringMap<Binding> bindings;
  llvm::StringMap<unsigned> numUses;
  llvm::SmallVector<Sizes> resultSizes;
};

/// Whichever of two equal sizes says more.
inline Expr refine(Expr size, Expr other) {
  return other.getInteger() || size.isUnknown() ? other : size;
}

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_SHAPERULE_H
