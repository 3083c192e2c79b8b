# ops.md and passes.md are generated from the .td files. `ninja sgrad-docs` brings
# them up to date, and a test fails when they are not.

set(sgrad_generated)
sgrad_tablegen(Transforms/Passes.td passes.md -gen-pass-doc)
# Only LLVM's TableGen can print the records, for op_reference.py to read.
find_program(SGRAD_LLVM_TABLEGEN llvm-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(SGRAD_TABLEGEN ${SGRAD_LLVM_TABLEGEN})
sgrad_tablegen(Dialect/Ops.td ops.json --dump-json -DSGRAD_REFERENCE)
add_custom_target(sgrad-reference ALL DEPENDS ${sgrad_generated})

set(script -DFROM=${PROJECT_BINARY_DIR}/include/SparseGrad
  -DTO=${CMAKE_CURRENT_SOURCE_DIR}/reference -DPYTHON=${Python_EXECUTABLE}
  -P ${PROJECT_SOURCE_DIR}/cmake/Reference.cmake)
add_custom_target(sgrad-docs COMMAND ${CMAKE_COMMAND} ${script} DEPENDS sgrad-reference)
add_test(NAME reference COMMAND ${CMAKE_COMMAND} -DCHECK=ON ${script})
