# Programs written against earlier releases. Add to them; never edit them.
foreach(language c cpp)
  add_executable(sgrad-client-${language} client_0_1.${language})
  target_link_libraries(sgrad-client-${language} PRIVATE SparseGrad::JIT)
  add_test(NAME client-${language} COMMAND sgrad-client-${language})
endforeach()
target_include_directories(sgrad-client-c SYSTEM PRIVATE ${SGRAD_DLPACK_INCLUDE_DIR})
target_compile_options(sgrad-client-c PRIVATE -std=c99 -Wall -Wextra -pedantic-errors)
target_compile_options(sgrad-client-cpp PRIVATE -fno-exceptions -O0)
