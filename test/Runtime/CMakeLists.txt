# The suites that every device must pass. A program links them, and defines
# `openTestDevice` and `main`.
file(GLOB suites CONFIGURE_DEPENDS *.cpp)
add_library(SparseGradDeviceTests OBJECT ${suites})
target_include_directories(SparseGradDeviceTests PUBLIC
  . PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_libraries(SparseGradDeviceTests PUBLIC
  SparseGradRuntime GTest::gtest)

# Optimising test code takes longer than running it.
target_compile_options(SparseGradDeviceTests PRIVATE -Og)
if(SGRAD_GPU_KIT)
  return()
endif()

add_executable(sgrad-cpu-tests
  CPU/LimitsTest.cpp
  CPU/Main.cpp
  CPU/ProductTest.cpp
  CPU/ThreadsTest.cpp)
find_package(hwy REQUIRED)
target_link_libraries(sgrad-cpu-tests PRIVATE SparseGradDeviceTests hwy::hwy)
target_compile_definitions(sgrad-cpu-tests PRIVATE
  $<TARGET_PROPERTY:SparseGradRuntime,COMPILE_DEFINITIONS>)
add_test(NAME runtime-cpu COMMAND sgrad-cpu-tests --gtest_brief=1)
set_tests_properties(runtime-cpu PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
target_compile_options(sgrad-cpu-tests PRIVATE -Og)

if(TARGET sgrad-compile)
  sgrad_add_pytest(runtime-compiled test_compiled.py)
endif()
