//===- PieceUpdates.cpp - Adds a slice or an element in place -------------===//
//
// The gradient of a slice is that slice's cotangent among zeros. Added to the
// gradient so far, it need touch only the slice.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"
#include "Updates.h"

#include "SparseGrad/Dialect/Rt/KernelOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

using namespace mlir;

namespace sgrad {

static Value skipCasts(Value tensor) {
  while (auto cast = tensor.getDefiningOp<tensor::CastOp>())
    tensor = cast.getSource();
  return tensor;
}

/// Whether `addend` is zero outside a part that can be added to `base` alone.
static bool isPiece(Value addend, Value base, bool isReshaped = false) {
  Operation *op = addend.getDefiningOp();
  if (!op || !hasOneReader(addend))
    return false;
  if (isa<tensor::CastOp, rt::ViewOp>(op))
    return isPiece(op->getOperand(0), base, isReshaped || isa<rt::ViewOp>(op));
  // `updateRows` takes over once the base has the scatter's shape.
  if (auto scatter = dyn_cast<rt::ScatterOp>(op))
    return isReshaped && scatter.getKind() == "sum" && isLongLived(base);
  return isa<tensor::InsertOp, tensor::InsertSliceOp>(op) &&
         matchUniformConstant(skipCasts(op->getOperand(1))) == 0.0;
}

/// `base` plus `addend`, or minus it. The two have the same sizes.
static Value addPiece(Emitter &b, Value base, Value addend, bool subtracts) {
  auto add = [&](Exprs in) {
    return subtracts ? in[0] - in[1] : in[0] + in[1];
  };
  if (!isPiece(addend, base))
    return b.map({b.cast(base, addend.getType()), addend}, add);

  addend = skipCasts(addend);
  if (auto view = addend.getDefiningOp<rt::ViewOp>()) {
    Value reshaped = b.view(base, b.getSizes(view.getX()));
    return b.view(addPiece(b, reshaped, view.getX(), subtracts),
                  b.getSizes(base));
  }
  base = b.cast(base, addend.getType());
  if (auto insert = addend.getDefiningOp<tensor::InsertOp>()) {
    Value old = tensor::ExtractOp::create(b, base, insert.getIndices());
    return tensor::InsertOp::create(b, b.map({old, insert.getScalar()}, add),
                                    base, insert.getIndices());
  }
  auto slice = addend.getDefiningOp<tensor::InsertSliceOp>();
  Value old = tensor::ExtractSliceOp::create(
      b, slice.getSourceType(), base, slice.getMixedOffsets(),
      slice.getMixedSizes(), slice.getMixedStrides());
  Value sum = addPiece(b, old, slice.getSource(), subtracts);
  return tensor::InsertSliceOp::create(
      b, b.cast(sum, old.getType()), base, slice.getMixedOffsets(),
      slice.getMixedSizes(), slice.getMixedStrides());
}

static bool updatePiece(linalg::GenericOp op) {
  Block *body = op.getBody();
  Operation *sum = &body->front();
  if (op.getNumDpsInputs() != 2 || op.getNumResults() != 1 ||
      !isa<arith::AddFOp, arith::SubFOp>(sum) ||
      !llvm::equal(sum->getOperands(), op.getRegionInputArgs()) ||
      body->getTerminator()->getOperand(0) != sum->getResult(0) ||
      !llvm::all_of(op.getIndexingMapsArray(),
                    [](AffineMap map) { return map.isIdentity(); }))
    return false;
  Value base = op.getInputs()[0], addend = op.getInputs()[1];
  bool subtracts = isa<arith::SubFOp>(sum);
  if (!subtracts && !isPiece(addend, base))
    std::swap(base, addend);
  if (!isPiece(addend, base) ||
      failed(
          verifyCompatibleShape(base.getType(), skipCasts(addend).getType())))
    return false;
  Emitter b(op);
  replaceOp(op, b.cast(addPiece(b, base, addend, subtracts), op.getType(0)));
  return true;
}

bool updatePieces(func::FuncOp function) {
  bool changed = false;
  for (linalg::GenericOp op : collect<linalg::GenericOp>(function))
    changed |= updatePiece(op);
  if (changed)
    eraseDeadOps(function);
  return changed;
}

} // namespace sgrad
