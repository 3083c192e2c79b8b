//===- DenseKernels.cpp - Dense runtime ops, in upstream ops --------------===//

#include "Export.h"
#include "Loops.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

//===----------------------------------------------------------------------===//
// Elements, shapes and checks
//===----------------------------------------------------------------------===//

static Values lower(Emitter &b, rt::ReadOp op) {
  auto extract = [&]() -> Value {
    return tensor::ExtractOp::create(b, op.getX(), op.getIndices());
  };
  if (matchPattern(op.getGuard(), m_One()))
    return {extract()};
  return {buildIf(b, b.wrap(op.getGuard()), b.materialize(0, op.getType()),
                  extract)};
}

static Values lower(Emitter &b, rt::ViewOp op) {
  RankedTensorType from = op.getX().getType(), to = op.getType();
  auto isPlain = [](RankedTensorType type) {
    return type.hasStaticShape() && type.getRank() && type.getNumElements();
  };
  // Upstream lowers other reshapes wrongly or not at all, so they are copies.
  if (!isPlain(from) || !isPlain(to)) {
    Sizes sizes = b.wrap(op.getSizes()), had = b.getSizes(op.getX());
    for (auto [size, declared] : llvm::zip_equal(sizes, to.getShape()))
      size = ShapedType::isStatic(declared) ? declared : size;
    return {b.generate(sizes, [&](Exprs i) {
      return b.read(op.getX(), delinearize(linearize(i, sizes), had));
    })};
  }
  auto join = [](RankedTensorType type) {
    return SmallVector<ReassociationIndices>{
        llvm::to_vector<2>(llvm::seq(type.getRank()))};
  };
  Value flat = op.getX();
  if (from.getRank() > 1)
    flat = tensor::CollapseShapeOp::create(b, flat, join(from));
  return {to.getRank() > 1
              ? tensor::ExpandShapeOp::create(b, to, flat, join(to))
              : flat};
}

static Values lower(Emitter &b, rt::ConstantOp op) {
  return {arith::ConstantOp::create(b, cast<TypedAttr>(op.getValue()))};
}

/// An assertion's message cannot hold numbers.
static Values buildAssertion(Emitter &b, Expr condition, StringRef message,
                             size_t numNumbers) {
  cf::AssertOp::create(
      b, b.materialize(condition),
      formatMessage(message, Sizes(std::min(numNumbers, message.count("{}")))));
  return {};
}

static Values lower(Emitter &b, rt::CheckOp op) {
  return buildAssertion(b, b.wrap(op.getCondition()), op.getMessage(),
                        op.getNumbers().size());
}

static Values lower(Emitter &b, rt::CheckRangeOp op) {
  Value holds =
      b.reduce(Combiner::Min, {}, b.getSizes(op.getX()), [&](Exprs, Exprs i) {
        Expr x = convert(b, b.at(op.getX(), i), b.getF64Type());
        return (x >= b.wrap(op.getLow()) && x <= b.wrap(op.getHigh())) ||
               x == b.wrap(op.getExempt());
      });
  return buildAssertion(b, b.read(holds, {}), op.getMessage(),
                        op.getNumbers().size() + 1);
}

//===----------------------------------------------------------------------===//
// Products
//===----------------------------------------------------------------------===//

static Values lower(Emitter &b, rt::GemmOp op) {
  Value lhs =
      op.getTransposeLhs() ? b.transposeMatrix(op.getLhs()) : op.getLhs();
  Value rhs =
      op.getTransposeRhs() ? b.transposeMatrix(op.getRhs()) : op.getRhs();
  Sizes sizes =
      replaceAt(b.getSizes(lhs), getRank(lhs) - 1, b.getSize(rhs, -1));
  if (sizes.size() == 2)
    return linalg::MatmulOp::create(b, ValueRange{lhs, rhs},
                                    b.fill(sizes, getElementType(lhs), 0))
        ->getResults();
  return {
      b.reduce(Combiner::Sum, sizes, b.getSize(lhs, -1), [&](Exprs i, Exprs k) {
        return b.at(lhs, replaceAt(i, i.size() - 1, k[0])) *
               b.at(rhs, replaceAt(i, i.size() - 2, k[0]));
      })};
}

