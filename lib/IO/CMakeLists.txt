find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(ZLIB REQUIRED)
# libzip's own CMake package is incomplete on Debian.
find_path(SGRAD_ZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(SGRAD_ZIP_LIBRARY zip REQUIRED)
find_path(SGRAD_FAST_FLOAT_INCLUDE_DIR fast_float/fast_float.h REQUIRED)

add_library(SparseGradIO STATIC
  Gzip.cpp
  Listing.cpp
  MatrixMarket.cpp
  Npy.cpp
  Npz.cpp
  Number.cpp
  OtherFormats.cpp
  OutputFiles.cpp
  Read.cpp
  SparseNpz.cpp
  Tool.cpp
  Write.cpp
  Zip.cpp)
target_include_directories(SparseGradIO SYSTEM
  PUBLIC ${LLVM_INCLUDE_DIRS}
  PRIVATE ${SGRAD_ZIP_INCLUDE_DIR} ${SGRAD_FAST_FLOAT_INCLUDE_DIR})
target_link_libraries(SparseGradIO
  PUBLIC SparseGradRuntime LLVM
  PRIVATE OpenMP::OpenMP_CXX ZLIB::ZLIB ${SGRAD_ZIP_LIBRARY})
