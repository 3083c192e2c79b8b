# What needs a real GPU. It is built wherever nvcc is, and `make gpu-check` runs it.

file(GLOB suites CONFIGURE_DEPENDS *.cpp)
add_executable(sgrad-cuda-tests ${suites})
target_link_libraries(sgrad-cuda-tests PRIVATE
  SparseGradDeviceTests CUDA::cudart_static)
target_compile_options(sgrad-cuda-tests PRIVATE -Og)
add_dependencies(sgrad-cuda-tests SparseGradCUDA)

add_subdirectory(../../bench/cuda bench)