/// Calls `step` with each group and each of its rows.
static Value foldGroups(Emitter &b, Value order, Value offsets, Value initial,
                        function_ref<Value(Expr, Expr, Value)> step) {
  return foldRange(
      b, 0, b.getSize(offsets, 0) - 1, initial, [&](Expr group, Value all) {
        return foldRange(b, b.read(offsets, group), b.read(offsets, group + 1),
                         all, [&](Expr i, Value value) {
                           return step(group, b.read(order, i), value);
                         });
      });
}

static Values lower(Emitter &b, rt::SegmentGemmOp op) {
  Value rows = op.getRows(), matrices = op.getMatrices();
  Sizes space{b.getSize(rows, 1),
              b.getSize(matrices, op.getTransposed() ? 1 : 2)};
  Value zeros = b.fill({b.getSize(rows, 0), space[1]}, getElementType(rows), 0);
  return {foldGroups(
      b, op.getOrder(), op.getOffsets(), zeros,
      [&](Expr group, Expr row, Value all) {
        return foldSpace(b, space, all, [&](Exprs i, Value sums) {
          return updateAt(b, sums, {row, i[1]}, [&](Expr sum) {
            bool swaps = op.getTransposed();
            return sum + b.read(rows, {row, i[0]}) *
                             b.read(matrices, {group, i[swaps], i[!swaps]});
          });
        });
      })};
}

static Values lower(Emitter &b, rt::SegmentOuterOp op) {
  Sizes space{b.getSize(op.getLhs(), 1), b.getSize(op.getRhs(), 1)};
  Value zeros = b.fill(join({b.getSize(op.getOffsets(), 0) - 1, space}),
                       getElementType(op.getLhs()), 0);
  return {
      foldGroups(b, op.getOrder(), op.getOffsets(), zeros,
                 [&](Expr group, Expr row, Value all) {
                   return foldSpace(b, space, all, [&](Exprs i, Value sums) {
                     return updateAt(b, sums, join({group, i}), [&](Expr sum) {
                       return sum + b.read(op.getLhs(), {row, i[0]}) *
                                        b.read(op.getRhs(), {row, i[1]});
                     });
                   });
                 })};
}

/// A convolution and its two gradients have the same terms, and differ in which
/// of the `tensors` x, the weight and y is the result.
template <typename Op>
static Values lowerConvolution(Emitter &b, Op op, Values tensors) {
  unsigned computed = llvm::find(tensors, op.getResult()) - tensors.begin();
  tensors[computed] = b.fill(b.wrap(op.getSizes()), getElementType(op), 0);
  Sizes xSizes = b.getSizes(tensors[0]), weightSizes = b.getSizes(tensors[1]);
  Sizes ySizes = b.getSizes(tensors[2]);
  Sizes space = join({ySizes, Exprs(weightSizes).drop_front()});
  return {foldSpace(b, space, tensors[computed], [&](Exprs i, Value sums) {
    Exprs y = i.take_front(ySizes.size()), tap = i.drop_front(y.size());
    Sizes x{y[0], op.getDepthwise() ? y[1] / (ySizes[1] / max(xSizes[1], 1))
                                    : tap[0]};
    Expr isInside = true;
    for (size_t axis : llvm::seq(y.size() - 2)) {
      x.push_back(y[axis + 2] * op.getStride()[axis] +
                  tap[axis + 1] * op.getDilation()[axis] -
                  op.getPadding()[axis]);
      isInside = isInside && x.back() >= 0 && x.back() < xSizes[axis + 2];
    }
    Sizes at[] = {x, join({y[1], tap}), Sizes(y)};
    return buildIf(b, isInside, sums, [&] {
      return updateAt(b, sums, at[computed], [&](Expr sum) {
        unsigned lhs = (computed + 1) % 3, rhs = (computed + 2) % 3;
        return sum +
               b.read(tensors[lhs], at[lhs]) * b.read(tensors[rhs], at[rhs]);
      });
    });
  })};
}

static Values lower(Emitter &b, rt::ConvInputGradOp op) {
  return lowerConvolution(b, op,
                          {op.getResult(), op.getWeight(), op.getCotangent()});
}

static Values lower(Emitter &b, rt::ConvWeightGradOp op) {
  return lowerConvolution(b, op,
                          {op.getX(), op.getResult(), op.getCotangent()});
}

static Values lower(Emitter &b, rt::ConvOp op) {
  return lowerConvolution(b, op, {op.getX(), op.getWeight(), op.getResult()});
}

//===----------------------------------------------------------------------===//
// Indexing
//===----------------------------------------------------------------------===//

