//===- Products.h - The sparse products, for decompositions -----*- C++ -*-===//

#ifndef SPARSEGRAD_DIALECT_OPS_PRODUCTS_H
#define SPARSEGRAD_DIALECT_OPS_PRODUCTS_H

#include "SparseGrad/Dialect/SparseParts.h"

namespace sgrad {

/// alpha * a * x + beta * addend, where a may be stored by columns.
mlir::Value buildSpmm(Emitter &b, const SparseParts &a, mlir::Value x,
                      Exprs sizes, double alpha = 1, mlir::Value addend = {},
                      double beta = 1);

/// The dot products of x's and y's rows, at the mask's entries.
mlir::Value buildSddmm(Emitter &b, const SparseParts &mask, mlir::Value x,
                       mlir::Value y);

} // namespace sgrad

#endif // SPARSEGRAD_DIALECT_OPS_PRODUCTS_H
