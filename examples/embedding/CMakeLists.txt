# Builds the examples against an installed SparseGrad:
#   cmake -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(SparseGradExamples LANGUAGES C CXX)

if(NOT TARGET SparseGrad::JIT)
  find_package(SparseGrad REQUIRED)
endif()

add_executable(from-cpp from_cpp.cpp)
target_link_libraries(from-cpp PRIVATE SparseGrad::JIT)

add_executable(host-dialect host_dialect.cpp)
target_link_libraries(host-dialect PRIVATE SparseGrad::JIT)

add_executable(from-c from_c.c)
target_link_libraries(from-c PRIVATE SparseGrad::JIT)

# Compiled while building, so the program needs no LLVM.
add_custom_command(OUTPUT model.o model.h
  COMMAND SparseGrad::sgrad-compile ${CMAKE_CURRENT_SOURCE_DIR}/layer.mlir -o model.o
  DEPENDS layer.mlir SparseGrad::sgrad-compile)
add_executable(ahead-of-time ahead_of_time.c model.o)
target_include_directories(ahead-of-time PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(ahead-of-time PRIVATE SparseGrad::Runtime m)
