//===- Loops.h - Loops that index notation cannot write ---------*- C++ -*-===//

#ifndef SPARSEGRAD_TRANSFORMS_EXPORT_LOOPS_H
#define SPARSEGRAD_TRANSFORMS_EXPORT_LOOPS_H

#include "SparseGrad/Dialect/Emitter.h"

namespace sgrad {

/// Runs `step` on each index of [begin, end) and the value so far.
mlir::Value foldRange(Emitter &b, Expr begin, Expr end, mlir::Value initial,
                      llvm::function_ref<mlir::Value(Expr, mlir::Value)> step);
/// The same over each point of `space`, in row-major order.
mlir::Value foldSpace(Emitter &b, Exprs space, mlir::Value initial,
                      llvm::function_ref<mlir::Value(Exprs, mlir::Value)> step);

/// `tensor` with the element at `indices` replaced by `update` of itself.
mlir::Value updateAt(Emitter &b, mlir::Value tensor, Exprs indices,
                     llvm::function_ref<Expr(Expr)> update);

/// `build`'s value if `condition` holds, and else `otherwise`.
mlir::Value buildIf(Emitter &b, Expr condition, mlir::Value otherwise,
                    llvm::function_ref<mlir::Value()> build);

/// How many elements of `sorted` are less than `key`.
Expr countBelow(Emitter &b, mlir::Value sorted, Expr key);

/// The positions of `keys` in a stable sort by their unsigned values.
mlir::Value sortPositions(Emitter &b, mlir::Value keys);

/// The running sums of a list.
mlir::Value sumPrefixes(Emitter &b, mlir::Value list);

inline Expr asI64(Emitter &b, Expr x) { return convert(b, x, b.getI64Type()); }

} // namespace sgrad

#endif // SPARSEGRAD_TRANSFORMS_EXPORT_LOOPS_H
