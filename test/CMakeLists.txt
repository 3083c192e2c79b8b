find_package(GTest REQUIRED)
add_subdirectory(Runtime)

if(TARGET SparseGradIO)
  add_subdirectory(IO)
endif()
if(TARGET SparseGradCUDA)
  add_subdirectory(CUDA)
endif()

# The harness switches stacks and handles faults, which confuses a sanitizer.
if(NOT SGRAD_SANITIZE)
  add_subdirectory(SIMT)
endif()
