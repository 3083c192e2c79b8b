find_package(GTest REQUIRED)
add_subdirectory(Runtime)

if(TARGET SparseGradIO)
  add_subdirectory(IO)
  add_subdirectory(Clients)
  add_subdirectory(JIT)
  add_subdirectory(Package)
  sgrad_add_pytest(tools Tools)
  # An interpreter built without a sanitizer cannot load a module built with one.
  if(TARGET SparseGradPython AND NOT SGRAD_SANITIZE)
    sgrad_add_pytest(python Python)
  endif()
endif()
if(TARGET SparseGradCUDA)
  add_subdirectory(CUDA)
endif()

# The harness switches stacks and handles faults, which confuses a sanitizer.
if(NOT SGRAD_SANITIZE)
  add_subdirectory(SIMT)
endif()
