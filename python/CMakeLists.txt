execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_ROOT OR NOT TARGET Python::Module)
  message(STATUS "No nanobind or no Python headers: leaving out the Python package")
  return()
endif()
# The interpreter may have changed since the last run.
set(nanobind_DIR ${nanobind_ROOT})
find_package(nanobind CONFIG REQUIRED)

set(package ${PROJECT_BINARY_DIR}/python/sparsegrad)
nanobind_add_module(SparseGradPython NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
  native/Arrays.cpp
  native/Builder.cpp
  native/Calls.cpp
  native/InnerGradients.cpp native/Inspection.cpp
  native/Interpreter.cpp
  native/Module.cpp
  native/Sampling.cpp
  native/TorchAllocator.cpp)
# A conda interpreter has its own C++ and OpenMP libraries, which PyTorch needs.
# Naming both here, under an RPATH rather than a RUNPATH, finds those first.
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(SparseGradPython PRIVATE SparseGradJIT OpenMP::OpenMP_CXX)
sgrad_depend_on_cuda(SparseGradPython)
target_link_options(SparseGradPython PRIVATE LINKER:--disable-new-dtags,--no-as-needed)
set_target_properties(SparseGradPython PROPERTIES
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${package}
  INSTALL_RPATH $ORIGIN/lib)

if(SGRAD_PORTABLE)
  add_subdirectory(portable)
endif()

# build/python is importable as it is.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/sparsegrad
  sparsegrad/*.py)
file(MAKE_DIRECTORY ${package}/_bridge ${package}/distributed ${package}/jax
  ${package}/pyg ${package}/spconv ${package}/torch)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/sparsegrad/${source}
    ${package}/${source} SYMBOLIC)
endforeach()

if(SKBUILD)
  install(TARGETS SparseGradPython LIBRARY DESTINATION sparsegrad COMPONENT Python)
  # For a machine that has none. It is off the search path, so PyTorch's comes first.
  if(OpenMP_gomp_LIBRARY)
    file(REAL_PATH ${OpenMP_gomp_LIBRARY} gomp)
    install(FILES ${gomp} DESTINATION sparsegrad/openmp RENAME libgomp.so.1
      COMPONENT Python)
  endif()
endif()
