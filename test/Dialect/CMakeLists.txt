add_executable(sgrad-dialect-tests DialectTest.cpp HostOpTest.cpp)
target_link_libraries(sgrad-dialect-tests PRIVATE SparseGradTransforms GTest::gtest_main)
target_compile_definitions(sgrad-dialect-tests PRIVATE
  SGRAD_STORED_OPS="${PROJECT_SOURCE_DIR}/test/Compatibility/v1/ops.txt")
target_compile_options(sgrad-dialect-tests PRIVATE -O0)
add_test(NAME dialect COMMAND sgrad-dialect-tests)
