find_package(GTest REQUIRED)
add_subdirectory(Runtime)

if(TARGET SparseGradIO)
  add_subdirectory(IO)
endif()
add_subdirectory(SIMT)
