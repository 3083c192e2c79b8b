# Links the package so that it needs little of the machine that it runs on.

# The archives' own CMake targets would bring the shared libraries back.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
find_library(SGRAD_STATIC_ZLIB libz.a REQUIRED)
find_library(SGRAD_ZSTD zstd REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(SparseGradMLIR INTERFACE
  -Wl,--start-group ${archives} -Wl,--end-group
  ${SGRAD_STATIC_ZLIB} ${SGRAD_ZSTD} Threads::Threads ${CMAKE_DL_LIBS} rt)

target_sources(SparseGradPython PRIVATE OldGlibc.cpp)
target_link_options(SparseGradPython PRIVATE LINKER:--exclude-libs,ALL)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_sources(SparseGradRuntime PRIVATE OldLibgcc.cpp)
endif()

foreach(target SparseGradRuntime SparseGradCUDA SparseGradPython)
  if(TARGET ${target})
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--gc-sections
      LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
  endif()
endforeach()
