//===- Prepare.cpp - Raises or refuses upstream ops -----------------------===//

#include "Prepare.h"
#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"
#include "SparseGrad/Dialect/Ops/SparseOps.h"

#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_PREPAREPASS
#include "SparseGrad/Transforms/Passes.h.inc"

// Each `raise` returns the op's replacement, or null to keep it.

static Value raise(Emitter &b, sparse_tensor::ConvertOp op) {
  Value source = op.getSource();
  if (isSparse(source) && isSparse(op.getType()))
    return ConvertOp::create(b, op.getType(), source);
  if (isSparse(source))
    return ToDenseOp::create(b, op.getType(), source);
  if (isSparse(op.getType()))
    return ToSparseOp::create(b, op.getType(), source);
  return b.cast(source, op.getType());
}

static Value raise(Emitter &b, linalg::MatmulOp op) {
  if (llvm::none_of(op->getOperands(), [](Value v) { return isSparse(v); }))
    return {};
  // The loops are (m, n, k); an operand may be indexed the other way round.
  Values operands = op->getOperands();
  const unsigned rows[] = {0, 2, 0}, columns[] = {2, 1, 1};
  for (auto [operand, map, row, column] :
       llvm::zip_equal(operands, op.getIndexingMapsArray(), rows, columns)) {
    auto indexes = [&, map = map](ArrayRef<unsigned> loops) {
      return map ==
             AffineMap::getMultiDimMapWithTargets(3, loops, b.getContext());
    };
    if (indexes({column, row}))
      operand = b.infer<TransposeOp>(operand);
    else if (!indexes({row, column}))
      return {};
  }
  Type type = op.getResult(0).getType();
  bool bothSparse = isSparse(operands[0]) && isSparse(operands[1]);
  if (!bothSparse && !isSparse(type))
    return AddmmOp::create(b, type, operands[2], operands[0], operands[1]);
  if (!bothSparse)
    return {};
  Value product = b.infer<MatmulOp>({operands[0], operands[1]});
  return AddOp::create(b, type, operands[2], product);
}

static Value raise(Emitter &b, tensor::CastOp op) {
  return isSparse(op.getType())
             ? ConvertOp::create(b, op.getType(), op.getSource())
             : Value();
}

LogicalResult prepare(Operation *root) {
  if (failed(verifySupported(root)))
    return failure();
  for (Operation *op : collect(root)) {
    Emitter b(op);
    Value replacement =
        TypeSwitch<Operation *, Value>(op)
            .Case<sparse_tensor::ConvertOp, linalg::MatmulOp, tensor::CastOp>(
                [&](auto concrete) { return raise(b, concrete); })
            .Default(Value());
    if (replacement)
      replaceOp(op, replacement);
    else if (isa<linalg::MatmulOp>(op) &&
             llvm::any_of(op->getOperands(),
                          [](Value v) { return isSparse(v); }))
      return emitError(op->getLoc())
             << "'linalg.matmul' on sparse tensors cannot broadcast, and has a "
                "sparse result only if both factors are sparse";
    else if (failed(normalize(op)))
      return failure();
  }
  return success();
}

namespace {
struct PreparePass : impl::PreparePassBase<PreparePass> {
  void runOnOperation() override {
    if (failed(prepare(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace sgrad
