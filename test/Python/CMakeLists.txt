# The long files run beside the rest.
foreach(suite backend_ops opinfo pyg random_models)
  sgrad_add_pytest(python-${suite} test_${suite}.py)
  list(APPEND long_files --ignore=test_${suite}.py)
endforeach()
sgrad_add_pytest(python . ${long_files})
set_tests_properties(python-opinfo PROPERTIES TIMEOUT 7200)

sgrad_add_pytest(python-full . -m full)
set_tests_properties(python-full PROPERTIES LABELS full TIMEOUT 3600)

foreach(version oldest newest)
  add_test(NAME pytorch-${version}
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/test-pytorch ${version})
  set_tests_properties(pytorch-${version} PROPERTIES LABELS versions TIMEOUT 3600
    ENVIRONMENT PYTHON=${Python_EXECUTABLE})
endforeach()
