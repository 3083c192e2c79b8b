# Enables the CUDA language if a toolkit is there. CMAKE_CUDA_COMPILER is then set.

option(SGRAD_BUILD_CUDA "Build the CUDA device if a toolkit is found" ON)
option(SGRAD_FORBID_SPILLS "Fail if a CUDA kernel spills registers" $ENV{CI})

if(SGRAD_BUILD_CUDA AND NOT SGRAD_SANITIZE)
  find_package(CUDAToolkit 12.8 QUIET)
endif()
if(SGRAD_BUILD_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
else()
  set(CMAKE_CUDA_COMPILER "")
endif()

# The runtime loads the CUDA device by name, so no link makes `target` build it.
function(sgrad_depend_on_cuda target)
  if(TARGET SparseGradCUDA)
    add_dependencies(${target} SparseGradCUDA)
  endif()
endfunction()

if(CMAKE_CUDA_COMPILER)
  # Later GPUs compile the PTX of the last architecture.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100-real 120)
  endif()
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  message(STATUS "Building the CUDA device with CUDA ${CUDAToolkit_VERSION}")
else()
  message(STATUS "Not building the CUDA device, which needs CUDA 12.8 or later")
endif()
