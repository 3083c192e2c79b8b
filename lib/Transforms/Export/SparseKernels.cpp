//===- SparseKernels.cpp - Sparse products, in upstream ops ---------------===//

#include "Export.h"
#include "Keys.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {
namespace {

/// A pattern [B, N, M], whose batches lie one below another.
class Matrix {
public:
  Matrix(Emitter &b, ValueRange &operands)
      : pattern(Keys::consume(operands)), height(pattern.getSize(b, -2)),
        width(pattern.getSize(b, -1)), b(b) {}

  Expr getRow(Expr entry) const { return b.read(pattern.keys, entry) / width; }
  Expr getColumn(Expr entry) const {
    return getRow(entry) / height * width + b.read(pattern.keys, entry) % width;
  }

  Keys pattern;
  Expr height, width;

private:
  Emitter &b;
};

} // namespace

/// The sizes of [B, rows, H, F], with the batches among the rows. `stored` is
/// the rank of the entries' values, [entries, H].
static Sizes stackBatches(Exprs sizes, int64_t stored) {
  return join({product(sizes.drop_back(stored)), sizes.take_back(stored)});
}

static Value stackBatches(Emitter &b, Value dense, int64_t stored) {
  return b.view(dense, stackBatches(b.getSizes(dense), stored));
}

static Sizes getProductSizes(Emitter &b, Value x, int64_t stored, Expr rows) {
  return replaceAt(b.getSizes(x), getRank(x) - stored - 1, rows);
}

static Value lower(Emitter &b, rt::SpmmOp op, ValueRange operands) {
  SGRAD_ASSERT(!op.getRelu() && !op.getByColumns() && "only fusion sets these");
  Matrix a(b, operands);
  Value values = operands[0];
  int64_t stored = getRank(values);
  Value x = stackBatches(b, operands[1], stored);
  Sizes sizes = getProductSizes(b, operands[1], stored,
                                op.getTransposed() ? a.width : a.height);
  Value zeros = b.fill(stackBatches(sizes, stored), getElementType(x), 0);
  Value sums =
      foldRange(b, 0, a.pattern.count(b), zeros, [&](Expr entry, Value rows) {
        Expr to = a.getRow(entry), from = a.getColumn(entry);
        if (op.getTransposed())
          std::swap(to, from);
        return foldSpace(
            b, Exprs(sizes).take_back(stored), rows, [&](Exprs i, Value sum) {
              return updateAt(b, sum, join({to, i}), [&](Expr soFar) {
                return soFar + b.read(values, join({entry, i.drop_back()})) *
                                   b.read(x, join({from, i}));
              });
            });
      });
  sums = b.view(sums, sizes);
  if (!op.getAddend() && op.getAlpha() == 1)
    return sums;
  return b.generate(sizes, [&](Exprs i) {
    Expr scaled = b.at(sums, i) * op.getAlpha();
    return op.getAddend()
               ? scaled + b.broadcastAt(operands[2], i) * op.getBeta()
               : scaled;
  });
}

static Value lower(Emitter &b, rt::SddmmOp op, ValueRange operands) {
  SGRAD_ASSERT(!op.getByColumns() && "only fusion sets it");
  Matrix mask(b, operands);
  int64_t stored = getRank(op.getResult());
  Value x = stackBatches(b, operands[0], stored);
  Value y = stackBatches(b, operands[1], stored);
  Sizes sizes = replaceAt(b.getSizes(x), 0, mask.pattern.count(b));
  Value dots = b.reduce(
      Combiner::Sum, Exprs(sizes).drop_back(), sizes.back(),
      [&](Exprs i, Exprs k) {
        return b.read(x, join({mask.getRow(i[0]), i.drop_front(), k})) *
               b.read(y, join({mask.getColumn(i[0]), i.drop_front(), k}));
      });
  return op.getAlpha() == 1
             ? dots
             : b.map(dots, [&](Exprs in) { return in[0] * op.getAlpha(); });
}

static Value lower(Emitter &b, rt::SpmmArgBestOp op, ValueRange operands) {
  Matrix a(b, operands);
  Value values = op.getValues() ? operands[1] : Value();
  int64_t stored = values ? getRank(values) : 1;
  Value x = stackBatches(b, operands[0], stored);
  Sizes sizes = getProductSizes(b, operands[0], stored, a.height);
  Value winners = b.generate(stackBatches(sizes, stored), [&](Exprs i) {
    auto getTerm = [&](Expr entry) {
      Expr element = b.read(x, replaceAt(i, 0, a.getColumn(entry)));
      return values
                 ? b.read(values, replaceAt(i.drop_back(), 0, entry)) * element
                 : element;
    };
    Expr begin = countBelow(b, a.pattern.keys, i[0] * a.width);
    Expr end = countBelow(b, a.pattern.keys, (i[0] + 1) * a.width);
    Value winner = foldRange(
        b, begin + 1, end, b.materialize(begin), [&](Expr entry, Value soFar) {
          Expr term = getTerm(entry), best = getTerm(b.wrap(soFar));
          Expr wins = (op.getLargest() ? term > best : term < best) ||
                      (term != term && best == best);
          return b.materialize(select(wins, entry, b.wrap(soFar)));
        });
    return asI64(b, select(begin < end, b.wrap(winner), -1));
  });
  return b.view(winners, sizes);
}

static Value lower(Emitter &b, rt::SpgemmOp, ValueRange operands) {
  Keys lhs{operands[0], operands[1]}, rhs{operands[3], operands[4]};
  Keys mask{operands[6], operands[7]};
  ProductTerms terms(b, lhs, rhs);
  Value places =
      b.map(terms.keys, [&](Exprs in) { return mask.find(b, in[0]); });
  Value products =
      b.map({terms.pairs.items, terms.pairs.entries}, [&](Exprs in) {
        return b.read(operands[2], in[0]) * b.read(operands[5], in[1]);
      });
  return b.scatter(places, products, mask.count(b));
}

std::optional<Values> lowerSparseKernel(Emitter &b, Operation *op,
                                        ValueRange operands) {
  return TypeSwitch<Operation *, std::optional<Values>>(op)
      .Case<rt::SddmmOp, rt::SpgemmOp, rt::SpmmArgBestOp, rt::SpmmOp>(
          [&](auto kernel) { return Values{lower(b, kernel, operands)}; })
      .Default(std::nullopt);
}

} // namespace sgrad
