add_executable(sgrad-io-tests MatrixMarketTest.cpp NumPyTest.cpp)
target_include_directories(sgrad-io-tests PRIVATE ${PROJECT_SOURCE_DIR}/lib/IO)
target_link_libraries(sgrad-io-tests PRIVATE SparseGradIO GTest::gmock_main)
add_test(NAME io COMMAND sgrad-io-tests)

# Every build compiles the fuzz target, and the `fuzz` preset links it.
add_library(SparseGradFuzzFiles OBJECT FuzzFiles.cpp)
target_include_directories(SparseGradFuzzFiles PRIVATE ${PROJECT_SOURCE_DIR}/lib/IO)
target_link_libraries(SparseGradFuzzFiles PUBLIC SparseGradIO)
if(SGRAD_SANITIZE MATCHES fuzzer)
  add_executable(sgrad-fuzz-files)
  target_link_libraries(sgrad-fuzz-files PRIVATE SparseGradFuzzFiles)
  target_link_options(sgrad-fuzz-files PRIVATE -fsanitize=fuzzer)
endif()
