# Finds the interpreter for the tests and the Python package.

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.10 COMPONENTS Interpreter
  OPTIONAL_COMPONENTS Development.Module ${SKBUILD_SABI_COMPONENT})

# Registers a run of pytest with these arguments. Its tests find the tools in $SGRAD_BIN, and
# import the package of this build tree. pytest exits with 5 if every module
# skipped itself.
function(sgrad_add_pytest name)
  add_test(NAME ${name} COMMAND ${Python_EXECUTABLE} -m pytest -q ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 5 ENVIRONMENT
    "SGRAD_BIN=${PROJECT_BINARY_DIR}/bin;PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endfunction()
