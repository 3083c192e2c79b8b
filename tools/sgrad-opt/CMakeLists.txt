add_executable(sgrad-opt sgrad-opt.cpp)
target_link_libraries(sgrad-opt PRIVATE SparseGradTransforms)
