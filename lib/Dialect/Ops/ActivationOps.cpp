//===- ActivationOps.cpp - Activation functions ---------------------------===//

#include "SparseGrad/Dialect/Ops/ActivationOps.h"
#include "OpSupport.h"

using namespace mlir;

namespace sgrad {

void GluOp::checkShapes(ShapeRule &rule) {
  int64_t dim = rule.getDim(getDim(), getX());
  if (rule.failed())
    return;
  Sizes sizes = rule.getSizes(getX());
  rule.require(sizes[dim] % 2 == 0, "cannot halve dimension {}, of size {}",
               {dim, sizes[dim]});
  rule.yield(replaceAt(sizes, dim, sizes[dim] / 2));
}

static std::pair<Value, Value> halve(Emitter &b, Value x, int64_t dim) {
  Expr half = b.getSize(x, dim) / 2;
  return {b.slice(x, dim, 0, half), b.slice(x, dim, half, half)};
}

Values GluOp::decompose(Decomposer &b) {
  auto [value, gate] = halve(b, getX(), normalizeDim(getDim(), getX()));
  return {
      b.map({value, gate}, [](Exprs in) { return in[0] * sigmoid(in[1]); })};
}

Values GluGradOp::decompose(Decomposer &b) {
  int64_t dim = normalizeDim(getDim(), getX());
  auto [value, gate] = halve(b, getX(), dim);
  Value first = b.map({getCotangent(), gate},
                      [](Exprs in) { return in[0] * sigmoid(in[1]); });
  Value second = b.map({first, value, gate}, [](Exprs in) {
    return in[0] * in[1] * sigmoid(-in[2]);
  });
  return {b.concat({first, second}, dim)};
}

void SgradDialect::addActivationOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/ActivationOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/ActivationOps.cpp.inc"
