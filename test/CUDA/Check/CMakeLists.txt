# The whole build of `make gpu-check`. It needs only the CUDA Toolkit and the folder
# SGRAD_GPU_KIT, which `make gpu-kit` has filled.

if(NOT CMAKE_CUDA_COMPILER)
  message(FATAL_ERROR "gpu-check needs the CUDA Toolkit 12.8 or later, with nvcc")
endif()

set(BUILD_GMOCK OFF)
set(INSTALL_GTEST OFF)
add_subdirectory(${SGRAD_GPU_KIT}/googletest googletest SYSTEM)
add_subdirectory(${PROJECT_SOURCE_DIR}/lib/Runtime runtime)
target_sources(SparseGradRuntime PRIVATE Device.cpp)
add_subdirectory(../../Runtime suites)
add_subdirectory(.. cuda)

file(GLOB objects CONFIGURE_DEPENDS ${SGRAD_GPU_KIT}/programs/*.o)
foreach(object IN LISTS objects)
  cmake_path(GET object STEM name)
  add_executable(program-${name} RunProgram.cpp ${object})
  target_compile_definitions(program-${name} PRIVATE SGRAD_PROGRAM=${name}_main)
  target_link_libraries(program-${name} PRIVATE SparseGradRuntime m)
endforeach()

# The Python package, around libraries that were compiled beforehand. It is not part
# of the default target, so that the other checks can run without it.
find_package(Python 3.10 COMPONENTS Interpreter OPTIONAL_COMPONENTS Development.Module)
if(NOT TARGET Python::Module)
  return()
endif()
find_package(nanobind CONFIG REQUIRED PATHS ${SGRAD_GPU_KIT}/nanobind/cmake NO_DEFAULT_PATH)
set(native ${PROJECT_SOURCE_DIR}/python/native)
nanobind_add_module(_calls NB_SUPPRESS_WARNINGS Module.cpp ${native}/Arrays.cpp
  ${native}/Calls.cpp ${native}/Interpreter.cpp ${native}/TorchAllocator.cpp)
target_include_directories(_calls PRIVATE ${native})
set(package ${PROJECT_BINARY_DIR}/python/sparsegrad)
file(COPY ${PROJECT_SOURCE_DIR}/python/sparsegrad/ DESTINATION ${package})
configure_file(precompiled.py ${package}/_native.py COPYONLY)

set(libraries _calls)
file(GLOB objects CONFIGURE_DEPENDS ${SGRAD_GPU_KIT}/libraries/*.o)
foreach(object IN LISTS objects)
  cmake_path(GET object STEM name)
  configure_file(${SGRAD_GPU_KIT}/libraries/${name}.json ${package} COPYONLY)
  add_library(${name} MODULE ${object})
  list(APPEND libraries ${name})
endforeach()
foreach(library IN LISTS libraries)
  target_link_libraries(${library} PRIVATE SparseGradRuntime m)
  set_target_properties(${library} PROPERTIES
    EXCLUDE_FROM_ALL ON LIBRARY_OUTPUT_DIRECTORY ${package} LINKER_LANGUAGE CXX)
endforeach()
add_custom_target(package-for-python DEPENDS ${libraries})
