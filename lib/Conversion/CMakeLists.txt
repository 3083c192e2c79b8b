# The pipeline ends in these, so they are part of its library.
target_sources(SparseGradTransforms PRIVATE
  ConvertToLLVM.cpp
  GpuKernels.cpp
  Ptx.cpp
  RuntimeCalls.cpp
  RuntimeTypes.cpp)
