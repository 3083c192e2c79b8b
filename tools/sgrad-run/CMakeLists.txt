add_library(SparseGradRunDriver STATIC
  Arguments.cpp
  Driver.cpp
  GradientCheck.cpp
  Options.cpp
  Program.cpp
  Report.cpp)
target_include_directories(SparseGradRunDriver PUBLIC .)
target_link_libraries(SparseGradRunDriver PUBLIC SparseGradJIT SparseGradIO)

add_executable(sgrad-run sgrad-run.cpp)
target_link_libraries(sgrad-run PRIVATE SparseGradRunDriver)
sgrad_depend_on_cuda(sgrad-run)
