find_package(GTest REQUIRED)

if(TARGET SparseGradIO)
  add_subdirectory(IO)
endif()
