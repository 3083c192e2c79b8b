sgrad_add_compiler_library(SparseGradJIT
  Artifact.cpp
  CNames.cpp
  Cache.cpp
  Codegen.cpp
  Engine.cpp
  Frameworks.cpp
  Libraries.cpp
  ObjectFile.cpp
  Optimize.cpp
  Source.cpp
  VectorMath.cpp)
add_library(SparseGrad::JIT ALIAS SparseGradJIT)
target_link_libraries(SparseGradJIT
  PUBLIC SparseGradTransforms SparseGradRuntime
  PRIVATE ${CMAKE_DL_LIBS})
