# The CUDA device is a library of its own, which the runtime loads on first use.

# The host harness in test/SIMT compiles the same sources.
add_library(SparseGradCUDASources INTERFACE)
file(GLOB sources CONFIGURE_DEPENDS *.cu *.cpp)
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
if(SGRAD_FORBID_SPILLS)
  target_compile_options(SparseGradCUDA PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warning-as-error>")
endif()