static Value buildScatter(Emitter &b, Value indices, Value updates, Value size,
                          int64_t axis, Expr neutral,
                          function_ref<Expr(Expr, Expr)> merge) {
  Sizes space = b.getSizes(updates);
  Value initial = b.fill(replaceAt(space, axis, b.wrap(size)),
                         getElementType(updates), neutral);
  return foldSpace(b, space, initial, [&](Exprs i, Value result) {
    Expr index = b.read(indices, i[axis]);
    return buildIf(b, index >= 0, result, [&] {
      return updateAt(b, result, replaceAt(i, axis, index),
                      [&](Expr old) { return merge(old, b.read(updates, i)); });
    });
  });
}

static Values lower(Emitter &b, rt::ScatterOp op) {
  Combiner combiner = getCombinerOfKind(op.getKind());
  return {buildScatter(
      b, op.getIndices(), op.getUpdates(), op.getSize(), op.getAxis(),
      getNeutral(combiner),
      [&](Expr old, Expr x) { return combine(combiner, old, x); })};
}

static Values lower(Emitter &b, rt::PutOp op) {
  return {buildScatter(b, op.getIndices(), op.getUpdates(), op.getSize(),
                       /*axis=*/0, /*neutral=*/0,
                       [](Expr, Expr x) { return x; })};
}

static Values lower(Emitter &b, rt::GroupOp op) {
  Expr size = b.wrap(op.getSize());
  Value keys = b.map(op.getIndices(), [&](Exprs in) {
    return asI64(b, select(in[0] < 0, size, in[0]));
  });
  Value order = sortPositions(b, keys), sorted = b.take(keys, order);
  return {
      b.map(order, [&](Exprs in) { return convert(b, in[0], b.getI32Type()); }),
      b.generate(size + 1, [&](Exprs i) {
        return convert(b, countBelow(b, sorted, i[0]), b.getI32Type());
      })};
}

static Values lower(Emitter &b, rt::OrderOp op) {
  Sizes sizes = b.getSizes(op.getKeys());
  Expr count = b.wrap(op.getCount());
  Value all = b.empty({sizes[0], count}, b.getI64Type());
  return {foldRange(b, 0, sizes[0], all, [&](Expr row, Value soFar) {
    // Extending the sign keeps the order of unsigned numbers.
    Value order = sortPositions(b, b.generate(sizes[1], [&](Exprs i) {
      return b.read(op.getKeys(), {row, i[0]});
    }));
    return foldRange(b, 0, count, soFar, [&](Expr i, Value result) {
      return updateAt(b, result, {row, i},
                      [&](Expr) { return b.read(order, i); });
    });
  })};
}

static Values lower(Emitter &b, rt::PrefixSumOp op) {
  Sizes sizes = b.getSizes(op.getX());
  Value copy = b.map(op.getX(), [&](Exprs in) {
    return getElementType(op).isFloat() ? convert(b, in[0], b.getF64Type())
                                        : in[0];
  });
  Value sums = foldSpace(
      b, replaceAt(sizes, 1, max(sizes[1] - 1, 0)), copy,
      [&](Exprs i, Value soFar) {
        Expr from = op.getReverse() ? sizes[1] - 1 - i[1] : i[1];
        return updateAt(
            b, soFar, replaceAt(i, 1, from + (op.getReverse() ? -1 : 1)),
            [&](Expr x) { return x + b.read(soFar, replaceAt(i, 1, from)); });
      });
  if (getElementType(sums) == getElementType(op))
    return {sums};
  return {b.map(
      sums, [&](Exprs in) { return convert(b, in[0], getElementType(op)); })};
}

std::optional<Values> lowerDenseOp(Emitter &b, Operation *op) {
  return TypeSwitch<Operation *, std::optional<Values>>(op)
      .Case<rt::CheckOp, rt::CheckRangeOp, rt::ConstantOp, rt::ConvInputGradOp,
            rt::ConvOp, rt::ConvWeightGradOp, rt::GemmOp, rt::GroupOp,
            rt::OrderOp, rt::PrefixSumOp, rt::PutOp, rt::ReadOp, rt::ScatterOp,
            rt::SegmentGemmOp, rt::SegmentOuterOp, rt::ViewOp>(
          [&](auto concrete) { return lower(b, concrete); })
      .Default([&](Operation *) { return lowerRandomOp(b, op); });
}

} // namespace sgrad
