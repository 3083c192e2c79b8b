# The tests build these against the installed tree; here they are only listed,
# for clang-tidy and for editors.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/embedding examples EXCLUDE_FROM_ALL)

if(NOT SGRAD_SANITIZE)
  # This one includes a header that its build generates.
  set_target_properties(ahead-of-time PROPERTIES EXCLUDE_FROM_ALL OFF)
  set(options "")
  foreach(option SGRAD_ASSERTIONS SGRAD_BUILD_CUDA SGRAD_FORBID_SPILLS SGRAD_UNITY_BUILD)
    string(APPEND options " -D${option}=${${option}}")
  endforeach()
  sgrad_add_pytest(package .)
  set_property(TEST package APPEND PROPERTY ENVIRONMENT
    MLIR_OPT=${LLVM_TOOLS_BINARY_DIR}/mlir-opt MLIR_DIR=${MLIR_DIR}
    # With the same compilers and options, ccache spares the wheel a second build.
    CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
    "CMAKE_ARGS=${options}")
  set_tests_properties(package PROPERTIES COST 1000 TIMEOUT 3600)
endif()
