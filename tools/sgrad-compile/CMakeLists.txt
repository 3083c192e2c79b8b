add_executable(sgrad-compile sgrad-compile.cpp)
target_link_libraries(sgrad-compile PRIVATE SparseGradJIT SparseGradIO ${CMAKE_DL_LIBS})
