# The tests build these against the installed tree; here they are only listed,
# for clang-tidy and for editors.
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/embedding examples EXCLUDE_FROM_ALL)

if(NOT SGRAD_SANITIZE)
  # This one includes a header that its build generates.
  set_target_properties(ahead-of-time PROPERTIES EXCLUDE_FROM_ALL OFF)
  sgrad_add_pytest(package .)
  set_property(TEST package APPEND PROPERTY ENVIRONMENT
    MLIR_OPT=${LLVM_TOOLS_BINARY_DIR}/mlir-opt MLIR_DIR=${MLIR_DIR}
    SGRAD_VERSION=${PROJECT_VERSION})
  set_tests_properties(package PROPERTIES LABELS full COST 1000 TIMEOUT 7200)
endif()
