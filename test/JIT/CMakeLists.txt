add_executable(sgrad-jit-tests
  DonationTest.cpp EngineTest.cpp ExternalTest.cpp QuietContextTest.cpp
  RulebookTest.cpp)
target_link_libraries(sgrad-jit-tests PRIVATE SparseGradJIT GTest::gmock_main)
target_include_directories(sgrad-jit-tests SYSTEM PRIVATE ${SGRAD_DLPACK_INCLUDE_DIR})
target_compile_options(sgrad-jit-tests PRIVATE -O0)
add_test(NAME jit COMMAND sgrad-jit-tests)
