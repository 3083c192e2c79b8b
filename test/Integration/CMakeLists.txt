add_executable(sgrad-run-batch sgrad-run-batch.cpp)
target_link_libraries(sgrad-run-batch PRIVATE SparseGradRunDriver)

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */test_*.py)
foreach(file ${files})
  string(REGEX REPLACE "^.*/test_|\\.py$" "" suite ${file})
  sgrad_add_pytest(${suite} ${file})
endforeach()
set_tests_properties(jax torch_mlir PROPERTIES LABELS full)
