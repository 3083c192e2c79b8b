# The runtime includes no LLVM header, and builds with SGRAD_BUILD_COMPILER=OFF.

add_library(SparseGradRuntime SHARED
  Buffer.cpp
  Call.cpp
  CudaLoader.cpp
  ForkGuard.cpp
  Interop.cpp
  KernelCalls.cpp
  MemoryCalls.cpp
  MessageCalls.cpp
  PatternCalls.cpp
  Print.cpp
  Tensor.cpp)
add_library(SparseGrad::Runtime ALIAS SparseGradRuntime)
target_include_directories(SparseGradRuntime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(SparseGradRuntime PUBLIC cxx_std_17)

target_link_libraries(SparseGradRuntime PRIVATE ${CMAKE_DL_LIBS})

# `make gpu-check` does without the CPU device and its dependencies.
if(NOT SGRAD_GPU_KIT)
  target_sources(SparseGradRuntime PRIVATE Device.cpp)
  add_subdirectory(CPU)
endif()
add_subdirectory(CUDA)
