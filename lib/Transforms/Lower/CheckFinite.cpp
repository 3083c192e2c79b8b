//===- CheckFinite.cpp - Fails at the first NaN or infinity ---------------===//

#include "PassSupport.h"

#include "SparseGrad/Dialect/Ops/SparseOps.h"
#include "SparseGrad/Dialect/Rt/PatternOps.h"
#include "SparseGrad/Dialect/Rt/SupportOps.h"

#include <cfloat>

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_CHECKFINITEPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static bool computesNumbers(Operation *op) {
  // A destination that is only partly written holds anything elsewhere.
  return !op->hasTrait<OpTrait::ConstantLike>() &&
         !op->getParentOfType<linalg::LinalgOp>() &&
         !isa<tensor::TensorDialect, scf::SCFDialect, func::FuncDialect>(
             op->getDialect()) &&
         !isa<arith::SelectOp, rt::DisassembleOp, rt::PopOp>(op) &&
         !matchFill(op);
}

namespace {
struct CheckFinitePass : impl::CheckFinitePassBase<CheckFinitePass> {
  void runOnOperation() override {
    for (Operation *op :
         llvm::filter_to_vector(collect(getOperation()), computesNumbers)) {
      Emitter b(op);
      b.setInsertionPointAfter(op);
      auto rule = dyn_cast<DifferentiableOpInterface>(op);
      for (OpResult result : op->getResults()) {
        Type element = getElementType(result);
        if (!element.isFloat() ||
            (rule && !rule.isDifferentiableResult(result.getResultNumber())))
          continue;
        Value numbers = result;
        if (isSparse(result))
          numbers = b.infer<ValuesOp>(result);
        else if (result.getType() == element)
          numbers = b.fill({}, element, b.wrap(result));
        Value largest = b.materialize(DBL_MAX);
        rt::CheckRangeOp::create(
            b, numbers, b.materialize(-DBL_MAX), largest, largest, ValueRange(),
            describeOrigin(op) + " gives {}, which is not finite");
      }
    }
  }
};
} // namespace

} // namespace sgrad
