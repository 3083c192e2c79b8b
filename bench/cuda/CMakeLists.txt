add_executable(sgrad-cuda-bench Cusparse.cpp sgrad-cuda-bench.cu)
target_link_libraries(sgrad-cuda-bench PRIVATE SparseGradRuntime CUDA::cusparse)
add_dependencies(sgrad-cuda-bench SparseGradCUDA)

add_executable(sgrad-cuda-layers sgrad-cuda-layers.cpp)
target_link_libraries(sgrad-cuda-layers PRIVATE SparseGradRuntime)
