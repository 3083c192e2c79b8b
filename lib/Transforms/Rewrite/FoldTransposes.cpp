//===- FoldTransposes.cpp - Transposes that cost nothing ------------------===//
//
// The transpose of a matrix is the same arrays in the other storage order, and
// the products take either order. So only the transpose's type has to change.
//
//===----------------------------------------------------------------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/ProductOps.h"
#include "SparseGrad/Dialect/Ops/ShapeOps.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_FOLDTRANSPOSESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

namespace {
struct FoldTransposesPass : impl::FoldTransposesPassBase<FoldTransposesPass> {
  void runOnOperation() override {
    bool changed = false;
    getOperation().walk([&](TransposeOp op) {
      RankedTensorType type = op.getType();
      if (getSparseRank(type) != 2 || op.getPermutation()[0] == 0 ||
          !llvm::all_of(op->getUsers(),
                        llvm::IsaPred<MatmulOp, AddmmOp, AggregateOp>))
        return;
      Layout::Kind kind =
          isColumnMajor(op.getX().getType()) ? Layout::CSR : Layout::CSC;
      op.getResult().setType(
          getSparseType(type.getShape(), type.getElementType(), {kind, 2}));
      changed = true;
    });
    if (!changed)
      markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace sgrad
