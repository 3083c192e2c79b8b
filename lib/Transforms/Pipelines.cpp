//===- Pipelines.cpp - The order of the passes ----------------------------===//

#include "SparseGrad/InitAll.h"
#include "SparseGrad/Transforms/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace sgrad {

#define GEN_PASS_REGISTRATION
#include "SparseGrad/Transforms/Passes.h.inc"

void buildFrontPipeline(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createPreparePass());
  passes.addPass(createInlinePass({/*keepCustomGradients=*/true}));
  passes.addPass(createSymbolDCEPass());
  OpPassManager &functions = passes.nest<func::FuncOp>();
  // Before any folding, which takes these preconditions for granted.
  functions.addPass(createInsertChecksPass());
  functions.addPass(createSimplifyPass());
  // Before differentiation, so that the gradients are of the sparse forms.
  if (options.optimize) {
    functions.addPass(createSinkMasksPass());
    functions.addPass(createFuseAttentionPass());
    functions.addPass(createFoldTransposesPass());
    functions.addPass(createMoveToNodesPass());
  }
  AutodiffPassOptions autodiff;
  autodiff.prepares = autodiff.sinksMasks = false;
  passes.addPass(createAutodiffPass(autodiff));
  passes.addPass(createInlinePass());
  passes.addPass(createSymbolDCEPass());
  passes.addNestedPass<func::FuncOp>(createSimplifyPass());
}

static void addFusionPasses(OpPassManager &passes, bool cuda) {
  OpPassManager &groups = passes.nest<func::FuncOp>();
  groups.addPass(createTrimTapesPass());
  groups.addPass(createUpdateInPlacePass());
  groups.addPass(createFuseKernelsPass());
  if (!cuda)
    groups.addPass(createFuseCpuKernelsPass());
  groups.addPass(createFuseEdgesPass());
  groups.addPass(createScheduleEdgesPass({cuda}));
  passes.addPass(createEmitEdgesPass({cuda}));

  OpPassManager &nests = passes.nest<func::FuncOp>();
  nests.addPass(createNarrowHalvesPass({cuda}));
  nests.addPass(createFuseElementwisePass());
  nests.addPass(createHoistInvariantsPass());
  nests.addPass(createSimplifyPass());
  nests.addPass(createKeepGraphWorkPass());
}

static void buildTensorPipeline(OpPassManager &passes,
                                const PipelineOptions &options) {
  buildFrontPipeline(passes, options);
  if (options.checkFinite)
    passes.addNestedPass<func::FuncOp>(createCheckFinitePass());
  passes.addNestedPass<func::FuncOp>(
      createWidenHalvesPass({/*skipsRoundings=*/options.optimize}));
  passes.addNestedPass<func::FuncOp>(createDecomposePass());
  passes.addNestedPass<func::FuncOp>(createDropAssumptionsPass());
  passes.addPass(createCallExternalsPass());
  passes.addPass(createSplitPatternsPass());
  passes.addNestedPass<func::FuncOp>(createSimplifyPass());
  if (options.optimize)
    addFusionPasses(passes, options.cuda);
  if (options.cuda)
    passes.addNestedPass<func::FuncOp>(createExpandPolynomialsPass());
  passes.addPass(createSplitBackwardPass({/*recomputes=*/options.optimize}));
}

void buildPipeline(OpPassManager &passes, const PipelineOptions &options) {
  buildTensorPipeline(passes, options);
  passes.addPass(createBufferizePass());
  if (options.optimize)
    passes.addNestedPass<func::FuncOp>(createReuseBuffersPass());
  passes.addNestedPass<func::FuncOp>(
      createGenerateLoopsPass({options.cuda, /*fusesRows=*/options.optimize}));
  if (options.optimize && options.cuda)
    passes.addNestedPass<func::FuncOp>(createMergeLaunchesPass());
  passes.addPass(createOutlineKernelsPass());
  passes.addPass(createWrapEntryPointsPass());
  passes.addNestedPass<func::FuncOp>(createPlaceReleasesPass());
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createConvertToLLVMPass({options.cuda}));
}

namespace {
struct PipelineFlags : PassPipelineOptions<PipelineFlags> {
  Option<bool> cuda{*this, "cuda", llvm::cl::desc("Compile for a GPU")};
  Option<bool> optimize{*this, "optimize", llvm::cl::desc("Optimise"),
                        llvm::cl::init(true)};
  Option<bool> checkFinite{*this, "check-finite",
                           llvm::cl::desc("Fail at the first NaN or infinity")};
};
} // namespace

static void registerPipeline(StringRef name, StringRef summary,
                             void (*build)(OpPassManager &,
                                           const PipelineOptions &)) {
  PassPipelineRegistration<PipelineFlags>(
      name, summary, [=](OpPassManager &passes, const PipelineFlags &flags) {
        build(passes, {flags.cuda, flags.optimize, flags.checkFinite});
      });
}

void registerPasses() {
  // A pipeline must not be registered twice.
  static std::once_flag once;
  std::call_once(once, [] {
    registerSparseGradPasses();
    registerPipeline("sgrad-pipeline", "Compiles a module to the LLVM dialect",
                     buildPipeline);
    registerPipeline("sgrad-tensor-pipeline",
                     "The pipeline up to bufferization", buildTensorPipeline);
  });
}

} // namespace sgrad
