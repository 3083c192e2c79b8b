//===- MathOps.cpp - Elementary functions ---------------------------------===//

#include "SparseGrad/Dialect/Ops/MathOps.h"
#include "OpSupport.h"

namespace sgrad {

void SgradDialect::addMathOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/MathOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/MathOps.cpp.inc"
