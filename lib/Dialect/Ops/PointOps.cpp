//===- PointOps.cpp - Graphs from points ----------------------------------===//

#include "SparseGrad/Dialect/Ops/PointOps.h"
#include "OpSupport.h"
#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include <cfloat>

using namespace mlir;

namespace sgrad {

static Type getI64(Operation *op) {
  return IntegerType::get(op->getContext(), 64);
}

/// Fails with `message`, after the op's name, at an element outside the bounds.
static void checkElements(Emitter &b, Operation *op, Value tensor, double low,
                          double high, const Twine &message) {
  Type f64 = b.getF64Type();
  Values bounds{b.materialize(low, f64), b.materialize(high, f64),
                b.materialize(NAN, f64)};
  rt::CheckRangeOp::create(
      b, tensor, bounds[0], bounds[1], bounds[2], ValueRange(),
      ("'" + op->getName().getStringRef() + "' op " + message).str());
}

static Value requireFinite(Emitter &b, Operation *op, Value points,
                           StringRef name) {
  checkElements(b, op, points, -DBL_MAX, DBL_MAX,
                "'" + name + "' holds {}, but must be finite");
  return points;
}

static Value convertElements(Emitter &b, Value tensor, Type element) {
  return b.map(tensor, [&](Exprs in) { return convert(b, in[0], element); });
}

/// `batch` in i64, or without one the same example for each of `points`.
static Value readBatch(Emitter &b, Operation *op, Value batch, Value points) {
  Expr count = b.getSize(points, 0);
  if (!batch)
    return b.fill(count, b.getI64Type(), 0);
  batch = convertElements(b, batch, b.getI64Type());
  checkElements(b, op, batch, 0, DBL_MAX,
                "a batch vector names the example {}");
  Value steps = b.generate(count, [&](Exprs i) {
    return b.at(batch, i) - b.read(batch, i[0] - 1, i[0] > 0);
  });
  checkElements(b, op, steps, 0, DBL_MAX,
                "a batch vector must be sorted, but has a step of {}");
  return batch;
}

template <typename Op>
static void checkSearch(ShapeRule &rule, Op op, StringRef name, Value count) {
  rule.match(op.getX(), "_N D");
  rule.match(op.getY(), "_M D");
  rule.require(getElementType(op.getX()) == getElementType(op.getY()),
               "'x' and 'y' must hold one type; use 'sgrad.cast'");
  ValueRange batches = op.getBatches();
  if (rule.require(
          batches.empty() || batches.size() == 2,
          "needs a batch vector for both 'x' and 'y', or for neither") &&
      !batches.empty()) {
    rule.match(batches[0], "_N");
    rule.match(batches[1], "_M");
  }
  Expr most = rule.getScalar(count);
  rule.require(most >= 0, "'" + name + "' is {}, which is negative", most);
  rule.yield({2, Expr()}, 0, getI64(op));
}

template <typename Op>
static Value buildSearch(Emitter &b, Op op, Value limit, Value radius,
                         bool byDistance, bool skipsSelf) {
  ValueRange given = op.getBatches();
  Value x = requireFinite(b, op, op.getX(), "x");
  Value y = requireFinite(b, op, op.getY(), "y");
  Value xBatch = readBatch(b, op, given.empty() ? Value() : given[0], x);
  Value yBatch = readBatch(b, op, given.empty() ? Value() : given[1], y);
  return rt::SearchOp::create(b, op.getType(), x, y, xBatch, yBatch, limit,
                              radius, byDistance, skipsSelf);
}

void KnnOp::checkShapes(ShapeRule &rule) {
  checkSearch(rule, *this, "k", getK());
}

Values KnnOp::decompose(Decomposer &b) {
  return {buildSearch(b, *this, getK(), b.materialize(INFINITY, b.getF64Type()),
                      /*byDistance=*/true, /*skipsSelf=*/false)};
}

void RadiusOp::checkShapes(ShapeRule &rule) {
  rule.require(rule.getScalar(getR()) >= 0, "'r' is negative or NaN");
  checkSearch(rule, *this, "limit", getLimit());
}

Values RadiusOp::decompose(Decomposer &b) {
  return {buildSearch(b, *this, getLimit(), getR(), /*byDistance=*/false,
                      /*skipsSelf=*/!getLoop())};
}

void NeighborListOp::checkShapes(ShapeRule &rule) {
  rule.match(getPositions(), "N 3");
  rule.match(getBatch(), "N");
  rule.match(getCells(), "B 3 3");
  rule.match(getPeriodic(), "B 3");
  if (!getBatch())
    rule.require(rule["B"] == 1, "has {} cells, but no batch vector",
                 rule["B"]);
  Expr cutoff = rule.getScalar(getCutoff());
  rule.require(cutoff >= 0 && cutoff < INFINITY,
               "'cutoff' is negative or not finite");
  rule.yield({2, Expr()}, 0, getI64(*this));
  rule.yield({Expr(), 3});
}

Values NeighborListOp::decompose(Decomposer &b) {
  Type f64 = b.getF64Type();
  Value positions = convertElements(
      b, requireFinite(b, *this, getPositions(), "positions"), f64);
  Value cells =
      convertElements(b, requireFinite(b, *this, getCells(), "cells"), f64);
  Value batch = readBatch(b, *this, getBatch(), positions);
  Expr numCells = b.getSize(cells, 0);
  b.checkIndices(batch, "'sgrad.neighbor_list' op example",
                 select(numCells == 1, INT64_MAX, numCells));
  auto list = rt::NeighborListOp::create(
      b, getEdges().getType(), getTensorType({Expr(), 3}, f64), positions,
      batch, cells, getPeriodic(), getCutoff());
  return {list.getEdges(),
          convertElements(b, list.getShifts(), getElementType(getShifts()))};
}

void FarthestPointsOp::checkShapes(ShapeRule &rule) {
  rule.match(getX(), "N _D");
  rule.match(getPriorities(), "N");
  rule.require(getElementType(getX()) == getElementType(getPriorities()),
               "'x' and 'priorities' must hold one type; use 'sgrad.cast'");
  rule.match(getBatch(), "N");
  Expr ratio = rule.getScalar(getRatio());
  rule.require(ratio >= 0 && ratio <= 1, "'ratio' is not between 0 and 1");
  rule.yield({Expr()}, 0, getI64(*this));
}

Values FarthestPointsOp::decompose(Decomposer &b) {
  Value x = requireFinite(b, *this, getX(), "x");
  Value priorities = requireFinite(b, *this, getPriorities(), "priorities");
  return {rt::FarthestPointsOp::create(b, getType(), x, priorities,
                                       readBatch(b, *this, getBatch(), x),
                                       getRatio())};
}

void SgradDialect::addPointOps() {
  addOps<
#define GET_OP_LIST
#include "SparseGrad/Dialect/Ops/PointOps.cpp.inc"
      >();
}

} // namespace sgrad

#define GET_OP_CLASSES
#include "SparseGrad/Dialect/Ops/PointOps.cpp.inc"
