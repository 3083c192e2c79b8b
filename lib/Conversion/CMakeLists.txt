# The pipeline ends in these, so they are part of its library.
sgrad_add_sources(SparseGradTransforms Conversion
  BFloat16.cpp
  ConvertToLLVM.cpp
  Exponential.cpp
  GpuKernels.cpp
  InterruptPolls.cpp
  RuntimeCalls.cpp
  RuntimeTypes.cpp)
# Alone, since LLVM's names for types and values clash with MLIR's.
target_sources(SparseGradTransforms PRIVATE Ptx.cpp)

if(CMAKE_CUDA_COMPILER)
  set_source_files_properties(Ptx.cpp TARGET_DIRECTORY SparseGradTransforms
    PROPERTIES COMPILE_DEFINITIONS SGRAD_CUDA_HOME="${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT}")
endif()
