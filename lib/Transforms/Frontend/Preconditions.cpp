//===- Preconditions.cpp - What upstream ops take on trust ----------------===//

#include "Preconditions.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/LinalgUtils.h"
#include "SparseGrad/Dialect/LoopUtils.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

bool isIntegerDivision(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
             arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op);
}

namespace {
class Preconditions {
public:
  Preconditions(Emitter &b, Require require) : b(b), require(require) {}

  void visit(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tensor::CastOp, tensor::DimOp, tensor::EmptyOp,
              tensor::ExpandShapeOp, scf::ForOp, linalg::LinalgOp>(
            [&](auto concrete) { state(concrete); })
        .Case([&](tensor::ExtractOp access) {
          stateIndices(access.getTensor(), access.getIndices());
        })
        .Case([&](tensor::InsertOp access) {
          stateIndices(access.getDest(), access.getIndices());
        })
        .Case([&](tensor::ExtractSliceOp slice) {
          stateSlice(slice, slice.getSource());
        })
        .Case([&](tensor::InsertSliceOp slice) {
          stateSlice(slice, slice.getDest());
          stateInserted(slice);
        })
        .Default([&](Operation *) {
          if (isTensorElementwise(op))
            stateSameSizes(op);
          else if (isIntegerDivision(op))
            stateDivision(op);
        });
  }

private:
  void requireWithin(Expr index, Expr size, const Twine &what,
                     Expr unless = false) {
    require(unless || (index >= 0 && index < size),
            what + " {} is outside [0, {})", {index, size});
  }
  void requireSmall(Expr term, Expr largest, Expr unless) {
    require(unless || (term >= -largest && term <= largest),
            "subscript overflows at the term {}", term);
  }

  void requireEqual(Expr size, Expr expected, int64_t dim) {
    require(size == expected, "has size {} where it needs {}, in dimension {}",
            {size, expected, dim});
  }

  void state(tensor::CastOp op) {
    for (auto [dim, size] :
         llvm::enumerate(cast<ShapedType>(op.getType()).getShape()))
      if (ShapedType::isStatic(size))
        requireEqual(b.getSize(op.getSource(), dim), size, dim);
  }

  void state(tensor::DimOp op) {
    requireWithin(b.wrap(op.getIndex()), getRank(op.getSource()), "dimension");
  }

  void state(tensor::EmptyOp op) {
    for (Expr size : b.wrap(op.getDynamicSizes()))
      require(size >= 0, "size {} is negative", size);
  }

  void state(tensor::ExpandShapeOp op) {
    SmallVector<OpFoldResult> mixed = op.getMixedOutputShape();
    for (auto [dim, group] : llvm::enumerate(op.getReassociationIndices())) {
      Sizes sizes;
      for (int64_t part : group) {
        sizes.push_back(b.wrapMixed(mixed[part]));
        require(sizes.back() >= 0, "size {} is negative", sizes.back());
      }
      requireEqual(b.getSize(op.getSrc(), dim), product(sizes), dim);
    }
  }

  void state(scf::ForOp op) {
    Expr step = b.wrap(op.getStep());
    require(op.getUnsignedCmp() ? step != 0 : step > 0,
            "step {} is not positive", step);
    if (matchPattern(op.getStep(), m_One()))
      return;
    // A counter that wraps round starts again, and never reaches the bound.
    auto apply = [&](auto kind, Value lhs, Value rhs) {
      return b.createOrFold<decltype(kind)>(lhs, rhs);
    };
    Value first = op.getLowerBound(), end = op.getUpperBound();
    Value one = b.materialize(1, end.getType());
    Value limit = apply(arith::SubIOp(), end, one);
    Value spare = apply(arith::RemUIOp(), apply(arith::SubIOp(), limit, first),
                        apply(arith::MaxUIOp(), op.getStep(), one));
    Value last = apply(arith::SubIOp(), limit, spare);
    Value next = apply(arith::AddIOp(), last, op.getStep());
    require(!buildRunsAtAll(b, op) || !buildIsBelow(b, op, next, last),
            "step {} makes the counter overflow", step);
  }

  void state(linalg::LinalgOp op) {
    Sizes loops = getLoopSizes(b, op);
    Expr isEmpty = false;
    for (Expr size : loops)
      isEmpty = isEmpty || size == 0;
    for (OpOperand &operand : op->getOpOperands()) {
      AffineMap map = op.getMatchingIndexingMap(&operand);
      for (auto [dim, subscript] : llvm::enumerate(map.getResults())) {
        Expr size = b.getSize(operand.get(), dim);
        if (auto loop = dyn_cast<AffineDimExpr>(subscript)) {
          requireEqual(size, loops[loop.getPosition()], dim);
          continue;
        }
        auto [least, most] = bound(subscript, loops, isEmpty);
        requireWithin(least, size, "subscript", isEmpty);
        requireWithin(most, size, "subscript", isEmpty);
      }
    }
  }

