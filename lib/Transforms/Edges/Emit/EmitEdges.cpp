//===- EmitEdges.cpp - Builds edge programs as scheduled ------------------===//

#include "ElementLoops.h"
#include "Emitters.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_DEF_EMITEDGESPASS
#include "SparseGrad/Transforms/Passes.h.inc"

static void emitPrograms(Block &block, EqualSizes sizes,
                         OutlinedFunctions &tileBodies, bool cuda) {
  ElementLoops loops(sizes);
  Value blockLength;
  auto emit = [&](rt::EdgesOp op) {
    switch (op.getSchedule().value_or(rt::EdgeSchedule::Whole)) {
    case rt::EdgeSchedule::Whole:
      return loops.emitWhole(op);
    case rt::EdgeSchedule::ByEdge:
      return loops.emitByEdge(op);
    case rt::EdgeSchedule::ByNode:
      return loops.emitByNode(op, cuda);
    case rt::EdgeSchedule::Tiles:
      return emitTiles(op, tileBodies);
    case rt::EdgeSchedule::Blocks:
      return emitBlocks(op, blockLength);
    }
    llvm_unreachable("unknown schedule");
  };
  for (Operation &op : llvm::make_early_inc_range(block)) {
    sizes.learnFrom(&op);
    auto program = dyn_cast<rt::EdgesOp>(op);
    if (!program)
      continue;
    Values results = emit(program);
    Emitter b(program);
    for (auto [result, type] : llvm::zip_equal(results, op.getResultTypes()))
      result = b.cast(result, type);
    replaceOp(program, results);
  }
}

namespace {
struct EmitEdgesPass : impl::EmitEdgesPassBase<EmitEdgesPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    OutlinedFunctions tileBodies(module, "tile", rt::RtDialect::kTileAttr);
    OpPassManager cleanUp(func::FuncOp::getOperationName());
    cleanUp.addPass(createSimplifyPass());
    // This goes on to the tiles' bodies, which join the end of the module.
    for (auto function : module.getOps<func::FuncOp>()) {
      bool isChanged = function->hasAttr(rt::RtDialect::kTileAttr);
      forEachBlock(function, [&](Block &block, const EqualSizes &sizes) {
        isChanged |= !block.getOps<rt::EdgesOp>().empty() ||
                     !block.getOps<rt::GraphOp>().empty();
        emitPrograms(block, sizes, tileBodies, cuda);
      });
      if (isChanged && failed(runPipeline(cleanUp, function)))
        return signalPassFailure();
    }
  }
};
} // namespace

} // namespace sgrad
