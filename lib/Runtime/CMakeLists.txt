# The runtime includes no LLVM header, and builds with SGRAD_BUILD_COMPILER=OFF.

add_library(SparseGradRuntime SHARED
  Buffer.cpp
  CudaLoader.cpp
  Device.cpp
  Interop.cpp
  Tensor.cpp)
add_library(SparseGrad::Runtime ALIAS SparseGradRuntime)
target_include_directories(SparseGradRuntime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(SparseGradRuntime PUBLIC cxx_std_17)

target_link_libraries(SparseGradRuntime PRIVATE ${CMAKE_DL_LIBS})

add_subdirectory(CPU)
add_subdirectory(CUDA)
