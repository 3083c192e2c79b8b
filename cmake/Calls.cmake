# The runtime's calls are generated from the sgrad_rt records and committed, since
# the runtime also builds without LLVM. `ninja sgrad-calls` brings them up to date.

find_program(SGRAD_LLVM_TABLEGEN llvm-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
set(script ${PROJECT_SOURCE_DIR}/scripts/generate_calls.py)
set(tblgen -- ${SGRAD_LLVM_TABLEGEN} ${includes})

add_custom_target(sgrad-calls COMMAND ${Python_EXECUTABLE} ${script} ${tblgen})
add_test(NAME generated-calls COMMAND ${Python_EXECUTABLE} ${script} --check ${tblgen})

# With stale files, the lowering would drop a new attribute without a word, so an
# edited record stops the build until they are current.
file(GLOB records ${PROJECT_SOURCE_DIR}/include/SparseGrad/Dialect/Rt/*.td)
add_custom_command(OUTPUT calls.checked
  COMMAND ${Python_EXECUTABLE} ${script} --check ${tblgen}
  COMMAND ${CMAKE_COMMAND} -E touch calls.checked
  DEPENDS ${script} ${records}
  COMMENT "Checking the generated calls")
add_custom_target(SparseGradCallsChecked DEPENDS calls.checked)
add_dependencies(SparseGradGenerated SparseGradCallsChecked)
