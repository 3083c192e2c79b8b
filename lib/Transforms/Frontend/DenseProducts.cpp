//===- DenseProducts.cpp - Dense linalg products as sgrad.matmul ----------===//
//
// However a front end spells a product, it then runs on the `gemm` kernel, as
// do its gradients, and a mask that reads it is sunk into it.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"
#include "Preconditions.h"
#include "Prepare.h"

#include "SparseGrad/Dialect/Accumulation.h"
#include "SparseGrad/Dialect/Ops/ArithmeticOps.h"
#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace sgrad {
namespace {

/// The loops of a product, by the operands that they index.
struct ProductLoops {
  SmallVector<unsigned> batch, rows, columns, summed;
};

} // namespace

/// Whether the body adds the product of two inputs to one output.
static bool addsProduct(linalg::LinalgOp op) {
  Block &body = *op.getBlock();
  if (op.getNumDpsInputs() != 2 || op->getNumResults() != 1 ||
      body.getNumArguments() != 3 || body.getOperations().size() != 3)
    return false;
  auto takes = [](Operation *step, Value lhs, Value rhs) {
    return llvm::is_contained(step->getOperands(), lhs) &&
           llvm::is_contained(step->getOperands(), rhs);
  };
  auto product = dyn_cast<arith::MulFOp>(body.front());
  Operation *sum = body.getTerminator()->getOperand(0).getDefiningOp();
  return product && takes(product, body.getArgument(0), body.getArgument(1)) &&
         isa_and_present<arith::AddFOp>(sum) &&
         takes(sum, product, body.getArgument(2));
}

static std::optional<ProductLoops> matchProduct(Operation *candidate) {
  auto op = dyn_cast<linalg::LinalgOp>(candidate);
  if (!op || op->getParentOfType<linalg::LinalgOp>() || !addsProduct(op))
    return std::nullopt;
  for (OpOperand &operand : op->getOpOperands())
    if (isSparse(operand.get()) ||
        !op.getMatchingIndexingMap(&operand).isProjectedPermutation())
      return std::nullopt;

  ProductLoops loops;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    bool isLeft = maps[0].isFunctionOfDim(loop);
    bool isRight = maps[1].isFunctionOfDim(loop);
    bool isKept = maps[2].isFunctionOfDim(loop);
    if (isLeft + isRight + isKept < 2)
      return std::nullopt;
    (!isKept   ? loops.summed
     : !isLeft ? loops.columns
     : isRight ? loops.batch
               : loops.rows)
        .push_back(loop);
  }
  if (loops.rows.empty() || loops.columns.empty() || loops.summed.empty())
    return std::nullopt;
  return loops;
}

bool isDenseProduct(Operation *op) { return matchProduct(op).has_value(); }

static Value permute(Emitter &b, Value tensor, ArrayRef<int64_t> order) {
  if (isIdentityPermutation(order))
    return tensor;
  return b.infer<TransposeOp>(
      tensor, b.getNamedAttr("perm", b.getDenseI64ArrayAttr(order)));
}

void raiseDenseProduct(Operation *candidate) {
  std::optional<ProductLoops> loops = matchProduct(candidate);
  if (!loops)
    return;
  auto op = cast<linalg::LinalgOp>(candidate);
  checkPreconditions(op);
  Emitter b(op);
  Sizes loopSizes = getLoopSizes(b, op);
  auto getSizes = [&](ArrayRef<unsigned> group) {
    return llvm::map_to_vector<4>(
        group, [&](unsigned loop) { return loopSizes[loop]; });
  };
  // An operand's dimensions, in the order [batch, first, second].
  auto getOrder = [&](unsigned index, ArrayRef<unsigned> first,
                      ArrayRef<unsigned> second) {
    AffineMap map = op.getIndexingMapsArray()[index];
    SmallVector<int64_t> order;
    for (ArrayRef<unsigned> group : {ArrayRef(loops->batch), first, second})
      for (unsigned loop : group)
        order.push_back(*map.getResultPosition(b.getAffineDimExpr(loop)));
    return order;
  };
  auto getMatrices = [&](unsigned index, ArrayRef<unsigned> first,
                         ArrayRef<unsigned> second) {
    Value tensor =
        permute(b, op->getOperand(index), getOrder(index, first, second));
    if (first.size() + second.size() == 2)
      return tensor;
    return b.view(tensor,
                  join({getSizes(loops->batch), product(getSizes(first)),
                        product(getSizes(second))}));
  };

  Value result =
      b.infer<MatmulOp>({getMatrices(0, loops->rows, loops->summed),
                         getMatrices(1, loops->summed, loops->columns)});
  if (loops->rows.size() + loops->columns.size() > 2)
    result = b.view(result, join({getSizes(loops->batch), getSizes(loops->rows),
                                  getSizes(loops->columns)}));
  result = permute(
      b, result,
      invertPermutationVector(getOrder(2, loops->rows, loops->columns)));
  Value init = op->getOperand(2);
  result = b.cast(result, init.getType());
  if (matchUniformConstant(init) != 0.0)
    result = AddOp::create(b, init.getType(), init, result);
  replaceOp(op, result);
}

} // namespace sgrad
