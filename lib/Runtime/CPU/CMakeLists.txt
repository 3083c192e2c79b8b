file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
target_sources(SparseGradRuntime PRIVATE ${sources})

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(hwy 1.0.3 REQUIRED)
target_link_libraries(SparseGradRuntime PRIVATE
  OpenMP::OpenMP_CXX hwy::hwy ${CMAKE_DL_LIBS})

# The kernels keep vectors in arrays, which needs a static size. Of x86's
# targets, they gain from AVX2 and AVX-512, and SSE4 stands for the older ones.
set(unused_targets
  HWY_SSSE3 HWY_AVX3_DL HWY_SVE HWY_SVE2 HWY_SVE_256 HWY_SVE2_128 HWY_RVV)
list(JOIN unused_targets "|" unused_targets)
target_compile_definitions(SparseGradRuntime PRIVATE
  "HWY_DISABLED_TARGETS=(${unused_targets})")
target_compile_options(SparseGradRuntime PRIVATE -fno-semantic-interposition)
# Distances are rounded alike on every processor; see Points.h.
set_source_files_properties(Points/FarthestPoints.cpp Points/Search.cpp
  TARGET_DIRECTORY SparseGradRuntime PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# These are vectorised by hand, and -O3 would only triple their compile time.
if(NOT SGRAD_SANITIZE)
  set_source_files_properties(
    Products/Attention.cpp Conv/DenseConvDepthwise.cpp Conv/DenseConvDirect.cpp
    TARGET_DIRECTORY SparseGradRuntime
    PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
endif()
