find_path(SGRAD_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
target_sources(SparseGradRuntime PRIVATE DLPack.cpp Runtime.cpp Versioned.cpp)
target_include_directories(SparseGradRuntime SYSTEM PRIVATE ${SGRAD_DLPACK_INCLUDE_DIR})

if(TARGET SparseGradJIT)
  target_sources(SparseGradJIT PRIVATE JIT.cpp)
endif()
