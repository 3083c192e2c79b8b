//===- ExpandPolynomials.cpp - Polynomials as loop nests ------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Polynomial.h"
#include "SparseGrad/Dialect/Rt/EdgeOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_EXPANDPOLYNOMIALSPASS
#include "SparseGrad/Transforms/Passes.h.inc"

template <typename T>
static Value copyList(Emitter &b, const SmallVector<T> &list, Type element) {
  auto type = RankedTensorType::get(list.size(), element);
  return rt::ConstantOp::create(b, type, b.materializeIndices({list.size()}),
                                DenseElementsAttr::get(type, ArrayRef(list)));
}

/// The sum of `getTerm(i)` for i in [begin, end).
static Expr sumRange(Emitter &b, Expr begin, Expr end, Type element,
                     function_ref<Expr(Expr)> getTerm) {
  Values bounds = b.materializeIndices({begin, end, 1});
  auto loop = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2],
                                 b.materialize(0, element));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Expr term = getTerm(b.wrap(loop.getInductionVar()));
  scf::YieldOp::create(b,
                       b.materialize(b.wrap(loop.getRegionIterArg(0)) + term));
  return b.wrap(loop.getResult(0));
}

/// `joined` has the operands side by side, each from its column in `starts`.
static Value expandResult(Emitter &b, const Polynomial &polynomial,
                          int64_t matrix, Exprs sizes, Value joined,
                          ArrayRef<int64_t> starts, int64_t degree) {
  // Each column lists its parts: a range of terms, and their channel. Each term
  // lists the first column and the step of each factor.
  SmallVector<SmallVector<int64_t>> columns(*sizes[1].getInteger());
  SmallVector<int64_t> factors, parts, offsets{0};
  SmallVector<double> coefficients;
  for (const auto &[result, sum] : polynomial.sums) {
    if (result.matrix != matrix)
      continue;
    int64_t begin = coefficients.size(), end = begin + int64_t(sum.size());
    for (int64_t channel : llvm::seq(result.count))
      columns[result.first + channel * result.step].append(
          {begin, end, channel});
    for (const auto &[runs, coefficient] : sum) {
      for (const ColumnRun &run : runs)
        factors.append({starts[run.matrix] + run.first, run.step});
      factors.append(2 * (degree - runs.size()), -1);
      coefficients.push_back(coefficient);
    }
  }
  Type element = getElementType(joined), i64 = b.getI64Type();
  if (coefficients.empty())
    return b.fill(sizes, element, 0);
  for (ArrayRef<int64_t> column : columns) {
    llvm::append_range(parts, column);
    offsets.push_back(int64_t(parts.size()) / 3);
  }

  Value offsetList = copyList(b, offsets, i64);
  Value partList = copyList(b, parts, i64);
  Value factorList = degree ? copyList(b, factors, i64) : Value();
  Value coefficientList = copyList(b, coefficients, b.getF64Type());
  auto read = [&](Value list, Expr position) {
    return convert(b, b.read(list, position), b.getIndexType());
  };
  return b.generate(sizes, [&](Exprs i) {
    auto getPart = [&](Expr part) {
      Expr channel = read(partList, 3 * part + 2);
      auto getTerm = [&](Expr term) {
        Expr product = convert(b, b.read(coefficientList, term), element);
        for (int64_t k : llvm::seq(degree)) {
          Expr first = read(factorList, 2 * (term * degree + k));
          Expr step = read(factorList, 2 * (term * degree + k) + 1);
          Expr factor =
              b.read(joined, {i[0], first + channel * step}, first >= 0);
          product = select(first >= 0, product * factor, product);
        }
        return product;
      };
      Expr begin = read(partList, 3 * part), end = read(partList, 3 * part + 1);
      return sumRange(b, begin, end, element, getTerm);
    };
    Expr begin = read(offsetList, i[1]), end = read(offsetList, i[1] + 1);
    return sumRange(b, begin, end, element, getPart);
  });
}

static void expand(rt::PolynomialOp op) {
  Emitter b(op);
  Polynomial polynomial(op);
  SmallVector<int64_t> starts{0};
  for (int64_t width : op.getWidths())
    starts.push_back(starts.back() + width);
  Value joined = b.concat(op.getMatrices(), 1);
  Values results;
  for (OpResult result : op.getResults())
    results.push_back(
        b.cast(expandResult(b, polynomial,
                            op.getNumOperands() + result.getResultNumber(),
                            b.getSizes(result), joined, starts, op.getDegree()),
               result.getType()));
  replaceOp(op, results);
}

namespace {
struct ExpandPolynomialsPass
    : impl::ExpandPolynomialsPassBase<ExpandPolynomialsPass> {
  void runOnOperation() override {
    llvm::for_each(collect<rt::PolynomialOp>(getOperation()), expand);
  }
};
} // namespace

} // namespace sgrad
