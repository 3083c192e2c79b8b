# Settings that every target of the project shares.

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
# An installed tree can be moved, and finds MLIR where it is now.
set(CMAKE_INSTALL_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
# A rebuilt shared library does not relink its users.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  find_program(SGRAD_CCACHE ccache)
  if(SGRAD_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros ${SGRAD_CCACHE})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  endif()
endif()

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter>")

# The disk cache tells one build from another by this.
add_link_options(LINKER:--build-id)

if(SGRAD_ASSERTIONS)
  add_compile_definitions($<$<COMPILE_LANGUAGE:CXX>:SGRAD_ASSERTIONS>)
endif()

set(SGRAD_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize= lists them")
if(SGRAD_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-fsanitize=${SGRAD_SANITIZE};\
-fno-sanitize-recover=all;-fno-sanitize=vptr;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${SGRAD_SANITIZE})
  # Instrumented kernels compile slowly, so only this machine's are built.
  add_compile_options(-march=native)
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
endif()
if(SGRAD_SANITIZE MATCHES fuzzer)
  # libFuzzer needs Clang but no threads, so GCC's OpenMP library will do.
  execute_process(COMMAND g++ -print-file-name=
    OUTPUT_VARIABLE gcc_dir OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(OpenMP_CXX_FLAGS "-fopenmp=libgomp -idirafter${gcc_dir}include")
  set(OpenMP_CXX_LIB_NAMES gomp)
  set(OpenMP_gomp_LIBRARY ${gcc_dir}libgomp.so)
endif()
