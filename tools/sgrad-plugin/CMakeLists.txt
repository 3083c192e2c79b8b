add_library(SparseGradPlugin MODULE Plugin.cpp)
target_link_libraries(SparseGradPlugin PRIVATE SparseGradJIT)
target_compile_definitions(SparseGradPlugin PRIVATE SGRAD_VERSION="${PROJECT_VERSION}")