  /// An interval that holds every value of `expr` over loops of `sizes`.
  std::pair<Expr, Expr> bound(AffineExpr expr, Exprs sizes, Expr isEmpty) {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      return {0, sizes[loop.getPosition()] - 1};
    if (auto constant = dyn_cast<AffineConstantExpr>(expr))
      return {constant.getValue(), constant.getValue()};
    auto binary = cast<AffineBinaryOpExpr>(expr);
    auto [lhsLeast, lhsMost] = bound(binary.getLHS(), sizes, isEmpty);
    auto [rhsLeast, rhsMost] = bound(binary.getRHS(), sizes, isEmpty);
    // Within this range the operation cannot overflow.
    Expr largest = INT64_MAX / 2;
    for (Expr end : {rhsLeast, rhsMost})
      requireSmall(end, largest, isEmpty);
    if (expr.getKind() == AffineExprKind::Mul)
      largest = largest / max(max(rhsMost, -rhsLeast), 1);
    for (Expr end : {lhsLeast, lhsMost})
      requireSmall(end, largest, isEmpty);
    if (expr.getKind() == AffineExprKind::Mod)
      return {0, select(lhsLeast < 0, rhsMost - 1, min(lhsMost, rhsMost - 1))};
    AffineMap apply = AffineMap::get(
        2, 0,
        getAffineBinaryOpExpr(expr.getKind(), b.getAffineDimExpr(0),
                              b.getAffineDimExpr(1)));
    Expr first = evaluate(apply, {lhsLeast, rhsLeast})[0];
    Expr last = evaluate(apply, {lhsMost, rhsMost})[0];
    return {min(first, last), max(first, last)};
  }

  void stateIndices(Value tensor, ValueRange indices) {
    for (auto [dim, index] : llvm::enumerate(indices))
      requireWithin(b.wrap(index), b.getSize(tensor, dim), "index");
  }

  void stateSlice(OffsetSizeAndStrideOpInterface op, Value whole) {
    for (auto [dim, offset, count, stride] : llvm::enumerate(
             op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
      Expr first = b.wrapMixed(offset), length = b.wrapMixed(count),
           step = b.wrapMixed(stride);
      Expr size = b.getSize(whole, dim);
      require(length >= 0 && length <= size, "takes {} positions of {}",
              {length, size});
      // This also keeps the last position from overflowing.
      require(length <= 1 || (step != 0 && step <= size / max(length - 1, 1) &&
                              step >= -size / max(length - 1, 1)),
              "stride {} does not fit {} positions in {}",
              {step, length, size});
      requireWithin(first, size, "offset", length == 0);
      requireWithin(first + (length - 1) * step, size, "last position",
                    length == 0);
    }
  }

  void stateInserted(tensor::InsertSliceOp op) {
    llvm::SmallBitVector dropped = op.getDroppedDims();
    int64_t dim = 0;
    for (auto [i, size] : llvm::enumerate(op.getMixedSizes())) {
      if (dropped[i])
        continue;
      requireEqual(b.getSize(op.getSource(), dim), b.wrapMixed(size), dim);
      ++dim;
    }
  }

  void stateSameSizes(Operation *op) {
    Sizes sizes = b.getSizes(op->getOperands().back());
    for (Value operand : op->getOperands().drop_back())
      if (isa<TensorType>(operand.getType()))
        for (auto [dim, size] : llvm::enumerate(b.getSizes(operand)))
          requireEqual(size, sizes[dim], dim);
  }

  void stateDivision(Operation *op) {
    Expr dividend = b.wrap(op->getOperand(0)),
         divisor = b.wrap(op->getOperand(1));
    Type type = op->getResult(0).getType();
    Expr isValid = divisor != 0;
    if (!isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp>(op) &&
        !type.isInteger(1))
      isValid = isValid &&
                (divisor != -1 || dividend != llvm::minIntN(getBitWidth(type)));
    require(isValid, "cannot divide by {}", divisor);
  }

  Emitter &b;
  Require require;
};
} // namespace

void visitPreconditions(Emitter &b, Operation *op, Require require) {
  Preconditions(b, require).visit(op);
}

// Even a check that must fail waits for run time: its branch may not be taken.
void checkPreconditions(Operation *op) {
  Emitter b(op);
  visitPreconditions(
      b, op, [&](Expr condition, const Twine &text, Exprs numbers) {
        b.check(condition, describeOrigin(op) + " " + text, numbers);
      });
}

} // namespace sgrad
