find_package(GTest REQUIRED)
add_subdirectory(Runtime)

if(TARGET SparseGradIO)
  add_subdirectory(IO)
  add_subdirectory(Clients)
  add_subdirectory(Dialect)
  add_subdirectory(JIT)
  add_subdirectory(Package)
  sgrad_add_pytest(tools Tools)
  # An interpreter built without a sanitizer cannot load a module built with one.
  if(TARGET SparseGradPython AND NOT SGRAD_SANITIZE)
    add_subdirectory(Python)
  endif()
endif()
if(TARGET sgrad-opt)
  # Debian has lit beside FileCheck, and conda-forge has it on the path.
  find_program(SGRAD_FILECHECK FileCheck REQUIRED
    HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm)
  find_program(SGRAD_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
  get_filename_component(llvm_tools ${SGRAD_FILECHECK} DIRECTORY)
  add_test(NAME lit COMMAND ${SGRAD_LIT} --succinct --verbose
    -Dbuild=${PROJECT_BINARY_DIR} -Dllvm=${llvm_tools} ${CMAKE_CURRENT_SOURCE_DIR})
  add_subdirectory(Integration)
endif()
if(TARGET SparseGradCUDA)
  add_subdirectory(CUDA)
endif()

# The harness switches stacks and handles faults, which confuses a sanitizer.
if(NOT SGRAD_SANITIZE)
  add_subdirectory(SIMT)
endif()
