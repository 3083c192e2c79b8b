# The runtime includes no LLVM header, and builds with SGRAD_BUILD_COMPILER=OFF.

file(GLOB sources CONFIGURE_DEPENDS *.cpp Generated/*.cpp HostCalls/*.cpp)
list(FILTER sources EXCLUDE REGEX "/Device\\.cpp$")
add_library(SparseGradRuntime SHARED ${sources})
add_library(SparseGrad::Runtime ALIAS SparseGradRuntime)
target_include_directories(SparseGradRuntime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_include_directories(SparseGradRuntime PRIVATE .)
target_compile_features(SparseGradRuntime PUBLIC cxx_std_17)

target_link_libraries(SparseGradRuntime PRIVATE ${CMAKE_DL_LIBS})

# `make gpu-check` does without the CPU device and its dependencies.
if(NOT SGRAD_GPU_KIT)
  target_sources(SparseGradRuntime PRIVATE Device.cpp)
  add_subdirectory(CPU)
endif()
add_subdirectory(CUDA)
