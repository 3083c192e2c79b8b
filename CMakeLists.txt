cmake_minimum_required(VERSION 3.25)
project(SparseGrad VERSION 0.1.0 LANGUAGES C CXX)

option(SGRAD_BUILD_COMPILER "Build the compiler, which needs MLIR 22" ON)
option(SGRAD_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Settings)
include(Python)

add_subdirectory(lib/Runtime)
if(TARGET SparseGradJIT)
  add_subdirectory(lib/IO)
  add_subdirectory(tools/sgrad-run)
endif()
if(SGRAD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
