sgrad_add_compiler_library(SparseGradDialect)
sgrad_add_sources(SparseGradDialect Shapes
  Decomposer.cpp
  Dialect.cpp
  GradOps.cpp
  Layout.cpp
  Ops/TypeInference.cpp
  Ops/Window.cpp
  Origin.cpp
  ShapeRule.cpp)
sgrad_add_sources(SparseGradDialect Builders
  Accumulation.cpp
  Emitter.cpp
  Expr.cpp
  Grouping.cpp
  IndexNotation.cpp
  LinalgUtils.cpp
  Ops/Attention.cpp
  Ops/BatchNorm.cpp
  Ops/Ordering.cpp
  Ops/Polynomial.cpp
  Ops/Scatter.cpp
  Ops/Softmax.cpp
  RowForm.cpp
  SparseParts.cpp)
# The verifier of runtime calls changes with their records.
target_sources(SparseGradDialect PRIVATE Rt/Signature.cpp)

# A family's file is nearly all generated accessors and builders, which take
# three times as long to compile if they are optimised. A development build saves
# that time, and then takes about a fifth longer to compile a deep model.
add_library(SparseGradOps OBJECT)
if(SGRAD_ASSERTIONS)
  sgrad_use_mlir(SparseGradOps -O0)
else()
  sgrad_use_mlir(SparseGradOps -O1)
endif()
if(SGRAD_PORTABLE)
  target_sources(SparseGradDialect PRIVATE $<TARGET_OBJECTS:SparseGradOps>)
else()
  # Linked last, so that the optimised copy of a template is the one that stays.
  target_link_libraries(SparseGradDialect PRIVATE $<TARGET_OBJECTS:SparseGradOps>)
endif()
add_dependencies(SparseGradDialect SparseGradOps)
sgrad_add_sources(SparseGradOps PointwiseOps
  Ops/ActivationOps.cpp
  Ops/ArithmeticOps.cpp
  Ops/MathOps.cpp)
sgrad_add_sources(SparseGradOps NetworkOps
  Ops/ConvOps.cpp
  Ops/LossOps.cpp
  Ops/PoolingOps.cpp
  Ops/RandomOps.cpp
  Ops/VoxelOps.cpp)
sgrad_add_sources(SparseGradOps TensorOps
  Ops/ProductOps.cpp
  Ops/ProgramOps.cpp
  Ops/ReductionOps.cpp
  Ops/ShapeOps.cpp
  Ops/SparseOps.cpp)
sgrad_add_sources(SparseGradOps RtOps
  Rt/KernelOps.cpp
  Rt/PatternOps.cpp
  Rt/SupportOps.cpp)
target_sources(SparseGradOps PRIVATE Ops/PointOps.cpp Rt/EdgeOps.cpp)
