//===- RuntimeTypes.h - MLIR's types, for the runtime -----------*- C++ -*-===//

#ifndef SPARSEGRAD_CONVERSION_RUNTIMETYPES_H
#define SPARSEGRAD_CONVERSION_RUNTIMETYPES_H

#include "SparseGrad/Runtime/Types.h"

#include "mlir/IR/Location.h"
#include "mlir/IR/Types.h"

namespace sgrad {

/// Nothing if the runtime has no such element type. An `index` is an i64.
std::optional<SgradElement> findRuntimeElement(mlir::Type element);
/// For a type that is known to be supported.
SgradElement getRuntimeElement(mlir::Type element);

/// Without a name.
SgradType getRuntimeType(mlir::Type type);

/// `file:line:column`.
std::string formatSite(mlir::Location loc);

} // namespace sgrad

#endif // SPARSEGRAD_CONVERSION_RUNTIMETYPES_H
