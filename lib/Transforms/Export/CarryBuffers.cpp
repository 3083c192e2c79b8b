//===- CarryBuffers.cpp - Loops that stock MLIR can bufferize -------------===//

#include "Export.h"
#include "PassSupport.h"

#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"

using namespace mlir;

namespace sgrad {

/// Makes `values` memrefs, which `operands` pass on.
static void carryBuffer(ArrayRef<OpOperand *> operands, ValueRange values) {
  for (OpOperand *operand : operands) {
    Emitter b(operand->getOwner());
    operand->set(copyToBuffer(b, operand->get()));
  }
  for (Value value : values) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(value.getUses()));
    value.setType(operands.front()->get().getType());
    Emitter b(value.getLoc(), value.getContext());
    b.setInsertionPointAfterValue(value);
    Value tensor = adoptBuffer(b, value);
    for (OpOperand *use : uses)
      use->set(tensor);
  }
}

LogicalResult carryBuffers(func::FuncOp function) {
  auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
  if (collect<LoopLikeOpInterface>(function).empty())
    return success();
  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = options.allowUnknownOps = true;
  bufferization::OneShotAnalysisState state(function, options);
  if (failed(bufferization::analyzeOp(function, state)))
    return failure();

  SmallVector<std::pair<SmallVector<OpOperand *, 2>, Values>> carried;
  function.walk([&](scf::ForOp loop) {
    for (auto [argument, init, result] :
         llvm::zip_equal(loop.getRegionIterArgs(), loop.getInitArgsMutable(),
                         loop.getResults())) {
      OpOperand *yielded = loop.getTiedLoopYieldedValue(argument);
      if (isTensor(argument) &&
          !state.areEquivalentBufferizedValues(argument, yielded->get()))
        carried.push_back({{&init, yielded}, {argument, result}});
    }
  });
  function.walk([&](scf::WhileOp loop) {
    for (auto [argument, init, yielded] :
         llvm::zip_equal(loop.getBeforeArguments(), loop.getInitsMutable(),
                         loop.getYieldOp()->getOpOperands()))
      if (isTensor(argument))
        carried.push_back({{&init, &yielded}, {argument}});
    for (auto [argument, passed, result] : llvm::zip_equal(
             loop.getAfterArguments(), loop.getConditionOp().getArgsMutable(),
             loop.getResults()))
      if (isTensor(argument))
        carried.push_back({{&passed}, {argument, result}});
  });
  for (const auto &[operands, values] : carried)
    carryBuffer(operands, values);
  return success();
}

} // namespace sgrad
