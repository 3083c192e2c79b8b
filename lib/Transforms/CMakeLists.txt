sgrad_add_compiler_library(SparseGradTransforms)
target_link_libraries(SparseGradTransforms PUBLIC SparseGradDialect)
target_include_directories(SparseGradTransforms PRIVATE .)

sgrad_add_sources(SparseGradTransforms Pipelines
  InitAll.cpp
  PassSupport.cpp
  Pipelines.cpp
  Simplify.cpp)

# The stages, in the pipeline's order.
sgrad_add_sources(SparseGradTransforms Frontend
  Frontend/CheckFinite.cpp
  Frontend/DropAssumptions.cpp
  Frontend/Inline.cpp
  Frontend/InsertChecks.cpp
  Frontend/Normalize.cpp
  Frontend/Parser.cpp
  Frontend/Preconditions.cpp
  Frontend/Prepare.cpp
  Frontend/Supported.cpp)
sgrad_add_sources(SparseGradTransforms SparseLinalg
  Frontend/BlockLayouts.cpp
  Frontend/SparseIdioms.cpp
  Sparse/NonZeros.cpp
  Sparse/Points.cpp
  Sparse/SparseLinalg.cpp
  Sparse/SparseNest.cpp)
sgrad_add_sources(SparseGradTransforms Sparse
  Sparse/Decompose.cpp
  Sparse/FoldTransposes.cpp
  Sparse/FuseAttention.cpp
  Sparse/SinkMasks.cpp
  Sparse/SplitPatterns.cpp
  Sparse/UpstreamOps.cpp)
sgrad_add_sources(SparseGradTransforms Halves
  Halves/NarrowHalves.cpp
  Halves/WidenHalves.cpp)
sgrad_add_sources(SparseGradTransforms Autodiff
  Autodiff/Autodiff.cpp
  Autodiff/ForwardSweep.cpp
  Autodiff/GradientEntryPoints.cpp
  Autodiff/SplitBackward.cpp)
# The ops' own derivative rules call the sweep, so it is linked with them.
sgrad_add_sources(SparseGradDialect ReverseSweep
  Autodiff/Activity.cpp
  Autodiff/ControlFlowRules.cpp
  Autodiff/LinalgRules.cpp
  Autodiff/LoopRules.cpp
  Autodiff/ReverseSweep.cpp
  Autodiff/ScalarRules.cpp
  Autodiff/Silence.cpp
  Autodiff/TapeRules.cpp
  Autodiff/TensorRules.cpp)
sgrad_add_sources(SparseGradTransforms Edges
  Edges/Batches.cpp
  Edges/EdgeBlocks.cpp
  Edges/EdgeOrder.cpp
  Edges/EdgeValues.cpp
  Edges/EqualSizes.cpp
  Edges/Evaluator.cpp
  Edges/FuseEdges.cpp
  Edges/KeepGraphWork.cpp
  Edges/MoveToNodes.cpp
  Edges/SegmentReduction.cpp)
sgrad_add_sources(SparseGradTransforms Fusion
  Fusion/FuseCpuKernels.cpp
  Fusion/FuseElementwise.cpp
  Fusion/FuseKernels.cpp
  Fusion/HoistInvariants.cpp
  Fusion/Neighbours.cpp)
sgrad_add_sources(SparseGradTransforms Updates
  Updates/PieceUpdates.cpp
  Updates/RowUpdates.cpp
  Updates/TrimTapes.cpp
  Updates/UpdateInPlace.cpp)
sgrad_add_sources(SparseGradTransforms Buffers
  Buffers/Bufferize.cpp
  Buffers/PlaceReleases.cpp
  Buffers/ReuseBuffers.cpp)
sgrad_add_sources(SparseGradTransforms Codegen
  Codegen/BufferAccesses.cpp
  Codegen/Epilogues.cpp
  Codegen/GenerateLoops.cpp
  Codegen/LoopDependences.cpp
  Codegen/MergeLaunches.cpp
  Codegen/OutlineKernels.cpp
  Codegen/RowFusion.cpp
  Codegen/RowPrefetcher.cpp
  Codegen/Target.cpp
  Codegen/TaskBuilder.cpp
  Codegen/WarpReduction.cpp
  Codegen/WrapEntryPoints.cpp)
