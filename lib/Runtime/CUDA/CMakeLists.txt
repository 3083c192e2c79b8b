# The CUDA device is a library of its own, which the runtime loads on first use.

# The host harness in test/SIMT compiles the same sources.
add_library(SparseGradCUDASources INTERFACE)
file(GLOB sources CONFIGURE_DEPENDS */*.cu */*.cpp)
target_sources(SparseGradCUDASources INTERFACE ${sources})
target_include_directories(SparseGradCUDASources INTERFACE ..)
target_link_libraries(SparseGradCUDASources INTERFACE SparseGradRuntime)

if(NOT CMAKE_CUDA_COMPILER)
  return()
endif()

add_library(SparseGradCUDA SHARED)
target_link_libraries(SparseGradCUDA PRIVATE SparseGradCUDASources CUDA::cublas)
set_target_properties(SparseGradCUDA PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_options(SparseGradCUDA PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;-Xptxas=--warn-on-spills>")
# Our kernels are the same for all default architectures, so one PTX serves them,
# which saves runs of nvcc's front end. CUB tunes itself, and has two.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL "80-real;90-real;100-real;120")
  set_target_properties(SparseGradCUDA PROPERTIES CUDA_ARCHITECTURES OFF)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS
    "--generate-code=arch=compute_80,code=[sm_80,sm_90,sm_100,sm_120,compute_80]")
  set_source_files_properties(Device/Primitives.cu PROPERTIES COMPILE_OPTIONS
    "--generate-code=arch=compute_80,code=sm_80;--generate-code=arch=compute_90,code=[sm_90,sm_100,sm_120,compute_90]")
endif()
if(SGRAD_FORBID_SPILLS)
  target_compile_options(SparseGradCUDA PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warning-as-error>")
endif()
