//===- Emitter.h - Builds tensors in index notation -------------*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_EMITTER_H
#define SPARSEGRAD_DIALECT_EMITTER_H

#include "SparseGrad/Assert.h"
#include "SparseGrad/Dialect/Dialect.h"
#include "SparseGrad/Dialect/Expr.h"
#include "SparseGrad/Dialect/Origin.h"

#include "mlir/IR/Builders.h"

namespace sgrad {

enum class Combiner { Sum, Max, Min, Product };

/// The `kind` of a scatter that combines in this way, and the reverse.
llvm::StringRef getKindName(Combiner combiner);
Combiner getCombinerOfKind(llvm::StringRef kind);

/// A builder whose tensors are written as formulas of their indices:
///
///     b.reduce(Combiner::Sum, {rows}, {columns}, [&](Exprs i, Exprs j) {
///       return b.at(a, {i[0], j[0]}) * b.at(x, j);
///     });
///
/// Each becomes one `linalg.generic`, which fuses, runs on every device, and
/// can be differentiated.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, and builds ops that messages will name after it.
  explicit Emitter(mlir::Operation *op)
      : ImplicitLocOpBuilder(getOrigin(op), op) {}

  //===-- Scalars and sizes -----------------------------------------------===//

  Expr wrap(mlir::Value value) { return {*this, value}; }
  Sizes wrap(mlir::ValueRange values);
  Expr wrapMixed(mlir::OpFoldResult mixed);
  /// Converts to `type`. Without one, a literal is an i1, an index or an f64.
  mlir::Value materialize(Expr expr, mlir::Type type = {});
  Values materializeIndices(Exprs exprs);
  llvm::SmallVector<mlir::OpFoldResult> getMixed(Exprs exprs);

  /// Of a tensor or a memref. A negative `dim` counts from the end.
  Expr getSize(mlir::Value shaped, int64_t dim);
  Sizes getSizes(mlir::Value shaped);
  /// Whether `getSize` looks through `op` to its operands.
  static bool passesSizesOn(mlir::Operation *op);
  /// The earliest tensor that passes its size `dim` on to `tensor`. Null at the
  /// end of a long chain, where searching from every op would be quadratic.
  static mlir::Value findSizeSource(mlir::Value tensor, int64_t dim);

  /// Fails at run time unless `condition` holds. Each `{}` takes a number.
  void check(Expr condition, const llvm::Twine &message, Exprs numbers = {});
  /// Fails at an element of `indices` outside [low, size), other than `exempt`.
  void checkIndices(mlir::Value indices, llvm::StringRef what, Expr size,
                    int64_t low = 0, std::optional<int64_t> exempt = {});

  //===-- Index notation --------------------------------------------------===//

  mlir::Value generate(Exprs sizes, llvm::function_ref<Expr(Exprs)> element);

  /// Combines `term` over an inner index space of `reducedSizes`.
  mlir::Value reduce(Combiner combiner, Exprs sizes, Exprs reducedSizes,
                     llvm::function_ref<Expr(Exprs, Exprs)> term);

  /// A sequential reduction: `step` takes the outer and inner indices and the
  /// state, and gives the next state. `initial` holds scalar SSA values.
  Values scan(Exprs sizes, Exprs reducedSizes, mlir::ValueRange initial,
              llvm::function_ref<Sizes(Exprs, Exprs, Exprs)> step);

  /// Inside a formula: an element of a tensor, at indices that run over the
  /// whole of their dimensions. Computed indices turn it into a `read`.
  Expr at(mlir::Value tensor, Exprs indices);
  /// As `at`, with NumPy's broadcasting.
  Expr broadcastAt(mlir::Value tensor, Exprs indices);
  /// Inside a formula: any element of a tensor, or zero unless `guard` holds.
  Expr read(mlir::Value tensor, Exprs indices, Expr guard = true);

  /// Applies `formula` to the elements of broadcast tensors. Scalar operands
  /// are passed on as they are, and only scalar operands give a scalar.
  mlir::Value map(mlir::ValueRange operands,
                  llvm::function_ref<Expr(Exprs)> formula);

  //===-- Whole tensors ---------------------------------------------------===//

  mlir::Value empty(Exprs sizes, mlir::Type element);
  mlir::Value fill(Exprs sizes, mlir::Type element, Expr value);
  /// Changes which sizes are static.
  mlir::Value cast(mlir::Value value, mlir::Type type);
  mlir::Value view(mlir::Value tensor, Exprs sizes);
  mlir::Value transpose(mlir::Value tensor, llvm::ArrayRef<int64_t> order);
  /// Swaps the last two dimensions.
  mlir::Value transposeMatrix(mlir::Value tensor);
  mlir::Value slice(mlir::Value tensor, int64_t dim, Expr begin, Expr size,
                    int64_t step = 1);
  mlir::Value concat(mlir::ValueRange parts, int64_t dim);
  /// See `sgrad_rt.take` and `sgrad_rt.scatter`; indices are not checked.
  mlir::Value take(mlir::Value tensor, mlir::Value indices, int64_t axis = 0,
                   bool guarded = false);
  mlir::Value scatter(mlir::Value indices, mlir::Value updates, Expr size,
                      int64_t axis = 0, Combiner combiner = Combiner::Sum);

  /// Builds an op whose shape rule can infer its one result's type.
  template <typename Op>
  mlir::Value infer(mlir::ValueRange operands,
                    llvm::ArrayRef<mlir::NamedAttribute> attrs = {}) {
    return infer(Op::getOperationName(), operands, attrs);
  }

private:
  struct Nest;

  mlir::Value infer(llvm::StringRef name, mlir::ValueRange operands,
                    llvm::ArrayRef<mlir::NamedAttribute> attrs);

  /// The `linalg.generic` that is being built.
  Nest *nest = nullptr;
};

/// Static where a size is a literal.
llvm::SmallVector<int64_t> getStaticShape(Exprs sizes);
mlir::RankedTensorType getTensorType(Exprs sizes, mlir::Type element);
inline int64_t getRank(mlir::Value value) {
  return mlir::cast<mlir::ShapedType>(value.getType()).getRank();
}
mlir::Type getElementType(mlir::Value value);
/// Whether the elements of `type` are f16 or bf16.
bool isHalf(mlir::Type type);
/// Of an integer or a float; an `index` has 64 bits.
unsigned getBitWidth(mlir::Type scalar);

/// Whether `op` is one of `arith` or `math` on each element of tensors.
bool isTensorElementwise(mlir::Operation *op);
/// The permutation of `rank` dimensions that swaps the last two.
llvm::SmallVector<int64_t> getMatrixTransposition(int64_t rank);

Expr combine(Combiner combiner, Expr lhs, Expr rhs);
/// The float that leaves any other unchanged; for a sum, also the integer.
Expr getNeutral(Combiner combiner);

/// `text` with the literals among `numbers` written in place of their `{}`. The
/// other numbers are appended to `dynamic`, or shown as `?` if that is null.
std::string formatMessage(llvm::StringRef text, Exprs numbers,
                          Sizes *dynamic = nullptr);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_EMITTER_H
