list(TRANSFORM sgrad_op_families APPEND Ops.cpp OUTPUT_VARIABLE op_sources)

sgrad_add_compiler_library(SparseGradDialect
  Autodiff/Activity.cpp
  Autodiff/ControlFlowRules.cpp
  Autodiff/GradOps.cpp
  Autodiff/LinalgRules.cpp
  Autodiff/ReverseSweep.cpp
  Autodiff/ScalarRules.cpp
  Autodiff/TapeRules.cpp
  Autodiff/TensorRules.cpp
  Decomposer.cpp
  Dialect.cpp
  Emitter.cpp
  Expr.cpp
  IndexNotation.cpp
  Layout.cpp
  LinalgUtils.cpp
  Ops/Attention.cpp
  Ops/BatchNorm.cpp
  Ops/Softmax.cpp
  Ops/Window.cpp
  ShapeRule.cpp
  SparseParts.cpp
  ${op_sources})
