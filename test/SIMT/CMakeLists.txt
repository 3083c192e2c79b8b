# The host harness: the CUDA device's sources, compiled as C++ against stand-ins.
# It needs no toolkit, and is never installed.

find_package(Boost REQUIRED COMPONENTS context)

# The interpreter of the compiler's PTX. Its loops over lanes need vectors to be fast.
file(GLOB ptx_sources CONFIGURE_DEPENDS Ptx/*.cpp)
set(ptx_options -fno-strict-aliasing -ffp-contract=off -frounding-math -Wno-unknown-pragmas)
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"x86-64-v3\"); }"
  SGRAD_HOST_HAS_AVX2)
if(SGRAD_HOST_HAS_AVX2)
  list(APPEND ptx_options -march=x86-64-v3)
endif()
set_source_files_properties(${ptx_sources} PROPERTIES COMPILE_OPTIONS "${ptx_options}")

# A program that links this gets it from Device::open as its CUDA device.
add_library(SparseGradSIMT SHARED
  Libraries.cpp Memory.cpp Pools.cpp Scheduler.cpp Streams.cpp ${ptx_sources})
target_include_directories(SparseGradSIMT PUBLIC
  . include ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_libraries(SparseGradSIMT
  PUBLIC SparseGradRuntime PRIVATE SparseGradCUDASources Boost::context)
target_link_options(SparseGradSIMT
  INTERFACE LINKER:--no-as-needed PRIVATE LINKER:-Bsymbolic-functions)
target_compile_options(SparseGradSIMT PRIVATE -fno-semantic-interposition)

# A misaligned vector access traps, as on a GPU.
set(kernel_options -O1 -fno-strict-aliasing -Wno-unknown-pragmas
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
get_target_property(kernels SparseGradCUDASources INTERFACE_SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} HarnessTest.cu PROPERTIES
  LANGUAGE CXX COMPILE_OPTIONS "${kernel_options}")

add_executable(sgrad-harness-test HarnessTest.cu)
target_link_libraries(sgrad-harness-test PRIVATE
  SparseGradSIMT GTest::gtest_main)
add_test(NAME simt-harness COMMAND sgrad-harness-test)

file(GLOB suites CONFIGURE_DEPENDS ../CUDA/*.cpp)
add_executable(sgrad-simt-tests ${suites}
  DeviceChoiceTest.cpp InterpreterTest.cpp SteadyStateTest.cpp)
target_link_libraries(sgrad-simt-tests PRIVATE
  SparseGradSIMT SparseGradDeviceTests)
target_compile_options(sgrad-simt-tests PRIVATE -Og)
add_test(NAME runtime-simt COMMAND sgrad-simt-tests --gtest_brief=1)

if(NOT TARGET SparseGradRunDriver)
  return()
endif()

add_executable(sgrad-run-simt sgrad-run-simt.cpp)
target_link_libraries(sgrad-run-simt PRIVATE SparseGradRunDriver SparseGradSIMT)

sgrad_add_pytest(costs-simt test_costs.py)
if(TARGET SparseGradPython)
  add_library(SparseGradSIMTTorchPool MODULE TorchPool.cpp)
  target_link_libraries(SparseGradSIMTTorchPool PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(SparseGradSIMT SparseGradSIMTTorchPool)
  sgrad_add_pytest(python-simt test_python.py test_models.py test_potentials.py
    test_steady_steps.py)
endif()
sgrad_add_pytest(programs-simt test_programs.py)
if(CMAKE_CUDA_COMPILER)
  find_program(SGRAD_PTXAS ptxas HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
  set_property(TEST programs-simt APPEND PROPERTY ENVIRONMENT
    SGRAD_PTXAS=${SGRAD_PTXAS})
endif()
