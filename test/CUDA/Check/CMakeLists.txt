# The kernels' tests and timings, for `make gpu-check`. They need only the CUDA Toolkit
# and the folder SGRAD_GPU_KIT, which `make gpu-kit` has filled.

if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "gpu-check needs the CUDA Toolkit 12.8 or later, with nvcc")
endif()

set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
add_subdirectory(${SGRAD_GPU_KIT}/googletest googletest SYSTEM)
add_subdirectory(${PROJECT_SOURCE_DIR}/lib/Runtime runtime)
target_sources(SparseGradRuntime PRIVATE Device.cpp)
add_subdirectory(../../Runtime suites)
add_subdirectory(.. cuda)
